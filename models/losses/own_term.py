"""The user's own term of the loss."""

import torch
from torch import Tensor, nn

from scenelab.models.images.labels import VOID
from scenelab.models.nn.own_parts import build_untrained_part, explained
from scenelab.models.parts import Part


class OwnTerm(nn.Module):
    """The user's term is a mean over a batch. Here it counts by its share of all workers' labelled pixels."""

    def __init__(self, part: Part, class_weights: Tensor) -> None:
        super().__init__()
        self.part = part
        self.layer = build_untrained_part(
            part, classes=len(class_weights), class_weights=class_weights.clone(), ignore_index=VOID
        )

    def forward(self, scores: Tensor, labels: Tensor, pixels: Tensor) -> Tensor:
        share = (labels != VOID).sum() / pixels
        if not share:  # a mean over no pixels would be NaN
            return share
        with explained(self.part, "computing the loss"), torch.autocast(scores.device.type, enabled=False):
            loss = self.layer(scores.float().contiguous(), labels.long().contiguous())
            if loss.ndim:
                raise ValueError(f"it must return one number, and returned the shape {list(loss.shape)}")
            return share * loss
