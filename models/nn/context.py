"""The layers that turn a feature map into class scores, with or without context."""

from typing import Any

import torch
from torch import Tensor, nn

from scenelab.models.errors import InputError
from scenelab.models.nn.config import ModelConfig
from scenelab.models.nn.own_parts import build_part, output_shape
from scenelab.models.nn.singular_values import excess_by_products, excess_by_svd
from scenelab.models.nn.skips import normalised_convolution
from scenelab.models.ops.scan import PREDECESSORS
from scenelab.models.ops.scan.op import dag_scan
from scenelab.models.parts import Part

# ‖W‖₂ times the number of predecessors. Above 1, the state grows exponentially with the image; every
# usual initialisation is far above it. At g below 1, it stays under 1 / (1 − g) times the largest drive.
INITIAL_GAIN = 0.9
LARGEST_GAIN = 0.99
ROUNDING = 1.001  # by which a clamped W may still exceed its limit


class DagRnn(nn.Module):
    """Four DAG-RNNs, one for each direction, and the sum of their outputs.

    Unless W is `shared`, each predecessor has its own, and `recurrent` holds them side by side.

    A `bounded` layer clamps W's singular values whenever it uses or saves W, so its state stays finite at
    any image size, under any optimiser. Stored weights beyond that limit were trained free, and stay so.
    """

    def __init__(
        self,
        channels: int,
        hidden: int,
        outputs: int,
        neighborhood: int = 8,
        shared: bool = True,
        bounded: bool = True,
    ) -> None:
        super().__init__()
        self.neighborhood = neighborhood
        self.bounded = bounded
        self._was_trained_free = False
        # P states have at most P times the norm when summed, and √P times when side by side.
        self._largest_norm = LARGEST_GAIN / PREDECESSORS[neighborhood] ** (1 if shared else 0.5)
        self.input = nn.Linear(channels, 4 * hidden)  # U and b of the four directions
        start = torch.eye(hidden) * INITIAL_GAIN / PREDECESSORS[neighborhood]
        self.recurrent = nn.Parameter(start.repeat(4, 1, 1 if shared else PREDECESSORS[neighborhood]))  # W
        self.output = nn.Linear(4 * hidden, outputs)  # V and c
        with torch.no_grad():
            self.output.weight *= 1 - INITIAL_GAIN  # offsets the recurrence's amplification

    def forward(self, features: Tensor) -> Tensor:
        """Eq. 5 before the softmax g: [B, channels, H, W] → [B, outputs, H, W]."""
        drive = self.input(features.permute(0, 2, 3, 1)).unflatten(-1, (4, -1)).permute(0, 3, 1, 2, 4)
        hidden = dag_scan(drive, self.recurrent_weights(), self.neighborhood)
        return self.output(hidden.permute(0, 2, 3, 1, 4).flatten(3)).permute(0, 3, 1, 2)

    def recurrent_weights(self) -> Tensor:
        """Returns W as the recurrence uses it. The gradient passes straight through the clamp."""
        if not self.bounded or self._was_trained_free or torch.onnx.is_in_onnx_export():  # of stored weights
            return self.recurrent
        return self.recurrent - self._excess(ROUNDING * self._largest_norm)

    @torch.no_grad()
    def bound(self) -> None:
        """Clamps the parameter itself. After each update, this makes it projected gradient descent."""
        self.recurrent.sub_(self._excess(self._largest_norm))

    def _excess(self, limit: float) -> Tensor:
        excess = excess_by_svd if self.recurrent.is_cpu else excess_by_products
        with torch.autocast("cuda" if self.recurrent.is_cuda else "cpu", enabled=False):
            return excess(self.recurrent.detach(), limit)

    def _exceeds(self, limit: float) -> bool:
        return not self.recurrent.is_meta and bool(self._excess(limit).abs().max() > 1e-4)

    def _save_to_state_dict(self, destination: dict[str, Tensor], prefix: str, keep_vars: bool) -> None:
        super()._save_to_state_dict(destination, prefix, keep_vars)
        # Within the limit it stays the parameter's own memory, into which averages of weights are written.
        if not keep_vars and self._exceeds(ROUNDING * self._largest_norm):
            destination[f"{prefix}recurrent"] = self.recurrent_weights().detach()

    def _load_from_state_dict(self, *arguments: Any) -> None:
        super()._load_from_state_dict(*arguments)
        # At a gain of 1, which clamped weights do not reach even when they are stored in 16 bits.
        self._was_trained_free = self._exceeds(self._largest_norm / LARGEST_GAIN)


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


def build_context(config: ModelConfig, channels: int, outputs: int) -> nn.Module:
    if config.network:
        return nn.Identity()
    if part := config.part("context"):
        return _own_context(part, config, channels, outputs)
    match config.context:
        case "none":
            return nn.Conv2d(channels, outputs, 1)
        case "enn":
            return Enn(channels, config.hidden, outputs)
        case "conv":
            return Convolutions(channels, config.hidden, outputs)
        case _:
            neighborhood = 4 if config.context == "dag4" else 8
            shared = config.recurrence == "shared"
            return DagRnn(channels, config.hidden, outputs, neighborhood, shared, config.bounded)


def _own_context(part: Part, config: ModelConfig, channels: int, outputs: int) -> nn.Module:
    layer = build_part(part, config.pretrained, channels=channels, hidden=config.hidden, outputs=outputs)
    given, wanted = (1, channels, 8, 12), (1, outputs, 8, 12)
    if (shape := output_shape(part, layer, *given)) != wanted:
        cause = f"it turns a map of the shape {list(given)} into {list(shape)}, and {list(wanted)} is needed."
        raise InputError(part.path, cause, "keep the height and the width, and return `outputs` channels.")
    return layer
