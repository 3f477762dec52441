"""Enlarges, jitters, pads and mirrors a batch of rough crops on its device, as `Crop.of` does with Pillow."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from scenelab.pipeline.train.augmentation.batches import GREY, ROUGH_MARGIN, Finish, padding_levels


def as_row(finish: Finish) -> np.ndarray:
    """[1, 12], to be sent with the pixels."""
    return np.hstack(finish, dtype=np.float32)[None]


def finished(rough: Tensor, rows: Tensor) -> Tensor:
    """[B, C, H + margin, W + margin] and the `as_row` of each → float32 [B, C, H, W]."""
    start, step, filled, part, jitter, mirrored = rows.split([2, 2, 2, 2, 3, 1], dim=1)
    places, inside = [], []
    for axis, side in enumerate(rough.shape[2:]):
        index = torch.arange(side - ROUGH_MARGIN, device=rough.device).expand(len(rough), -1)
        index = torch.where(mirrored > 0, index.flip(1), index) if axis else index
        centre = start[:, axis, None] + (index + 0.5) * step[:, axis, None] - 0.5
        places.append(2 * centre.clamp(min=0).minimum(filled[:, axis, None] - 1) / (side - 1) - 1)
        inside.append(index < part[:, axis, None])
    grid = torch.stack(torch.broadcast_tensors(places[1][:, None], places[0][:, :, None]), dim=3)
    images = F.grid_sample(rough.float(), grid, align_corners=True)
    shown = inside[0][:, None, :, None] & inside[1][:, None, None]

    brightness, contrast, saturation = jitter.T[..., None, None, None]
    images, further = (brightness * images).clamp(max=255).tensor_split([3], 1)
    mean = (_grey(images) * shown).sum((2, 3), keepdim=True) / shown.sum((2, 3), keepdim=True)
    images = mean.lerp(images, contrast).clamp(0, 255)
    images = _grey(images).lerp(images, saturation).clamp(0, 255)
    bands = torch.cat([images, further], 1).split(1, 1)
    padded = zip(bands, padding_levels(len(bands)), strict=True)
    return torch.cat([band.where(shown, level) for band, level in padded], 1)


def _grey(images: Tensor) -> Tensor:
    """The weights stay numbers, as a tensor of them would make the host wait for the copy."""
    return GREY[0] * images[:, :1] + GREY[1] * images[:, 1:2] + GREY[2] * images[:, 2:]
