"""The scan's Triton kernel: one launch for Eq. 2, and one for Eq. 4.

Each image and direction is one program. It walks the anti-diagonals, and reads the last two back from its
own result, which a barrier after each diagonal makes visible to all its threads.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from scenelab.models.ops.scan.layout import empty_maps, laid_out

LARGEST_ROWS, LARGEST_UNITS = 64, 64  # of a tile
# Prefetching across iterations would read a diagonal before it is written.
OPTIONS = {"num_warps": 8, "num_stages": 1}


@triton.jit
def scan_kernel(
    source: tl.tensor,
    weight: tl.tensor,
    hidden: tl.tensor,
    out: tl.tensor,
    sums: tl.tensor,
    height: int,
    width: int,
    size: int,
    batch_stride: int,
    direction_stride: int,
    row_stride: int,
    column_stride: int,
    CORNER: tl.constexpr,
    BACKWARD: tl.constexpr,
    ROWS: tl.constexpr,
    UNITS: tl.constexpr,
) -> None:
    """out[v] = gate(source[v] + Σ out[cells before v] @ weight). Backwards, `sums` keeps each Σ for ΔW."""
    b, d = tl.program_id(0).to(tl.int64) // 4, tl.program_id(0).to(tl.int64) % 4
    up, leftwards = d // 2, (d + 1) // 2 % 2  # REVERSED, as 0 or 1
    if BACKWARD:
        up, leftwards = 1 - up, 1 - leftwards
    down, right = (1 - 2 * up) * row_stride, (1 - 2 * leftwards) * column_stride
    origin = b * batch_stride + d * direction_stride
    origin += up * (height - 1) * row_stride + leftwards * (width - 1) * column_stride
    for t in range(height + width - 1):
        end = tl.minimum(t + 1, height)
        for first in range(tl.maximum(t - width + 1, 0), end, ROWS):
            i = first + tl.arange(0, ROWS)[:, None]
            cells = origin + i * down + (t - i) * right
            for unit in range(0, size, UNITS):
                outputs = unit + tl.arange(0, UNITS)[None, :]
                inside = (i < end) & (outputs < size)
                total = tl.load(source + cells + outputs, inside, other=0.0)
                for depth in range(0, size, UNITS):
                    inputs = depth + tl.arange(0, UNITS)
                    here, valid = cells + inputs[None, :], (i < end) & (inputs[None, :] < size)
                    summed = tl.load(out + here - down, valid & (i > 0), other=0.0)
                    summed += tl.load(out + here - right, valid & (i < t), other=0.0)
                    if CORNER:
                        summed += tl.load(out + here - down - right, valid & (i > 0) & (i < t), other=0.0)
                    if BACKWARD:
                        tl.store(sums + here, summed, valid & (unit == 0))
                    entries = (d * size + inputs[:, None]) * size + outputs
                    matrix = tl.load(weight + entries, (inputs[:, None] < size) & (outputs < size), other=0.0)
                    total = tl.dot(summed, matrix, total, input_precision="ieee")
                if BACKWARD:
                    total = tl.where(tl.load(hidden + cells + outputs, inside, other=0.0) <= 0, 0.0, total)
                else:
                    total = tl.where(total < 0, 0.0, total)  # NaN passes, as in torch.relu
                tl.store(out + cells + outputs, total, inside)
        tl.debug_barrier()


def scan(drive: Tensor, weight: Tensor, corner: bool) -> Tensor:
    hidden = empty_maps(drive)
    _launch(laid_out(drive, hidden), weight.mT, hidden, hidden, hidden, corner, backward=False)
    return hidden


def scan_backward(grad: Tensor, hidden: Tensor, weight: Tensor, corner: bool) -> tuple[Tensor, Tensor]:
    errors, sums = empty_maps(hidden), empty_maps(hidden)
    _launch(laid_out(grad, errors), weight, laid_out(hidden, errors), errors, sums, corner, backward=True)
    return errors, (sums.flatten(2, 3).mT @ hidden.flatten(2, 3)).sum(0)


def _launch(
    source: Tensor, weight: Tensor, hidden: Tensor, out: Tensor, sums: Tensor, corner: bool, backward: bool
) -> None:
    batch, _, height, width, size = source.shape
    rows, units = (max(triton.next_power_of_2(n), 16) for n in (min(height, width), size))
    rows, units = min(rows, LARGEST_ROWS), min(units, LARGEST_UNITS)
    tensors, strides = (source, weight.contiguous(), hidden, out, sums), out.stride()[:4]
    with torch.cuda.device_of(source):
        scan_kernel[(4 * batch,)](
            *tensors, height, width, size, *strides, corner, backward, rows, units, **OPTIONS
        )
