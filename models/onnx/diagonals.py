"""A recurrence over the four DAGs as one ONNX Scan over the anti-diagonals."""

from collections.abc import Callable

from onnx import TensorProto, helper

from scenelab.models.onnx.graph import END, Graph, Value
from scenelab.models.ops.scan import REVERSED

Step = Callable[..., Value]
"""From a graph, the last two diagonals and the next one of each input, all [B, 4, H, C], to the next."""


def along_diagonals(g: Graph, step: Step, *inputs: Value) -> Value:
    """Scans inputs [B, 4, H, W, C] that are turned southeast. The result is shaped like the first.

    Each row is shifted right by its number, which makes the anti-diagonals columns. Cells left of the image
    get inputs of zero, and must stay zero. Those right of it precede no real cell.
    """
    height, width = (g("Shape", inputs[0], start=axis, end=axis + 1) for axis in (2, 3))
    wide = g("Add", height, width)
    diagonals = g("Sub", wide, [1])

    def pad_right(cells: Value, rank: int) -> Value:
        return g("Pad", cells, g.concat([0] * (2 * rank - 2), height, [0]))

    def flat(rows: Value) -> Value:
        return g("Reshape", rows, g.concat([0, 0, -1], g("Shape", rows, start=4)))

    def as_rows(cells: Value, length: Value) -> Value:
        return g("Reshape", cells, g.concat([0, 0], height, length, g("Shape", cells, start=3)))

    def columns(maps: Value) -> Value:
        cells = g("Slice", flat(pad_right(maps, 5)), [0], g("Mul", height, diagonals), [2])
        return g("Transpose", as_rows(cells, diagonals), perm=[3, 0, 1, 2, 4])

    inner = g.inner()
    names = [inner.name() for _ in range(2 + len(inputs))]
    state = step(inner, *names)
    given, returned = (
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, [None] * 4) for name in group]
        for group in (names, [state, inner("Identity", names[0]), inner("Identity", state)])
    )
    body = inner.finished("diagonal", given, returned)
    zeros = g("ConstantOfShape", g.concat(g("Shape", inputs[0], end=3), g("Shape", inputs[0], start=4)))
    *_, states = g.multi_output(
        3, "Scan", zeros, zeros, *map(columns, inputs), body=body, num_scan_inputs=len(inputs)
    )
    rows = as_rows(pad_right(flat(g("Transpose", states, perm=[1, 2, 3, 0, 4])), 4), wide)
    return g("Slice", rows, [0], width, [3])


def from_above(g: Graph, diagonal: Value) -> Value:
    """Each row gets the value of the one before it."""
    return g("Slice", g.pad(diagonal, [1, 0], [0, 0]), [0], [-1], [2])


def turn_southeast(g: Graph, maps: Value) -> Value:
    """Flips the four directions' maps so that all run southeast. Applied again, it flips them back."""
    turned = []
    for direction, flags in zip(
        g.multi_output(4, "Split", maps, axis=1, num_outputs=4), REVERSED, strict=True
    ):
        axes = [axis for axis, backwards in enumerate(flags, 2) if backwards]
        minus_ones = [-1] * len(axes)
        turned.append(
            g("Slice", direction, minus_ones, [-END] * len(axes), axes, minus_ones) if axes else direction
        )
    return g.concat(*turned, axis=1)
