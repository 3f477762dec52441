"""The pixels that each class score is held against."""

import torch.nn.functional as F
from torch import Tensor

from scenelab.models.images.labels import VOID


def labels_by_cell(labels: Tensor, scores: Tensor, stride: int) -> tuple[Tensor, Tensor]:
    """[B, H, W] → the classes [B, stride², cells] of each cell's pixels, and whether they are labelled.

    With a `stride`, the cells of `scores` [B, C, rows, columns] may reach beyond the labels, below and to the
    right.
    """
    rows, columns = scores.shape[2:]
    beyond = 0, columns * stride - labels.shape[2], 0, rows * stride - labels.shape[1]
    if len(labels) != len(scores) or min(beyond) < 0 or (stride == 1 and any(beyond)):
        raise ValueError(f"labels {list(labels.shape)} do not fit scores {list(scores.shape)}")
    squares = F.pad(labels, beyond, value=VOID).reshape(-1, rows, stride, columns, stride)
    found = squares.permute(0, 2, 4, 1, 3).reshape(-1, stride**2, rows * columns)
    return found.long().clamp(min=0), (found != VOID).float()
