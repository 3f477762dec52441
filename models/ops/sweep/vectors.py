"""The arithmetic of one cell of a CPU sweep, in LLVM's vectors.

For a dozen channels, numba's own loop would spend more on checking for overlap than on the sums. Arrays are
flat, a place in one is an offset, and a cell has a multiple of LANES channels.
"""

from functools import reduce
from typing import Any

from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from scenelab.models.ops.scan.vectors import VectorMemory

LANES = 8
_FUSED = ["contract"]


@intrinsic
def mix_cell(
    typing: Any, out: Any, total: Any, source: Any, before: Any, places: Any, weights: Any, size: Any
) -> Any:
    """At the first place, out = w₀ source + Σ wₖ before[place k], and total += w₄ out."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        memory = VectorMemory(context, builder, signature, arguments, LANES)
        out, total, source, before, places, weights, size = memory.values
        *factors, share = map(memory.spread, cgutils.unpack_tuple(builder, weights))
        with cgutils.for_range_slice(builder, size.type(0), size, size.type(LANES)) as (start, _):
            at = [builder.add(place, start) for place in cgutils.unpack_tuple(builder, places)]
            parts = map(memory.load, (source, before, before, before), at)
            terms = [builder.fmul(f, part, flags=_FUSED) for f, part in zip(factors, parts, strict=True)]
            # The cell that was stored last comes last, so that the others need not wait for it.
            state = reduce(lambda a, b: builder.fadd(a, b, flags=_FUSED), [terms[k] for k in (0, 2, 3, 1)])
            memory.store(state, out, at[0])
            added = builder.fmul(share, state, flags=_FUSED)
            memory.store(builder.fadd(memory.load(total, at[0]), added, flags=_FUSED), total, at[0])

    n = types.intp
    return types.void(
        out, total, source, before, types.UniTuple(n, 4), types.UniTuple(out.dtype, 5), n
    ), generate


@intrinsic
def cell_products(typing: Any, errors: Any, source: Any, before: Any, places: Any, size: Any) -> Any:
    """The dot products of a cell's errors with each of the four inputs that `mix_cell` weighs."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        memory = VectorMemory(context, builder, signature, arguments, LANES)
        errors, source, before, places, size = memory.values
        sums = [cgutils.alloca_once_value(builder, memory.vector(None)) for _ in range(4)]
        with cgutils.for_range_slice(builder, size.type(0), size, size.type(LANES)) as (start, _):
            at = [builder.add(place, start) for place in cgutils.unpack_tuple(builder, places)]
            error = memory.load(errors, at[0])
            for total, part in zip(sums, map(memory.load, (source, before, before, before), at), strict=True):
                product = builder.fmul(error, part, flags=_FUSED)
                builder.store(builder.fadd(builder.load(total), product, flags=_FUSED), total)
        return context.make_tuple(
            builder, signature.return_type, [memory.summed(builder.load(s)) for s in sums]
        )

    n = types.intp
    return types.UniTuple(errors.dtype, 4)(errors, source, before, types.UniTuple(n, 4), n), generate
