"""The layers that turn a feature map into class scores, with or without context."""

import torch
from torch import Tensor, nn

from scenelab.models.config import ModelConfig
from scenelab.models.scan import PREDECESSORS
from scenelab.models.scan.op import dag_scan
from scenelab.models.singular_values import excess_by_products, excess_by_svd
from scenelab.models.skips import normalised_convolution

# ‖W‖₂ times the number of predecessors. Above 1, the state grows exponentially with the image; every
# usual initialisation is far above it. At g below 1, it stays under 1 / (1 − g) times the largest drive.
INITIAL_GAIN = 0.9
LARGEST_GAIN = 0.99


class DagRnn(nn.Module):
    """Four DAG-RNNs, one for each direction, and the sum of their outputs.

    Unless W is `shared`, each predecessor has its own, and `recurrent` holds them side by side.
    """

    def __init__(
        self, channels: int, hidden: int, outputs: int, neighborhood: int = 8, shared: bool = True
    ) -> None:
        super().__init__()
        self.neighborhood = neighborhood
        self.input = nn.Linear(channels, 4 * hidden)  # U and b of the four directions
        start = torch.eye(hidden) * INITIAL_GAIN / PREDECESSORS[neighborhood]
        self.recurrent = nn.Parameter(start.repeat(4, 1, 1 if shared else PREDECESSORS[neighborhood]))  # W
        self.output = nn.Linear(4 * hidden, outputs)  # V and c
        with torch.no_grad():
            self.output.weight *= 1 - INITIAL_GAIN  # offsets the recurrence's amplification

    def forward(self, features: Tensor) -> Tensor:
        """Eq. 5 before the softmax g: [B, channels, H, W] → [B, outputs, H, W]."""
        drive = self.input(features.permute(0, 2, 3, 1)).unflatten(-1, (4, -1)).permute(0, 3, 1, 2, 4)
        hidden = dag_scan(drive, self.recurrent, self.neighborhood)
        return self.output(hidden.permute(0, 2, 3, 1, 4).flatten(3)).permute(0, 3, 1, 2)

    @torch.no_grad()
    def bound(self) -> None:
        """Clamps W's singular values, so that the state is bounded at any image size."""
        # P states have at most P times the norm when summed, and √P times when side by side.
        is_shared = self.recurrent.shape[1] == self.recurrent.shape[2]
        limit = LARGEST_GAIN / PREDECESSORS[self.neighborhood] ** (1 if is_shared else 0.5)
        excess = excess_by_svd if self.recurrent.device.type == "cpu" else excess_by_products
        self.recurrent.sub_(excess(self.recurrent, limit))


class Enn(nn.Module):
    """The baseline of section 4.1: Eq. 5 with W and b fixed at zero, which is four two-layer networks."""

    def __init__(self, channels: int, hidden: int, outputs: int) -> None:
        super().__init__()
        self.input = nn.Linear(channels, 4 * hidden, bias=False)
        self.output = nn.Linear(4 * hidden, outputs)

    def forward(self, features: Tensor) -> Tensor:
        """[B, channels, H, W] → [B, outputs, H, W]."""
        return self.output(self.input(features.permute(0, 2, 3, 1)).relu()).permute(0, 3, 1, 2)


class Convolutions(nn.Sequential):
    """Context from a cell's eight neighbours alone: the DAG-RNN's control."""

    def __init__(self, channels: int, hidden: int, outputs: int) -> None:
        super().__init__(
            normalised_convolution(channels, hidden, 3), nn.ReLU(), normalised_convolution(hidden, outputs, 1)
        )


def build_context(config: ModelConfig, channels: int, classes: int) -> nn.Module:
    match config.context:
        case "none":
            return nn.Conv2d(channels, classes, 1)
        case "enn":
            return Enn(channels, config.hidden, classes)
        case "conv":
            return Convolutions(channels, config.hidden, classes)
        case "dag4" | "dag8":
            neighborhood = 4 if config.context == "dag4" else 8
            return DagRnn(channels, config.hidden, classes, neighborhood, config.recurrence == "shared")
