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
    overhang = 0, columns * stride - labels.shape[2], 0, rows * stride - labels.shape[1]
    if len(labels) != len(scores) or min(overhang) < 0 or (stride == 1 and any(overhang)):
        raise ValueError(f"labels {list(labels.shape)} do not fit scores {list(scores.shape)}")
    squares = F.pad(labels, overhang, value=VOID).reshape(-1, rows, stride, columns, stride)
    classes = squares.permute(0, 2, 4, 1, 3).reshape(-1, stride**2, rows * columns)
    return classes.long().clamp(min=0), (classes != VOID).float()
