"""A soft IoU (Jaccard) loss."""

import torch
from torch import Tensor

from scenelab.models.losses.cells import labels_by_cell


def soft_iou_loss(
    scores: Tensor, labels: Tensor, pixels: Tensor | float, stride: int = 1, pooled: bool = False
) -> Tensor:
    """For each image, the mean of 1 − IoU over the classes that it shows, with probabilities for labels.

    An image counts by its share of the `pixels` that are labelled, so workers' parts add up as in Eq. 6.
    Images that are `pooled` count as one.
    """
    truth, labelled = labels_by_cell(labels, scores, stride)
    probabilities = scores.float().flatten(2).softmax(1)
    zeros = probabilities.new_zeros(probabilities.shape[:2])
    intersection = zeros.scatter_add(
        1, truth.flatten(1), (probabilities.gather(1, truth) * labelled).flatten(1)
    )
    areas = zeros.scatter_add(1, truth.flatten(1), labelled.flatten(1))
    union = areas + (probabilities * labelled.sum(1, keepdim=True)).sum(2) - intersection
    if pooled:
        intersection, areas, union = (each.sum(0, keepdim=True) for each in (intersection, areas, union))
    losses = torch.where(areas > 0, 1 - intersection / union.clamp(min=1), 0)
    return (losses.sum(1) / (areas > 0).sum(1).clamp(min=1) * areas.sum(1)).sum() / pixels
