"""`dag_scan` as one ONNX Scan over the anti-diagonals."""

from onnx import GraphProto, TensorProto, helper

from scenelab.models.export.graph import END, Graph, Value
from scenelab.models.scan import REVERSED


def dag_scan(g: Graph, drive: Value, weight: Value, neighborhood: int, shared: bool = True) -> Value:
    """Each row is shifted right by its number, which makes the anti-diagonals columns.

    Cells left of the image get no drive, so they stay zero. Those right of it precede no real cell.
    """
    height, width = (g("Shape", drive, start=axis, end=axis + 1) for axis in (2, 3))
    size, wide = g("Shape", drive, start=4), g("Add", height, width)
    diagonals = g("Sub", wide, [1])

    def pad_right(cells: Value, rank: int) -> Value:
        return g("Pad", cells, g.concat([0] * (2 * rank - 2), height, [0]))

    def flat(rows: Value) -> Value:
        return g("Reshape", rows, g.concat([0, 0, -1], size))

    def as_rows(cells: Value, length: Value) -> Value:
        return g("Reshape", cells, g.concat([0, 0], height, length, size))

    cells = flat(pad_right(_turn_southeast(g, drive), 5))
    skewed = as_rows(g("Slice", cells, [0], g("Mul", height, diagonals), [2]), diagonals)
    zeros = g("ConstantOfShape", g.concat(g("Shape", drive, end=3), size))
    step = _step(g.inner(), g("Transpose", weight, perm=[0, 2, 1]), neighborhood, shared)
    columns = g("Transpose", skewed, perm=[3, 0, 1, 2, 4])
    *_, states = g.several(3, "Scan", zeros, zeros, columns, body=step, num_scan_inputs=1)
    rows = as_rows(pad_right(flat(g("Transpose", states, perm=[1, 2, 3, 0, 4])), 4), wide)
    return _turn_southeast(g, g("Slice", rows, [0], width, [3]))


def _step(g: Graph, transposed: Value, neighborhood: int, shared: bool) -> GraphProto:
    """From the last two diagonals and the next one's drive, each [B, 4, H, D], to the next diagonal."""
    previous, before, drive = inputs = [g.name() for _ in range(3)]

    def join(*parts: Value) -> Value:
        return g("Add", *parts) if shared else g.concat(*parts, axis=3)

    above = join(previous, before) if neighborhood == 8 else previous
    above = g("Slice", g.pad(above, [1, 0], [0, 0]), [0], [-1], [2])
    state = g("Relu", g("Add", drive, g("MatMul", join(previous, above), transposed)))
    outputs = [state, g("Identity", previous), g("Identity", state)]
    given, returned = (
        [helper.make_tensor_value_info(name, TensorProto.FLOAT, [None] * 4) for name in names]
        for names in (inputs, outputs)
    )
    return helper.make_graph(g.nodes, "diagonal", given, returned)


def _turn_southeast(g: Graph, maps: Value) -> Value:
    turned = []
    for one, flags in zip(g.several(4, "Split", maps, axis=1, num_outputs=4), REVERSED, strict=True):
        axes = [axis for axis, backwards in enumerate(flags, 2) if backwards]
        turned.append(
            g("Slice", one, [-1] * len(axes), [-END] * len(axes), axes, [-1] * len(axes)) if axes else one
        )
    return g.concat(*turned, axis=1)
