"""The first draw of a validation split, by names alone. `ingest.validation_split` corrects it."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import replace

from scenelab.pipeline.formats.base import Sample

VALIDATION_SHARE = 0.2
FEWEST_NAMES = 3
BUFFER = "overlap-buffer"  # the split of the map tiles that overlap both `train` and a made `val`
MADE_SPLITS = ("train", "val", BUFFER)


def hold_out(samples: list[Sample], share: float, earlier: Mapping[str, str] | None = None) -> list[Sample]:
    """Deals the images of `MADE_SPLITS` out to `train` and `val`, unless `earlier` has placed them."""
    earlier = earlier or {}
    splits = [
        earlier.get(sample.id) or ("val" if draw(name) < share else "train")
        if sample.split in MADE_SPLITS
        else sample.split
        for sample, name in zip(samples, drawn_names(samples), strict=True)
    ]
    if "train" not in splits:
        splits = ["train" if split == "val" else split for split in splits]
    return [
        s if s.split == split else replace(s, split=split) for s, split in zip(samples, splits, strict=True)
    ]


def drawn_names(samples: Sequence[Sample]) -> list[str]:
    """Returns the name by which each image is drawn: its group's, or its own without folders."""
    names = [sample.id.rpartition("/")[2] for sample in samples]
    if len(set(names)) < FEWEST_NAMES:  # as in case1/image.png, where the folder is the name
        names = [sample.id for sample in samples]
    return [sample.group or name for sample, name in zip(samples, names, strict=True)]


def draw(name: str) -> float:
    """Returns a number between 0 and 1 that follows from the name."""
    return int.from_bytes(hashlib.sha256(name.casefold().encode()).digest()[:8]) / 2**64
