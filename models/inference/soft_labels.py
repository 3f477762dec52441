"""A teacher's probabilities for each pixel, in a size that does not grow with the number of classes."""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from scenelab.models.errors import NotFiniteError
from scenelab.models.images.labels import VOID, LabelMap, scaled_size
from scenelab.models.images.pictures import Picture
from scenelab.models.model import Model
from scenelab.models.nn.backbones.base import FrozenMaps
from scenelab.models.nn.network import overflow_advice

KEPT = 4  # classes of each pixel
TOP, STEPS = 255, 16  # the code of the highest class score, and the codes for each unit below it
SURE = 1  # a lead in the class scores, where the second class has under 0.37 times the probability

SoftLabels = NDArray[np.integer]
"""[H, W, 2 × kept]: a pixel's likeliest classes in order, and then their scores' codes. Padding is zeros."""


@torch.inference_mode()
def soft_labels(
    teacher: Model, picture: Picture, classes: Sequence[int], frozen: FrozenMaps | None = None
) -> SoftLabels:
    """Returns the teacher's likeliest of these `classes`, which are numbered in the given order.

    The result has the picture's size, or the size at which the teacher sees it if that is smaller.
    """
    scale = teacher.scale_for(picture)
    if scale != teacher.training_scale:
        frozen = None
    if scale < 1:
        picture = picture.resized(scaled_size((picture.height, picture.width), scale))
    image = np.asarray(picture)
    predictor = teacher.predictor(max(1, scale))
    kept = min(KEPT, len(classes))
    soft = np.empty((picture.height, picture.width, 2 * kept), _dtype(len(classes)))
    for window, scores, _ in predictor.score_tiles(image.__getitem__, image.shape, frozen):
        highest, indices = scores[list(classes)].permute(1, 2, 0).topk(kept)
        if not highest.isfinite().all():
            advice = overflow_advice(teacher.network.config)
            raise NotFiniteError("the teacher", "its scores are not finite.", advice)
        codes = (TOP + STEPS * (highest - highest[..., :1])).round().clamp(min=0)
        soft[window] = torch.cat([indices, codes.long()], 2).cpu().numpy()
    return soft


def bytes_per_pixel(classes: int) -> int:
    return 2 * min(KEPT, classes) * _dtype(classes).itemsize


def _dtype(classes: int) -> np.dtype:
    return np.dtype(np.uint8 if classes <= 256 else np.int16)


def decoded(soft: Tensor) -> tuple[Tensor, Tensor]:
    """[B, H, W, 2 × kept] → the classes and their scores, both [B, kept, H, W]."""
    classes, codes = soft.permute(0, 3, 1, 2).chunk(2, 1)
    return classes.long(), codes / STEPS


def is_taught(soft: SoftLabels | Tensor) -> np.ndarray | Tensor:
    """Returns for each pixel whether it has a soft label, which padding has not."""
    return soft[..., soft.shape[-1] // 2] == TOP


def sure_labels(soft: SoftLabels) -> LabelMap:
    """Returns the likeliest class, and VOID where the next is close."""
    kept = soft.shape[2] // 2
    is_close = (soft[..., kept + 1 :] > TOP - SURE * STEPS).any(2)
    return np.where(is_close, VOID, soft[..., 0].astype(np.int16))
