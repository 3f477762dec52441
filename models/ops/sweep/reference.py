"""The gated sweeps cell by cell, as they are written down."""

from itertools import product

import torch
from torch import Tensor

from scenelab.models.ops.scan import REVERSED
from scenelab.models.ops.sweep import BEHIND


def reference_sweep(maps: Tensor, gates: Tensor) -> Tensor:
    """h[v] = g₀ x[v] + Σ gₚ h[p], and its mean over the directions. The shapes are those of `gated_sweep`."""
    height, width = maps.shape[1:3]
    total = torch.zeros_like(maps)
    for direction, (upwards, leftwards) in enumerate(REVERSED):
        down, right = -1 if upwards else 1, -1 if leftwards else 1
        states: dict[tuple[int, int], Tensor] = {}
        for row, column in product(range(height)[::down], range(width)[::right]):
            places = {k: (row - down * i, column - right * j) for k, (i, j) in enumerate(BEHIND)}
            inputs = {0: maps[:, row, column]} | {k: states[at] for k, at in places.items() if at in states}
            cell_gates = gates[:, row, column, direction, list(inputs), None]
            states[row, column] = (
                cell_gates / cell_gates.sum(1, keepdim=True) * torch.stack(list(inputs.values()), 1)
            ).sum(1)
            total[:, row, column] += states[row, column]
    return total / 4
