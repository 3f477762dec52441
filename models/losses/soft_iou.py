"""A soft IoU (Jaccard) loss."""

from collections.abc import Callable

import torch
from torch import Tensor

from scenelab.models.losses.cells import labels_by_cell

AllSum = Callable[[Tensor], Tensor]
"""Adds up a tensor of each worker."""


def soft_iou_loss(
    scores: Tensor,
    labels: Tensor,
    pixels: Tensor | float,
    stride: int = 1,
    pooled: bool = False,
    all_sum: AllSum | None = None,
) -> Tensor:
    """For each image, the mean of 1 − IoU over the classes that it shows, with probabilities for labels.

    An image counts by its share of the `pixels` that are labelled, so workers' parts add up as in Eq. 6.
    Images that are `pooled` count as one, and with `all_sum` so do those of all workers.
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
    if not (pooled and all_sum):
        return _summed_loss(intersection, areas, union) / pixels
    own = torch.stack([intersection, areas, union])
    together = all_sum(own.detach().clone()) + (own - own.detach())
    loss = _summed_loss(*together) / pixels
    # Each worker now has the whole loss, and its own part of the gradient. It reports only its share.
    return loss - loss.detach() * (1 - areas.sum() / together[1].detach().sum().clamp(min=1))


def _summed_loss(intersection: Tensor, areas: Tensor, union: Tensor) -> Tensor:
    """Takes [images, classes], and weights each image by its labelled pixels."""
    losses = torch.where(areas > 0, 1 - intersection / union.clamp(min=1), 0)
    return (losses.sum(1) / (areas > 0).sum(1).clamp(min=1) * areas.sum(1)).sum()
