"""A validation split that stays put when images are added."""

import hashlib
from dataclasses import replace

from scenelab.pipeline.formats.base import Sample

VALIDATION_SHARE = 0.2


FEWEST_NAMES = 3


def hold_out(samples: list[Sample], share: float) -> list[Sample]:
    """Moves that share of `train` to `val`, by each image's own name. It never takes all of them."""
    names = {sample.id: sample.id.rpartition("/")[2] for sample in samples}
    if len(set(names.values())) < FEWEST_NAMES:  # as in case1/image.png, where the folder is the name
        names = {id: id for id in names}
    moved = [
        replace(sample, split="val")
        if sample.split == "train" and _draw(names[sample.id]) < share
        else sample
        for sample in samples
    ]
    return moved if any(sample.split == "train" for sample in moved) else samples


def _draw(name: str) -> float:
    return int.from_bytes(hashlib.sha256(name.casefold().encode()).digest()[:8]) / 2**64
