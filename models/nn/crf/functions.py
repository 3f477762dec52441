"""The poster's two representations of a potential Ψ, and the learned numbers around them.

Both map points [..., dimensions], with coordinates in ±1, to values [..., outputs], and start at zero.
"""

import math
from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn

# An update moves an MLP's output many times further than any one weight. Tables and single numbers are
# stored divided by this, so that one learning rate suits them all.
GAIN = 16.0
LAYERS = 7


class Table(nn.Module):
    """The discrete representation: one value for each cell."""

    def __init__(self, shape: tuple[int, ...], outputs: int) -> None:
        super().__init__()
        self.shape = shape
        self.values = nn.Parameter(torch.zeros(math.prod(shape), outputs))

    def cells(self, points: Tensor) -> Tensor:
        """Returns the number of the cell that each point is in."""
        number = points.new_zeros(points.shape[:-1], dtype=torch.long)
        for side, coordinate in zip(self.shape, points.unbind(-1), strict=True):
            number = number * side + ((coordinate + 1) / 2 * side).long().clamp(0, side - 1)
        return number

    def forward(self, points: Tensor) -> Tensor:
        return GAIN * F.embedding(self.cells(points), self.values)


class Mlp(nn.Module):
    """The continuous representation: seven layers over the point and waves of it.

    Without the waves it would learn fine detail slowly. `cycles` is the range of their frequencies over
    the domain. Where training sees only a grid, keep it under half of the grid's side, or the values
    between the grid's points are arbitrary.
    """

    frequencies: Tensor

    def __init__(
        self, dimensions: int, outputs: int, width: int, waves: int, cycles: tuple[float, float]
    ) -> None:
        super().__init__()
        lengths = torch.logspace(math.log10(cycles[0]), math.log10(cycles[1]), waves)
        self.register_buffer(
            "frequencies", math.pi * lengths * F.normalize(torch.randn(dimensions, waves), dim=0)
        )
        sizes = [dimensions + 2 * waves, *[width] * (LAYERS - 1)]
        self.hidden = nn.ModuleList(nn.Linear(inputs, units) for inputs, units in pairwise(sizes))
        self.last = nn.Linear(width, outputs)
        for parameter in self.last.parameters():
            nn.init.zeros_(parameter)

    def forward(self, points: Tensor) -> Tensor:
        phases = points @ self.frequencies
        state = F.silu(self.hidden[0](torch.cat([points, phases.sin(), phases.cos()], -1)))
        for layer in self.hidden[1:]:
            state = state + F.silu(layer(state))
        return self.last(state)


class Positive(nn.Module):
    """A learned number above zero."""

    def __init__(self, start: float) -> None:
        super().__init__()
        self.start = start
        self.change = nn.Parameter(torch.zeros(()))

    def forward(self) -> Tensor:
        return self.start * F.softplus(GAIN / 4 * self.change, beta=math.log(2))  # 1 at 0
