"""The paper's class-weighted cross-entropy."""

from torch import Tensor

from scenelab.models.losses.cells import labels_by_cell


def weighted_cross_entropy(
    scores: Tensor,
    labels: Tensor,
    class_weights: Tensor,
    pixels: Tensor | float | None = None,
    stride: int = 1,
) -> Tensor:
    """Eq. 6: L = −1/N Σ w[y] log o[y], for `scores` [B, C, H, W] and `labels` [B, H, W].

    N is `pixels`, by default the labelled pixels here. It is a count, whereas PyTorch's `mean` divides
    by the summed weights. Void pixels add nothing, so an all-void batch gives zero. With a `stride`, each
    score stands for a square of pixels.
    """
    truth, labelled = labels_by_cell(labels, scores, stride)
    losses = -scores.float().flatten(2).log_softmax(1).gather(1, truth) * (class_weights[truth] * labelled)
    return losses.sum() / (labelled.sum().clamp(min=1) if pixels is None else pixels)
