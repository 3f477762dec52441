"""The DAG-RNN as the paper writes it, one vertex at a time. Slow; the kernels are tested against it."""

from collections.abc import Sequence
from graphlib import TopologicalSorter

import torch
from torch import Tensor

from scenelab.models.ops.scan import REVERSED


def dag_rnn(drive: Tensor, weight: Tensor, predecessors: Sequence[Sequence[int]]) -> Tensor:
    """The hidden layer of Eq. 2 on any DAG: h[v] = relu(drive[v] + W Σ h[predecessors of v]).

    `drive` [..., vertices, D] holds U x + b, and `weight` is [D, D]. Vertices may be numbered in any
    order; a cycle raises `graphlib.CycleError`.
    """
    inputs = drive.unbind(-2)
    hidden: dict[int, Tensor] = {}
    for vertex in TopologicalSorter(dict(enumerate(predecessors))).static_order():
        summed = sum((hidden[p] for p in predecessors[vertex]), torch.zeros_like(inputs[vertex]))
        hidden[vertex] = torch.relu(inputs[vertex] + summed @ weight.T)
    return torch.stack([hidden[vertex] for vertex in range(len(inputs))], dim=-2)


def grid_predecessors(height: int, width: int, direction: int, neighborhood: int) -> list[list[int]]:
    """One of the four DAGs of section 3.3, with the cells numbered row by row."""
    down, right = (-1 if backwards else 1 for backwards in REVERSED[direction])
    arcs = [(down, 0), (0, right)] + ([(down, right)] if neighborhood == 8 else [])
    return [
        [(y - dy) * width + x - dx for dy, dx in arcs if 0 <= y - dy < height and 0 <= x - dx < width]
        for y in range(height)
        for x in range(width)
    ]


def reference_scan(drive: Tensor, weight: Tensor, neighborhood: int = 8) -> Tensor:
    """`dag_scan` in float64, through `dag_rnn`."""
    height, width = drive.shape[2:4]
    cells = drive.double().flatten(2, 3)
    hidden = [
        dag_rnn(cells[:, d], weight[d].double(), grid_predecessors(height, width, d, neighborhood))
        for d in range(4)
    ]
    return torch.stack(hidden, dim=1).reshape(drive.shape)
