"""`dag_scan` and `gated_sweep` in ONNX."""

import numpy as np

from scenelab.models.onnx.diagonals import Diagonals
from scenelab.models.onnx.graph import Graph, Value
from scenelab.models.ops.sweep import BEHIND


def dag_scan(g: Graph, drive: Value, weight: Value, neighborhood: int, shared: bool = True) -> Value:
    def step(g: Graph, left: Value, above: Value, corner: Value, driven: Value) -> Value:
        predecessors = (left, above, corner) if neighborhood == 8 else (left, above)
        joined = g("Sum", *predecessors) if shared else g.concat(*predecessors, axis=2)
        return g("Relu", g("Add", driven, g("MatMul", weight, joined)))

    diagonals = Diagonals(g, drive, height_axis=2)
    return diagonals.scan(step, g("Mul", diagonals.of(drive, "bdhw"), diagonals.exist(BEHIND[:1])))


def gated_sweep(g: Graph, maps: Value, gates: Value) -> Value:
    def step(g: Graph, left: Value, above: Value, corner: Value, cell: Value, shares: Value) -> Value:
        pairs = zip((cell, left, above, corner), g.split(shares, 4, axis=2), strict=True)
        return g("Sum", *(g("Mul", *pair) for pair in pairs))

    diagonals = Diagonals(g, maps, height_axis=1)
    open_gates = g("Mul", diagonals.of(gates, "bhwd"), diagonals.exist(BEHIND))
    shares = g("Div", open_gates, g("Max", g("ReduceSum", open_gates, [3]), np.finfo(np.float32).tiny))
    states = diagonals.scan(step, diagonals.of(maps, "bhw"), shares)
    return g("Squeeze", g("Mean", *g.split(states, 4, axis=1)), [1])
