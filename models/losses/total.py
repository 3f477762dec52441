"""The training loss. A new term is a file beside this one, a key in `LossConfig` and a line here."""

from torch import Tensor

from scenelab.models.losses.cross_entropy import weighted_cross_entropy
from scenelab.models.losses.soft_iou import AllSum, soft_iou_loss
from scenelab.models.nn.config import LossConfig


def training_loss(
    config: LossConfig,
    scores: Tensor,
    labels: Tensor,
    class_weights: Tensor,
    pixels: Tensor,
    stride: int = 1,
    all_sum: AllSum | None = None,
) -> Tensor:
    """Returns the loss of `scores` at this `stride` against `labels` [B, H, W].

    It is divided by `pixels`, the labelled pixels of the global batch, so that the workers' losses add up.
    """
    loss = config.cross_entropy * weighted_cross_entropy(scores, labels, class_weights, pixels, stride)
    if config.iou:
        pooled = config.iou_over == "batch"
        loss = loss + config.iou * soft_iou_loss(scores, labels, pixels, stride, pooled, all_sum)
    return loss
