"""Writes ONNX nodes as plain calls."""

from collections.abc import Callable, Iterator, Sequence
from itertools import count
from typing import Any

import numpy as np
from onnx import GraphProto, ModelProto, NodeProto, TensorProto, ValueInfoProto, helper, numpy_helper
from torch import Tensor

OPSET = 20

Value = str
"""A tensor's name in the graph."""


class Graph:
    def __init__(self, numbers: Iterator[int] | None = None, prefix: str = "scenelab") -> None:
        self._prefix = prefix
        self.nodes: list[NodeProto] = []
        self.weights: list[TensorProto] = []
        self._numbers = numbers or count()

    def inner(self) -> "Graph":
        """Returns an empty graph for the body of a loop."""
        return Graph(self._numbers, self._prefix)

    def finished(self, name: str, inputs: list[ValueInfoProto], outputs: list[ValueInfoProto]) -> GraphProto:
        return helper.make_graph(self.nodes, name, inputs, outputs, self.weights)

    def call(self, other: GraphProto, given: Value) -> Value:
        """Inlines a graph of one input and one output. None of its names may occur in this one."""
        self.rename(given, other.input[0].name)
        self.nodes += other.node
        self.weights += other.initializer
        return other.output[0].name

    def optional_input(self, name: Value, default: np.generic) -> ValueInfoProto:
        """Describes a scalar input that the caller may leave out."""
        self.weights.append(numpy_helper.from_array(np.asarray(default), name))
        return helper.make_tensor_value_info(name, self.weights[-1].data_type, [])

    def name(self) -> Value:
        return f"{self._prefix}_{next(self._numbers)}"

    def constant(self, value: Any) -> Value:
        """Adds a constant. Python's floats become float32, and its integers int64."""
        array = value.detach().numpy() if isinstance(value, Tensor) else np.asarray(value)
        if type(value) in (float, list) and array.dtype == np.float64:
            array = array.astype(np.float32)
        return self("Constant", value=numpy_helper.from_array(array))

    def __call__(self, operator: str, *inputs: Any, **attributes: Any) -> Value:
        """Adds a node, and returns its output. An input that is no name becomes a constant."""
        return self.multi_output(1, operator, *inputs, **attributes)[0]

    def multi_output(self, outputs: int, operator: str, *inputs: Any, **attributes: Any) -> list[Value]:
        given = [value if isinstance(value, Value) else self.constant(value) for value in inputs]
        names = [self.name() for _ in range(outputs)]
        self.nodes.append(helper.make_node(operator, given, names, **attributes))
        return names

    def scan(
        self, step: Callable[..., Sequence[Value]], states: Sequence[Value], sequences: Sequence[Any]
    ) -> list[Value]:
        """Loops over the first axis of `sequences`, and returns the last states and the stacked outputs.

        `step` takes a graph, the states and an item of each sequence. It returns the states and any outputs.
        """
        body = self.inner()
        given = [body.name() for _ in (*states, *sequences)]
        results = step(body, *given)
        returned = [
            body("Identity", value) if value in (*given, *results[:index]) else value
            for index, value in enumerate(results)
        ]
        described = (
            [helper.make_empty_tensor_value_info(name) for name in names] for names in (given, returned)
        )
        graph = body.finished("step", *described)
        return self.multi_output(
            len(returned), "Scan", *states, *sequences, body=graph, num_scan_inputs=len(sequences)
        )

    def rename(self, value: Value, name: Value) -> None:
        self.nodes.append(helper.make_node("Identity", [value], [name]))

    def concat(self, *parts: Any, axis: int = 0) -> Value:
        return self("Concat", *parts, axis=axis)

    def split(self, whole: Value, parts: int, axis: int) -> list[Value]:
        return self.multi_output(parts, "Split", whole, axis=axis, num_outputs=parts)

    def pad(self, maps: Value, before: Any, after: Any) -> Value:
        """Pads the last two of four axes with zeros. onnxruntime's optimiser misreads Pad's `axes`."""
        return self("Pad", maps, self.concat([0, 0], before, [0, 0], after))

    def softmax(self, scores: Value) -> Value:
        """Normalises axis 1. onnxruntime's Softmax takes six times as long on any axis but the last."""
        raised = self("Exp", self("Sub", scores, self("ReduceMax", scores, [1])))
        return self("Div", raised, self("ReduceSum", raised, [1]))

    def size(self, maps: Value) -> Value:
        """Returns [H, W] of [B, C, H, W]."""
        return self("Shape", maps, start=2)

    def crop(self, maps: Value, size: Value) -> Value:
        return self("Slice", maps, [0, 0], size, [2, 3])


def as_model(graph: GraphProto) -> ModelProto:
    opsets = [helper.make_opsetid("", OPSET)]
    return helper.make_model_gen_version(graph, opset_imports=opsets, producer_name="scenelab")
