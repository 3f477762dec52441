"""CNN-65 (section 4.2)."""

import torch.nn.functional as F
from torch import Tensor, nn

from scenelab.models.nn.backbones.base import Backbone


class Cnn65(Backbone):
    """Five convolutions without padding: `layers` maps a 65×65 patch to exactly one feature vector."""

    channels, stride, multiple = 64, 8, 8

    def __init__(self) -> None:
        super().__init__()
        layers: list[nn.Module] = []
        for inputs, outputs, kernel in ((3, 64, 8), (64, 128, 6), (128, 256, 5)):
            layers += [nn.Conv2d(inputs, outputs, kernel), nn.ReLU(inplace=True), nn.MaxPool2d(2)]
        # The paper names no nonlinearity after the last two. Without one they would be a single layer.
        layers += [nn.Conv2d(256, 256, 4), nn.ReLU(inplace=True), nn.Conv2d(256, 64, 1)]
        self.layers = nn.Sequential(*layers)
        for layer in self.layers:
            if isinstance(layer, nn.Conv2d):
                nn.init.kaiming_normal_(layer.weight, nonlinearity="linear")

    def forward(self, images: Tensor) -> Tensor:
        # Cell i then sees the patch centred on pixel 8i + 4, the middle of the pixels that it labels.
        return self.layers(F.pad(images, (28, 29, 28, 29)))
