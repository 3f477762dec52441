"""`gated_sweep`, forward and backward, against its floor: the same cells with no dependency between them."""

from collections.abc import Iterator

import numpy as np
import torch
from numba import njit, prange
from timing import Row, at_most, milliseconds

from scenelab.models import gated_sweep
from scenelab.models.ops.sweep.vectors import LANES, cell_products, mix_cell

SHAPES = [(12, 32, 32, 48), (12, 64, 64, 11), (2, 240, 320, 11)]  # two in training, and one on two frames
REPEATS = 41


@njit(parallel=True, error_model="numpy")
def floor(maps: np.ndarray, grad: np.ndarray, gates: np.ndarray, width: int, size: int) -> np.ndarray:
    """A cell mixes its neighbours' inputs in place of their states. Nothing is copied or computed twice."""
    grad_gates = np.empty_like(gates)
    for image in prange(len(maps)):
        x, dy, g = maps[image], grad[image], gates[image]
        states, out, grad_maps = np.empty_like(x), np.zeros_like(x), np.zeros_like(x)
        for direction in range(4):
            for backward in (False, True):
                for cell in range(width + 1, len(g)):
                    a, b, c, d = (
                        g[cell, direction, 0],
                        g[cell, direction, 1],
                        g[cell, direction, 2],
                        g[cell, direction, 3],
                    )
                    scale = np.float32(1) / (a + b + c + d)
                    weights = a * scale, b * scale, c * scale, d * scale, np.float32(0.25)
                    places = cell * size, (cell - 1) * size, (cell - width) * size, (cell - width - 1) * size
                    source = dy if backward else x
                    mix_cell(states, grad_maps if backward else out, source, source, places, weights, size)
                    if backward:
                        p = cell_products(dy, x, x, places, size)
                        mean = p[0] * weights[0] + p[1] * weights[1] + p[2] * weights[2] + p[3] * weights[3]
                        for k in range(4):
                            grad_gates[image, cell, direction, k] = scale * (p[k] - mean)
    return grad_gates


def row(batch: int, height: int, width: int, channels: int) -> Row:
    maps, gates = torch.randn(batch, height, width, channels), torch.rand(batch, height, width, 4, 4) + 0.1
    size, upstream = -(-channels // LANES) * LANES, torch.randn_like(maps)
    flat = *torch.randn(2, batch, height * width * size).numpy(), gates.flatten(1, 2).numpy()
    given = maps.requires_grad_(), gates.requires_grad_()
    passes = [
        lambda: torch.autograd.grad(gated_sweep(*given), given, upstream),
        lambda: floor(*flat, width, size),
    ]
    ours, peer = milliseconds(passes, REPEATS)
    what = f"`gated_sweep` at {batch} × {height} × {width} × {channels}"
    return Row(what, f"{ours:.1f} ms", f"the floor, {peer:.1f} ms", *at_most(ours / peer, 2))


def rows() -> Iterator[Row]:
    return (row(*shape) for shape in SHAPES)
