"""A soft IoU (Jaccard) loss."""

import torch
from torch import Tensor

from scenelab.models.labels import VOID


def soft_iou_loss(scores: Tensor, labels: Tensor, pixels: Tensor | float) -> Tensor:
    """For each image, the mean of 1 − IoU over the classes that it shows, with probabilities for labels.

    An image counts by its share of the `pixels` that are labelled, so workers' parts add up as in Eq. 6.
    """
    labelled, truth = (labels != VOID).flatten(1).float(), labels.flatten(1).long().clamp(min=0)
    probabilities = scores.float().flatten(2).softmax(1)
    zeros = probabilities.new_zeros(probabilities.shape[:2])
    right = zeros.scatter_add(1, truth, probabilities.gather(1, truth[:, None])[:, 0] * labelled)
    areas = zeros.scatter_add(1, truth, labelled)
    union = areas + (probabilities * labelled[:, None]).sum(2) - right
    missed = torch.where(areas > 0, 1 - right / union.clamp(min=1), 0)
    return (missed.sum(1) / (areas > 0).sum(1).clamp(min=1) * labelled.sum(1)).sum() / pixels
