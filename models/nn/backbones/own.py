"""The user's own backbone, or a whole network, which is a backbone whose features are the class scores."""

import math

from torch import Tensor, nn

from scenelab.models.errors import InputError
from scenelab.models.nn.backbones.base import Backbone
from scenelab.models.nn.own_parts import build_part, checked_map, output_shape
from scenelab.models.parts import Part

USUAL_MULTIPLE = 32


class OwnBackbone(Backbone):
    """Any layer from normalised images to a map. One pass tells its channels and its stride."""

    STRIDES: tuple[int, ...] = 2, 4, 8, 16, 32

    def __init__(self, part: Part, pretrained: bool, in_channels: int = 3, **offered: int) -> None:
        super().__init__()
        self.part = part
        self.layers = build_part(part, pretrained, in_channels=in_channels, **offered)
        self.multiple = math.lcm(getattr(self.layers, "multiple", USUAL_MULTIPLE), 8)  # as a decoder needs
        height, width = 2 * self.multiple, 3 * self.multiple
        _, self.channels, rows, columns = output_shape(part, self.layers, 1, in_channels, height, width)
        self.stride = height // rows
        if self.stride not in self.STRIDES or (rows * self.stride, columns * self.stride) != (height, width):
            raise InputError(
                part.path,
                f"it makes a map of {columns}×{rows} from an image of {width}×{height}.",
                f"make it divide both sides by one of {', '.join(map(str, self.STRIDES))}.",
            )

    def forward(self, images: Tensor) -> Tensor:
        return checked_map(self.part, self.layers(images))  # many add further outputs while they train


class OwnNetwork(OwnBackbone):
    """It takes all bands. If its scores are coarser than the pixels, the deconvolution enlarges them."""

    STRIDES = 1, *OwnBackbone.STRIDES

    def __init__(self, part: Part, pretrained: bool, in_channels: int, classes: int) -> None:
        super().__init__(part, pretrained, in_channels, classes=classes)
        if self.channels != classes:
            raise InputError(
                part.path,
                f"it gives {self.channels} scores for each pixel, and the data has {classes} classes.",
                "give its constructor a parameter `classes`, or set the number in model.network_args.",
            )

    def body(self) -> nn.Module:
        """Only a network that has an `encoder` has a part that is frozen, or trains more slowly."""
        return getattr(self.layers, "encoder", nn.Identity())
