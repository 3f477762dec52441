"""A label map from one binary mask for each class."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from scenelab.models.images.labels import VOID, LabelMap
from scenelab.pipeline.formats.labels.mask_values import Mask
from scenelab.pipeline.formats.labels.masks import refuse_lossy
from scenelab.pipeline.formats.problems import AmbiguousMask, OtherSize, TwoReadings, remark

NOTABLE_OVERLAP = 0.01  # of the class that lies on top


def read_binary_masks(
    path: Path, masks: list[tuple[int, Path]], nearest: bool, on_top: str | None
) -> LabelMap:
    """Combines one mask for each class into a label map.

    `masks` has each file with its class, and `path` is the first. What none covers is class 0.
    """
    opened = {file: _with_gaps(Mask.open(file)) for _, file in masks}
    layers = [(index, file, _inside(file, opened[file], nearest)) for index, file in masks]
    labels = np.zeros(layers[0][2].shape, np.int16)
    if on_top != "later":
        layers.sort(key=lambda layer: (layer[0] != 0, -np.count_nonzero(layer[2])))
    for index, file, inside in layers:
        if inside.shape != labels.shape:
            raise OtherSize(file, f"its size differs from that of {path.name}.", "export both at one size.")
        covered = np.count_nonzero(~np.isin(labels[inside], (0, index)))
        if on_top is None and covered > NOTABLE_OVERLAP * np.count_nonzero(inside):
            cause = "it overlaps the mask of another class, and the smaller of the two lies on top."
            fix = "in dataset.yaml, write `on_top: smaller`, or `on_top: later` for the classes' order."
            remark(TwoReadings(file, cause, fix))
        labels[inside] = index
    for mask in opened.values():
        if mask.missing is not None:
            labels[mask.missing & (labels == 0)] = VOID
    return labels


def _with_gaps(mask: Mask) -> Mask:
    """A no-data value is no object. If it is 0, it is the background."""
    if mask.no_data is None or mask.stored is None or not mask.stored[mask.no_data]:
        return mask
    gaps = np.arange(len(mask.counts)) == mask.no_data
    missing = gaps[mask.places] if mask.missing is None else gaps[mask.places] | mask.missing
    return replace(mask, missing=missing, counts=np.where(gaps, 0, mask.counts))


def _inside(path: Path, mask: Mask, nearest: bool) -> np.ndarray:
    """The object is the value other than 0. Along a smoothed edge it ends at half of that value."""
    refuse_lossy(path, mask, nearest)
    if mask.transparent is not None:
        return ~mask.transparent
    # A palette's colours tell, unless they are all black or all bright.
    is_shown = mask.colours is not None and (mask.stored is None or mask.mode == "P")
    levels = mask.colours.max(axis=1) if mask.colours is not None and is_shown else mask.stored
    if mask.mode == "P" and levels is not None and not levels.min() == 0 < levels.max():
        levels = mask.stored
    assert levels is not None
    if mask.is_lossy:
        return (levels > 127)[mask.places]
    regions = levels[mask.solid() | (len(levels) <= 2) & (mask.counts > 0)]
    if np.count_nonzero(regions) > 1 or not levels.min() >= 0:
        cause = f"it is one class's mask, and holds the values {', '.join(f'{v:g}' for v in regions[:5])}."
        fix = "save it with 0 and one other value, or make the pattern under `masks` leave it out."
        raise AmbiguousMask(path, cause, fix)
    object_level = regions.max() if regions.any() else levels[mask.counts > 0].max(initial=0)
    inside = (levels > object_level / 2)[mask.places]
    return inside if mask.missing is None else inside & ~mask.missing
