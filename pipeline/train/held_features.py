"""Stored features that stay on a training's device, where its crops are then cut."""

import math

import torch

from scenelab.pipeline.compute.executor import BYTES_PER_IMAGE, Feed
from scenelab.pipeline.compute.this_computer import memory_limit
from scenelab.pipeline.features.store import training_views
from scenelab.pipeline.train.augmentation.augmenter import Augmenter, example_pixels
from scenelab.pipeline.train.augmentation.batches import HeldMaps, to_device
from scenelab.pipeline.train.autoconfig.measures import Footprint

USABLE_SHARE = 0.8  # of the memory that is left, as the allocator leaves gaps


def is_repaid(augmenter: Augmenter, crops_per_image: float) -> bool:
    """Tells whether a worker that takes this many crops of each image moves less by holding them whole."""
    config, size = augmenter.config, augmenter.images.largest
    whole = math.prod(size) * sum(view.scale**2 for view in training_views(config))
    return crops_per_image * example_pixels(config, size) > whole


def spare_bytes(device: torch.device, footprint: Footprint, step_pixels: int) -> float:
    """Returns the memory that the steps and a validation leave free."""
    free = memory_limit()
    if device.type == "cuda":
        torch.cuda.empty_cache()
        free = torch.cuda.mem_get_info(device)[0]
    needed = footprint.fixed_bytes + footprint.bytes_per_pixel * step_pixels + BYTES_PER_IMAGE
    return USABLE_SHARE * (free - needed)


def held_maps(augmenter: Augmenter, feed: Feed, device: torch.device, max_bytes: float) -> HeldMaps | None:
    """Loads all images' maps, or gives up as soon as those so far are too large for all to fit."""
    images = len(augmenter.images)
    held: HeldMaps = []
    held_bytes = 0
    for views in feed(augmenter.stored_maps, range(images)):
        held_bytes += sum(each.nbytes for maps in views for each in maps)
        if held_bytes / (len(held) + 1) * images > max_bytes:
            return None
        held.append([[to_device([each], device) for each in maps] for maps in views])
    return held
