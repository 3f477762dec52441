"""The Triton kernel of the sweeps' recurrence.

Each image, direction and group of channels is one program. It walks the anti-diagonals, and reads the last
two back from its own result, which a barrier after each diagonal makes visible to all its threads.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from scenelab.models.ops.sweep import wavefront

LARGEST_ROWS, CHANNELS = 128, 16  # of a tile
# Prefetching across iterations would read a diagonal before it is written.
OPTIONS = {"num_warps": 4, "num_stages": 1}


@triton.jit
def recurrence_kernel(
    out: tl.tensor,
    links: tl.tensor,
    height: int,
    width: int,
    size: int,
    ROWS: tl.constexpr,
    CHANNELS: tl.constexpr,
) -> None:
    """`out` starts as the source."""
    origin = tl.program_id(0).to(tl.int64) * height * width
    channels = tl.program_id(1) * CHANNELS + tl.arange(0, CHANNELS)[None, :]
    for t in range(1, height + width - 1):
        end = tl.minimum(t + 1, height)
        for first in range(tl.maximum(t - width + 1, 0), end, ROWS):
            i = first + tl.arange(0, ROWS)[:, None]
            cells, inside = origin + i * width + t - i, (i < end) & (channels < size)
            pointers = out + cells * size + channels
            total = tl.load(pointers, inside, other=0.0)
            for k in tl.static_range(1, 4):  # as in BEHIND
                exists = inside & (i >= k // 2) & (t - i >= k % 2)
                before = tl.load(pointers - (k // 2 * width + k % 2) * size, exists, other=0.0)
                total += tl.load(links + 3 * cells + k - 1, i < end, other=0.0) * before
            tl.store(pointers, total, inside)
        tl.debug_barrier()


def recur(source: Tensor, links: Tensor) -> Tensor:
    out = source.clone(memory_format=torch.contiguous_format)
    batch, directions, height, width, size = out.shape
    rows = min(triton.next_power_of_2(min(height, width)), LARGEST_ROWS)
    with torch.cuda.device_of(source):
        recurrence_kernel[batch * directions, triton.cdiv(size, CHANNELS)](
            out, links.contiguous(), height, width, size, rows, CHANNELS, **OPTIONS
        )
    return out


def sweep(maps: Tensor, gates: Tensor) -> Tensor:
    return wavefront.sweep(maps, gates, recur)


def sweep_backward(grad: Tensor, maps: Tensor, gates: Tensor) -> tuple[Tensor, Tensor]:
    return wavefront.sweep_backward(grad, maps, gates, recur)
