"""What the network needs to know of a backbone."""

from collections.abc import Mapping
from typing import NamedTuple

from torch import Tensor, nn

from scenelab.models.nn.symmetry import IDENTITY, Symmetry

IMAGENET_MEAN = (0.485, 0.456, 0.406)
IMAGENET_STD = (0.229, 0.224, 0.225)


class FrozenMaps(NamedTuple):
    """The output of a backbone's frozen part, from which the rest of the network continues."""

    blocks: int | None
    """How many of a transformer's blocks or a CNN's stages are frozen. None for the whole `body`."""
    maps: list[Tensor]
    """Each is [B, C, H / s, W / s] for some stride s, or [B, C, 1, 1] if it describes the whole image."""
    symmetry: Symmetry = IDENTITY
    """How the pixels beside them have since been mirrored and turned. Only the guided decoder takes one."""


class Backbone(nn.Module):
    """Maps normalised images [B, 3, H, W] to features [B, channels, H / stride, W / stride].

    H and W are multiples of `multiple`, and at least twice that; the network pads them so.
    """

    channels: int
    stride: int
    multiple: int
    mean: tuple[float, ...] = IMAGENET_MEAN
    std: tuple[float, ...] = IMAGENET_STD
    fine: Mapping[int, int] = {}
    """The channels of its maps that are finer than `stride`, by their stride."""

    def pyramid(self, images: Tensor) -> tuple[Tensor, dict[int, Tensor]]:
        """Returns the features, and at least the `fine` maps."""
        return self(images), {}

    def frozen_maps(self, images: Tensor, blocks: int | None) -> FrozenMaps:
        """Runs only the frozen part."""
        return FrozenMaps(blocks, [self(images)])

    def frozen_sources(self, blocks: int | None) -> list[tuple[slice, list[nn.Module | nn.Parameter]]]:
        """Groups the frozen maps: each group's place in their list, and the layers that make it."""
        return [(slice(None), self.early_layers(blocks) if blocks else [self.body()])]

    def pyramid_from(self, frozen: FrozenMaps) -> tuple[Tensor, dict[int, Tensor]]:
        """Returns what `pyramid` gives for the images of these maps."""
        return frozen.maps[0], {}

    def early_layers(self, blocks: int) -> list[nn.Module | nn.Parameter]:
        """Returns the layers up to the end of this many blocks or stages, or none if it cannot be cut."""
        return []

    def body(self) -> nn.Module:
        """Returns the part that can be pretrained, and that a recipe may freeze or train more slowly."""
        return self
