"""Tells what a labelling tool does to a draft by itself from what a person corrects.

A tool that turns masks into polygons shaves their borders, drops slivers and fills holes. It draws nothing
new, and it changes no large patch. `benchmarks/returned_drafts.py` measures the limits below.
"""

import numpy as np
from scipy import ndimage

from scenelab.models.images.labels import VOID, LabelMap

REACH = 2  # how far from a border a polygon changes pixels
LEAST_PATCH = 4  # the side of a changed square that shows a correction
LEAST_PATCH_AMONG_POLYGONS = 8  # which lose small round regions whole
# In changed pixels for each pixel of the draft's borders:
LEAST_SHAVED = 0.1  # with fewer, there were no polygons, and so a person has filled any holes
MOST_SHAVED = 1.25
MOST_GAINED = 0.24  # by the drawn classes
MOST_GAINED_BESIDE_FILL = 0.15  # by all others, where one class fills the gaps between the polygons
MOST_STRAYED = 0.015  # beyond the reach


def is_redrawn(draft: LabelMap, labels: LabelMap) -> bool:
    """Whether `labels` differ from `draft` only as polygons would. Both are VOID where nothing is drawn."""
    border = np.count_nonzero(np.diff(draft, axis=0)) + np.count_nonzero(np.diff(draft, axis=1))
    changed = draft != labels
    shaved = changed & ~_filled_holes(draft, labels, changed)
    has_polygons = shaved.sum() >= LEAST_SHAVED * border
    if has_polygons:
        changed = shaved
    patch = LEAST_PATCH_AMONG_POLYGONS if has_polygons else LEAST_PATCH
    gains = np.bincount(labels[changed] - VOID, minlength=1)
    is_one_way = (
        gains[1:].sum() <= MOST_GAINED * border
        or gains.sum() - gains.max() <= MOST_GAINED_BESIDE_FILL * border
    )
    return bool(
        gains.sum() <= MOST_SHAVED * (border + sum(draft.shape))  # the picture's edges are shaved too
        and is_one_way
        and np.count_nonzero(changed & ~_near_borders(draft)) <= REACH**2 + MOST_STRAYED * border
        and not ndimage.minimum_filter(changed, patch, mode="constant").any()
    )


def _filled_holes(draft: LabelMap, labels: LabelMap, changed: np.ndarray) -> np.ndarray:
    """The pixels that have taken the class which encloses them."""
    filled = np.zeros_like(changed)
    for index in np.setdiff1d(labels[changed], [VOID]):
        filled |= (labels == index) & ndimage.binary_fill_holes(draft == index)
    return filled


def _near_borders(draft: LabelMap) -> np.ndarray:
    """The pixels within reach of another class, or of a drawn region's end at the picture's edge."""
    window = {"size": 2 * REACH + 1, "mode": "constant", "cval": VOID}
    return np.asarray(ndimage.maximum_filter(draft, **window) != ndimage.minimum_filter(draft, **window))
