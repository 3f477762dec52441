"""The layer that predicts the sweeps' gates from the picture."""

import torch.nn.functional as F
from torch import Tensor, nn

from scenelab.models.ops.sweep.op import gated_sweep

LARGEST_LOGIT = 20.0  # a gate then neither overflows nor vanishes


class GatedSweeps(nn.Module):
    """Carries features or class scores along a structure, such as a pole, but not across its edge."""

    def __init__(self, guide_channels: int) -> None:
        super().__init__()
        self.gates = nn.Conv2d(guide_channels, 4 * 4, 3, padding=1)

    def forward(self, maps: Tensor, guide: Tensor) -> Tensor:
        """[B, C, H, W], with a `guide` of the same H and W → [B, C, H, W]."""
        logits = F.hardtanh(self.gates(guide).permute(0, 2, 3, 1).float(), -LARGEST_LOGIT, LARGEST_LOGIT)
        return gated_sweep(maps.permute(0, 2, 3, 1), logits.exp().unflatten(3, (4, 4))).permute(0, 3, 1, 2)
