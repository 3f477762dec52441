"""`dag_scan` and `gated_sweep` in ONNX."""

import numpy as np

from scenelab.models.onnx.diagonals import along_diagonals, from_above, turn_southeast
from scenelab.models.onnx.graph import Graph, Value
from scenelab.models.ops.sweep import BEHIND


def dag_scan(g: Graph, drive: Value, weight: Value, neighborhood: int, shared: bool = True) -> Value:
    transposed = g("Transpose", weight, perm=[0, 2, 1])

    def step(g: Graph, previous: Value, before: Value, driven: Value) -> Value:
        def join(*parts: Value) -> Value:
            return g("Add", *parts) if shared else g.concat(*parts, axis=3)

        above = from_above(g, join(previous, before) if neighborhood == 8 else previous)
        return g("Relu", g("Add", driven, g("MatMul", join(previous, above), transposed)))

    return turn_southeast(g, along_diagonals(g, step, turn_southeast(g, drive)))


def gated_sweep(g: Graph, maps: Value, gates: Value) -> Value:
    def step(g: Graph, previous: Value, before: Value, source: Value, links: Value) -> Value:
        inputs = previous, from_above(g, previous), from_above(g, before)
        shares = g.multi_output(3, "Split", links, axis=3, num_outputs=3)
        return g("Sum", source, *(g("Mul", *pair) for pair in zip(inputs, shares, strict=True)))

    rows, columns = (g("Range", 0, g("Gather", g("Shape", maps), axis), 1) for axis in (1, 2))
    up, left = np.array(BEHIND).T
    exists = g(
        "And",
        g("GreaterOrEqual", g("Unsqueeze", rows, [1, 2]), up),
        g("GreaterOrEqual", g("Unsqueeze", columns, [1]), left),
    )
    open_gates = g("Where", exists, turn_southeast(g, g("Transpose", gates, perm=[0, 3, 1, 2, 4])), 0.0)
    shares = g("Div", open_gates, g("ReduceSum", open_gates, [4]))
    pixel_share, links = g.multi_output(2, "Split", shares, [1, 3], axis=4)
    source = g("Mul", pixel_share, turn_southeast(g, g("Tile", g("Unsqueeze", maps, [1]), [1, 4, 1, 1, 1])))
    return g("ReduceMean", turn_southeast(g, along_diagonals(g, step, source, links)), [1], keepdims=0)
