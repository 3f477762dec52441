"""The learned upsampling of section 3.4."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn


class Deconvolution(nn.Module):
    """A transposed convolution with a kernel of two strides, which starts as bilinear interpolation.

    Each class has its own filter. `dense` has one for each pair of classes, at classes² the cost.
    """

    def __init__(self, classes: int, stride: int, dense: bool = False) -> None:
        super().__init__()
        self.stride = stride
        self.groups = 1 if dense else classes
        self.largest_step = stride // 2
        ramp = 1 - ((torch.arange(2 * stride) + 0.5) / stride - 1).abs()
        mixing = torch.eye(classes) if dense else torch.ones(classes, 1)
        self.weight = nn.Parameter(mixing[:, :, None, None] * torch.outer(ramp, ramp))

    def forward(self, scores: Tensor, step: int = 1, start: Sequence[int] = (0, 0)) -> Tensor:
        """[B, classes, H, W] → [B, classes, H × stride, W × stride].

        With a `step` that divides half the stride, only every such row and column from `start` is computed.
        """
        # An output pixel depends on 2×2 cells, through taps that follow from its place between them. So
        # this is a 2×2 convolution to stride² channels a class: the same sums as `conv_transpose2d`,
        # whose large kernels are slower on a CPU, in bfloat16 several times so.
        stride = self.stride
        half = stride // 2 // step
        filters = self.weight.transpose(0, 1) if self.groups == 1 else self.weight
        taps = filters.unflatten(3, (2, stride)).unflatten(2, (2, stride)).flip(2, 4)
        taps = taps.permute(0, 3, 5, 1, 2, 4)[:, start[0] :: step, start[1] :: step].flatten(0, 2)
        padded = F.pad(scores.contiguous(), (1, 1, 1, 1), mode="replicate")
        blocks = F.conv2d(padded, taps, groups=self.groups)
        return _shuffled(blocks, stride // step)[:, :, half:-half, half:-half]


def _shuffled(blocks: Tensor, stride: int) -> Tensor:
    """As `pixel_shuffle`, which takes twice as long on a CPU, and three times under onnxruntime."""
    if not torch.compiler.is_exporting():
        return blocks.unflatten(1, (-1, stride, stride)).permute(0, 1, 4, 2, 5, 3).flatten(4).flatten(2, 3)
    batch, _, height, width = blocks.shape  # onnxruntime is quick only at moving one axis
    rows = blocks.reshape(-1, stride, height * width).mT.reshape(-1, stride, height, width * stride)
    return rows.transpose(1, 2).reshape(batch, -1, height * stride, width * stride)
