"""A recurrence over the four DAGs as one ONNX Scan over the anti-diagonals.

Each direction counts its rows and columns from the corner at which it starts. A diagonal is [B, 4, C, H],
with one cell of each row. The rows come last, as onnxruntime is quick only along a long last axis.
"""

from collections.abc import Callable, Sequence

import numpy as np
from onnx import TensorProto

from scenelab.models.onnx.graph import Graph, Value
from scenelab.models.ops.scan import REVERSED

UPWARDS, LEFTWARDS = np.array(REVERSED).T[:, :, None]
DIRECTIONS = np.arange(4)[:, None]
LAST_TWO_SWAPPED = [0, 1, 2, 4, 3]

Step = Callable[..., Value]
"""Takes a graph, each cell's predecessors in the row, in the column and at the corner, and each input."""


class Diagonals:
    """The anti-diagonals of a batch of grids. They reach beyond the grids on both sides."""

    def __init__(self, g: Graph, maps: Value, height_axis: int) -> None:
        self.g = g
        sizes = (g("Gather", g("Shape", maps), axis) for axis in (0, height_axis, height_axis + 1))
        self.batch, self.height, self.width = sizes
        self.image = g("Unsqueeze", g("Range", 0, self.batch, 1), [1, 2])
        self.row = g("Range", 0, self.height, 1)
        numbers = g("Range", 0, g("Sub", g("Add", self.height, self.width), 1), 1)
        self.column = g("Sub", g("Unsqueeze", numbers, [1, 2, 3]), self.row)  # [diagonals, 1, 1, H]

    def of(self, maps: Value, axes: str) -> Value:
        """Returns [diagonals, B, 4, C, H]. `axes` names those of `maps` before C, such as "bdhw"."""
        g = self.g
        row, column = self._turned(self.row, g("Clip", self.column, 0, g("Sub", self.width, 1)))
        places: dict[str, Value | np.ndarray] = {"b": self.image, "d": DIRECTIONS, "h": row, "w": column}
        return g("Transpose", self._cells(maps, *(places[axis] for axis in axes)), perm=LAST_TWO_SWAPPED)

    def exist(self, behind: Sequence[tuple[int, int]]) -> Value:
        """Returns [diagonals, 1, 1, N, H]: 0 where a cell so far `behind` precedes the grid, or else 1."""
        g = self.g
        up, left = np.array(behind).T[:, :, None]
        exists = g("And", g("GreaterOrEqual", self.row, up), g("GreaterOrEqual", self.column, left))
        return g("Cast", g("Unsqueeze", exists, [1]), to=TensorProto.FLOAT)

    def scan(self, step: Step, *inputs: Value) -> Value:
        """Returns the states [B, 4, H, W, C], for inputs that `of` gave. The first sets their shape."""
        g = self.g

        def advance(g: Graph, left: Value, corner: Value, *items: Value) -> list[Value]:
            above = g("Pad", left, [0, 0, 0, 1, 0, 0, 0, -1])
            state = step(g, left, above, corner, *items)
            return [state, above, g("Transpose", state, perm=[0, 1, 3, 2])]

        zeros = g("ConstantOfShape", g("Shape", inputs[0], start=1))
        *_, states = g.scan(advance, [zeros, zeros], inputs)
        row, column = self._turned(self.row, g("Range", 0, self.width, 1))
        row, column = g("Unsqueeze", row, [2]), g("Unsqueeze", column, [1])
        image = g("Unsqueeze", self.image, [3])
        return self._cells(states, g("Add", row, column), image, DIRECTIONS[:, None], row)

    def _turned(self, row: Value, column: Value) -> tuple[Value, Value]:
        """Converts places [..., 1, N] between the image's count and each direction's, as [..., 4, N]."""
        g = self.g
        last_row, last_column = g("Sub", self.height, 1), g("Sub", self.width, 1)
        return (
            g("Where", UPWARDS, g("Sub", last_row, row), row),
            g("Where", LEFTWARDS, g("Sub", last_column, column), column),
        )

    def _cells(self, maps: Value, *indices: Value | np.ndarray) -> Value:
        """As NumPy's `maps[indices]`, for all axes but the last."""
        g = self.g
        number = indices[0]
        for axis, index in enumerate(indices[1:], 1):
            number = g("Add", g("Mul", number, g("Gather", g("Shape", maps), axis)), index)
        return g("Gather", g("Flatten", maps, axis=-1), number)
