"""Dropout that is cheap on a CPU."""

import torch
from torch import Tensor, nn

LEVELS = 256


class ByteDropout(nn.Dropout):
    """Draws one byte for each value, so `p` is rounded down to 256ths.

    PyTorch's own draws a whole number for each, which takes a CPU longer than the layer that follows.
    """

    def forward(self, values: Tensor) -> Tensor:
        dropped = int(self.p * LEVELS)
        if not self.training or not dropped:
            return values
        words = values.new_empty(-(-values.numel() // 8), dtype=torch.int64).random_(-(2**63), None)
        is_kept = words.view(torch.uint8)[: values.numel()].view(values.shape) >= dropped
        return values * is_kept.to(values.dtype).mul_(LEVELS / (LEVELS - dropped))
