"""How bands beyond the first three join a network."""

from collections.abc import Mapping
from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from scenelab.models.nn.skips import normalised_convolution

WIDTHS = {2: 16, 4: 32, 8: 48, 16: 64, 32: 64}  # by stride


class BandPath(nn.Module):
    """A small CNN on all the channels, whose maps are added to those that the first three gave.

    The additions start at zero, so a new network is exactly the RGB one. The backbone stays as it was
    published, so it can be frozen, and its features stored. `targets` holds those maps' channels by stride.
    """

    colours: Tensor
    """As in `Bands`."""

    def __init__(self, channels: int, targets: Mapping[int, int]) -> None:
        super().__init__()
        widths = [width for stride, width in WIDTHS.items() if stride <= max(targets)]
        self.stages = nn.ModuleList(
            nn.Sequential(
                normalised_convolution(inputs, width, 3, 2),
                nn.ReLU(),
                normalised_convolution(width, width, 3),
                nn.ReLU(),
            )
            for inputs, width in pairwise([channels, *widths])
        )
        self.outputs = nn.ModuleDict(
            {str(stride): nn.Conv2d(WIDTHS[stride], width, 1) for stride, width in targets.items()}
        )
        for parameter in self.outputs.parameters():
            nn.init.zeros_(parameter)
        self.register_buffer("colours", torch.eye(3, channels))

    def forward(self, images: Tensor, maps: Mapping[int, Tensor]) -> dict[int, Tensor]:
        """Adds what it sees in normalised images [B, channels, H, W] to the maps of each stride."""
        joined = dict(maps)
        for stride, stage in zip(WIDTHS, self.stages, strict=False):
            images = stage(images)
            if str(stride) in self.outputs:
                joined[stride] = maps[stride] + self.outputs[str(stride)](images)
        return joined

    def as_colours(self, images: Tensor) -> Tensor:
        """Projects all bands on the three colours that the CRF compares: [B, 3, H, W]."""
        with torch.autocast(images.device.type, enabled=False):
            return F.conv2d(images.float(), self.colours[:, :, None, None]).contiguous()
