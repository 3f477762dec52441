"""The paper's class-weighted cross-entropy."""

import torch
import torch.nn.functional as F
from torch import Tensor

from scenelab.models.labels import VOID


def weighted_cross_entropy(
    scores: Tensor, labels: Tensor, class_weights: Tensor, pixels: Tensor | float | None = None
) -> Tensor:
    """Eq. 6: L = −1/N Σ w[y] log o[y], for `scores` [B, C, H, W] and `labels` [B, H, W].

    N is `pixels`, by default the labelled pixels here. It is a count, whereas PyTorch's `mean` divides
    by the summed weights. Void pixels add nothing, so an all-void batch gives zero.
    """
    if pixels is None:
        pixels = (labels != VOID).sum().clamp(min=1)
    reduction = "none" if torch.are_deterministic_algorithms_enabled() else "sum"  # CUDA's sum is atomic
    losses = F.cross_entropy(
        scores.float(), labels.long(), class_weights, ignore_index=VOID, reduction=reduction
    )
    return losses.sum() / pixels
