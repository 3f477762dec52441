"""The training loss. A new term is a file here, a key in `LossConfig` and a line in `training_loss`."""

from torch import Tensor

from scenelab.models.config import LossConfig
from scenelab.models.loss.cross_entropy import weighted_cross_entropy
from scenelab.models.loss.soft_iou import soft_iou_loss


def training_loss(
    config: LossConfig, scores: Tensor, labels: Tensor, class_weights: Tensor, pixels: Tensor
) -> Tensor:
    """For `scores` [B, C, H, W] and `labels` [B, H, W], in a global batch with `pixels` labelled pixels."""
    loss = weighted_cross_entropy(scores, labels, class_weights, pixels)
    if config.iou:
        loss = loss + config.iou * soft_iou_loss(scores, labels, pixels)
    return loss
