"""Examples as tensors on a device, and the augmentations that need no new pass through a frozen backbone."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from scenelab.models.images.labels import VOID
from scenelab.models.nn.backbones.base import FrozenMaps
from scenelab.models.nn.own_parts import build_untrained_part, explained
from scenelab.models.nn.symmetry import Symmetry
from scenelab.models.parts import Part
from scenelab.pipeline.features.store import FeatureStore
from scenelab.pipeline.train.augmentation.examples import Example, finish_crops

HeldMaps = list[list[list[Tensor]]]
"""Stored maps [H, W, C] on a device, by image and view."""


class Batch(NamedTuple):
    """Examples of one size, which pass through the network together."""

    images: Tensor
    """[B, C, H, W]"""
    labels: Tensor
    """[B, H, W]"""
    frozen: FrozenMaps | None = None
    soft_labels: Tensor | None = None
    """[B, H, W, 2 × kept]"""


def collate(
    examples: Sequence[Example],
    store: FeatureStore | None,
    device: torch.device,
    held: HeldMaps | None = None,
) -> list[Batch]:
    """Returns a batch for each size among the examples."""
    by_size: dict[tuple[int, ...], list[Example]] = defaultdict(list)
    for example in examples:
        by_size[example.images.shape].append(example)

    batches = []
    for group in by_size.values():
        images, labels, features, soft_labels, finish, places = zip(*group, strict=True)
        pixels = to_device(images, device).permute(0, 3, 1, 2)
        if store and held:
            crops = [
                store.cropped(held[index][view], top, left, *labels[0].shape[1:])
                for index, view, top, left in np.stack(places).tolist()
            ]
            maps = [torch.stack(each) for each in zip(*crops, strict=True)]
        else:
            maps = [to_device(arrays, device) for arrays in zip(*features, strict=True)]
        batches.append(
            Batch(
                pixels if finish[0] is None else finish_crops(pixels, to_device(finish, device)),
                to_device(labels, device),
                store.as_frozen_maps(maps) if store else None,
                None if soft_labels[0] is None else to_device(soft_labels, device),
            )
        )
    return batches


def to_device(arrays: Sequence[np.ndarray], device: torch.device) -> Tensor:
    """Concatenates and sends them. From pinned memory, the host need not wait for a GPU's earlier work."""
    tensor = torch.from_numpy(np.concatenate(arrays))
    return (tensor.pin_memory() if device.type == "cuda" else tensor).to(device, non_blocking=True)


def spliced(batch: Batch, chance: float, multiple: int) -> Batch:
    """CutMix (Yun et al., 2019): with this `chance`, each image passes its left part on to the next.

    The seam lies at a `multiple`. No pixel is lost or repeated.
    """
    images, labels, frozen, soft_labels = batch
    width = images.shape[3]
    draw, place = torch.rand(2).tolist()
    if draw >= chance or width < 2 * multiple:
        return batch
    cells = width // multiple
    seam = multiple * min(max(1, round((0.2 + 0.6 * place) * cells)), cells - 1)

    def splice(values: Tensor, axis: int) -> Tensor:
        """A map that describes the whole image has one column, and stays as it is."""
        left, right = values.tensor_split([seam * values.shape[axis] // width], axis)
        return torch.cat([left.roll(1, 0), right], axis)

    return Batch(
        splice(images, 3),
        splice(labels, 2),
        None if frozen is None else frozen._replace(maps=[splice(each, 3) for each in frozen.maps]),
        None if soft_labels is None else splice(soft_labels, 2),
    )


def without_first(batches: list[Batch]) -> list[Batch]:
    """Leaves out the first image, and its batch if it was alone there."""
    (images, labels, frozen, soft_labels), *others = batches
    rest = Batch(
        images[1:],
        labels[1:],
        None if frozen is None else frozen._replace(maps=[each[1:] for each in frozen.maps]),
        None if soft_labels is None else soft_labels[1:],
    )
    return [rest, *others] if len(images) > 1 else others


class OwnAugmentation:
    """Applies the user's `data.augmentation` to a batch."""

    def __init__(self, part: Part, classes: int, device: torch.device) -> None:
        self.part = part
        self.layer = build_untrained_part(part, classes=classes, ignore_index=VOID).to(device)

    @torch.no_grad()
    def __call__(self, batch: Batch) -> Batch:
        with explained(self.part, "augmenting a batch"):
            result = self.layer(batch.images.float(), batch.labels.long())
            if not isinstance(result, tuple | list) or result[0][:, 0].shape != result[1].shape:
                raise ValueError("it must return images [B, C, H, W] and labels [B, H, W]")
            return Batch(result[0], result[1].to(batch.labels.dtype))


def turned(batch: Batch, flip: bool, turns: bool) -> Batch:
    """Mirrors and turns pixels and labels at random. The guided decoder turns stored features to match."""
    images, labels, frozen, soft_labels = batch
    if frozen is None:
        return batch
    draw = int(torch.randint(8, ()))
    symmetry = Symmetry(mirrored=flip and draw >= 4, quarter_turns=draw % 4 if turns else 0)
    return Batch(
        symmetry(images),
        symmetry(labels[:, None])[:, 0],
        frozen._replace(symmetry=symmetry),
        None if soft_labels is None else symmetry(soft_labels.permute(0, 3, 1, 2)).permute(0, 2, 3, 1),
    )
