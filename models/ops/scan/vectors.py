"""The CPU scan's innermost loops, written with LLVM's vectors.

numba's own loops would not keep a tile's sums in registers, and a BLAS call for each diagonal would start
threads of its own inside ours. Arrays are flat, and a place in one is an offset.
"""

from typing import Any

from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

# Twelve registers of sums, with AVX2 or with AVX-512.
TILE_ROWS = 6
TILE_COLUMNS = 32 if binding.get_host_cpu_features().get("avx512f") else 16

_INT = ir.IntType(32)


class VectorMemory:
    """Loads and stores in an intrinsic's array arguments, `lanes` numbers at a time."""

    def __init__(self, context: Any, builder: Any, signature: Any, arguments: Any, lanes: int) -> None:
        self.builder, element = builder, signature.args[0].dtype
        self.vector, self.align = ir.VectorType(context.get_value_type(element), lanes), element.bitwidth // 8
        self.values = [
            context.make_array(kind)(context, builder, value).data if isinstance(kind, types.Array) else value
            for kind, value in zip(signature.args, arguments, strict=True)
        ]

    def load(self, array: Any, offset: Any) -> Any:
        return self.builder.load(self._address(array, offset), align=self.align)

    def store(self, value: Any, array: Any, offset: Any) -> None:
        self.builder.store(value, self._address(array, offset), align=self.align)

    def repeated(self, array: Any, offset: Any) -> Any:
        return self.spread(self.builder.load(self.builder.gep(array, [offset])))

    def spread(self, number: Any) -> Any:
        """One number, in every lane."""
        first = self.builder.insert_element(self.vector(None), number, _INT(0))
        return self.builder.shuffle_vector(first, first, ir.VectorType(_INT, self.vector.count)(None))

    def summed(self, vector: Any) -> Any:
        """Over its lanes, by halves."""
        while (half := vector.type.count // 2) > 0:
            masks = (ir.VectorType(_INT, half)(list(range(start, start + half))) for start in (0, half))
            vector = self.builder.fadd(*(self.builder.shuffle_vector(vector, vector, mask) for mask in masks))
        return self.builder.extract_element(vector, _INT(0))

    def _address(self, array: Any, offset: Any) -> Any:
        return self.builder.bitcast(self.builder.gep(array, [offset]), self.vector.as_pointer())


@intrinsic
def multiply_tile(
    typing: Any,
    out: Any,
    at: Any,
    pitch: Any,
    a: Any,
    a_at: Any,
    a_rows: Any,
    a_depth: Any,
    b: Any,
    b_at: Any,
    b_depth: Any,
    depth: Any,
    add: Any,
) -> Any:
    """One tile of out = a @ b, or with `add` of out += a @ b.

    Each array comes with the offset of its first entry, and with its strides.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        memory = VectorMemory(context, builder, signature, arguments, TILE_COLUMNS)
        out, at, pitch, a, a_at, a_rows, a_depth, b, b_at, b_depth, depth, add = memory.values

        def step(start: Any, count: Any, stride: Any) -> Any:
            return builder.add(start, builder.mul(count, stride))

        rows = [at.type(row) for row in range(TILE_ROWS)]
        sums = [cgutils.alloca_once_value(builder, memory.vector(None)) for _ in rows]
        with builder.if_then(add):
            for row, total in zip(rows, sums, strict=True):
                builder.store(memory.load(out, step(at, row, pitch)), total)
        with cgutils.for_range(builder, depth) as loop:
            right = memory.load(b, step(b_at, loop.index, b_depth))
            for row, total in zip(rows, sums, strict=True):
                left = memory.repeated(a, step(step(a_at, row, a_rows), loop.index, a_depth))
                product = builder.fmul(left, right, flags=["contract"])
                builder.store(builder.fadd(builder.load(total), product, flags=["contract"]), total)
        for row, total in zip(rows, sums, strict=True):
            memory.store(builder.load(total), out, step(at, row, pitch))

    n = types.intp
    return types.void(out, n, n, a, n, n, n, b, n, n, n, types.boolean), generate


@intrinsic
def prefetch(typing: Any, array: Any, at: Any) -> Any:
    """A diagonal's cells lie far apart, in a pattern that the processor does not foresee."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        array, at = VectorMemory(context, builder, signature, arguments, 1).values
        address = builder.bitcast(builder.gep(array, [at]), cgutils.voidptr_t)
        kind = ir.FunctionType(ir.VoidType(), [address.type, _INT, _INT, _INT])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [address, _INT(0), _INT(2), _INT(1)])  # to read, into the second cache

    return types.void(array, types.intp), generate
