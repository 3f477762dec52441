"""The eight ways to mirror and turn a batch of maps."""

from typing import NamedTuple

import torch
from torch import Tensor


class Symmetry(NamedTuple):
    mirrored: bool = False
    quarter_turns: int = 0

    def __call__(self, maps: Tensor) -> Tensor:
        """Applies it to [B, C, H, W]."""
        if self == IDENTITY:
            return maps
        maps = maps.flip(3) if self.mirrored else maps
        return maps.rot90(self.quarter_turns, (2, 3)).contiguous(memory_format=torch.channels_last)


IDENTITY = Symmetry()
