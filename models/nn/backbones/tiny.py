"""A backbone that trains in seconds, for the demo and for tests."""

from torch import Tensor, nn

from scenelab.models.nn.backbones.base import Backbone


class TinyCnn(Backbone):
    """Three convolutions with a field of 18 pixels. It has no batch statistics, which would leak context."""

    channels, stride, multiple = 32, 4, 4

    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            nn.Conv2d(3, 16, 4, stride=2, padding=1),
            nn.ReLU(inplace=True),
            nn.Conv2d(16, 32, 4, stride=2, padding=1),
            nn.ReLU(inplace=True),
            nn.Conv2d(32, 32, 3, padding=1),
            nn.ReLU(inplace=True),
        )

    def forward(self, images: Tensor) -> Tensor:
        return self.layers(images)
