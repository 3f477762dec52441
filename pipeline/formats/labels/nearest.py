"""`nearest: true`: values that compression or smoothing has changed go back to the nearest class."""

from pathlib import Path

import numpy as np

from scenelab.pipeline.formats.description import value_text
from scenelab.pipeline.formats.labels.legend import Legend
from scenelab.pipeline.formats.labels.mask_values import Mask
from scenelab.pipeline.formats.problems import LossyMask, StrayValues, UnknownValue, remark

SMALLEST_GAP = 16  # levels between two values, for `nearest` to tell them apart
MOST_CLEAN_STRAYS = 8  # a mask with more unlisted values was smoothed, or was once a JPEG
NOTABLE_SHARE = 0.001
NOISE = 12  # levels by which a JPEG's flat region varies


def nearest_classes(path: Path, mask: Mask, used: np.ndarray, legend: Legend) -> np.ndarray:
    """Returns the class of each of the mask's values, unless that would swallow another class's region."""
    table = legend.colours or {(v, v, v): index for v, index in legend.values.items() if 0 <= v < 256}
    listed = np.array(list(table)).reshape(-1, 3)
    indices = np.array(list(table.values()))
    gaps = np.abs(listed[:, None] - listed).max(axis=2)[indices[:, None] != indices]
    if not table or gaps.min(initial=255) < SMALLEST_GAP:
        cause = f"its values have changed, and `nearest` needs the classes' {SMALLEST_GAP} levels apart."
        fix = "give their true values, as in `classes: {background: 0, object: 255}`, or export it as PNG."
        raise LossyMask(path, cause, fix)
    assert mask.colours is not None
    nearest = ((listed**2).sum(axis=1) - 2 * mask.colours @ listed.T).argmin(axis=1)
    distances = np.where(used > 0, np.abs(mask.colours - listed[nearest]).max(axis=1), 0)
    _check_regions(path, mask, used, distances, indices[nearest])
    return indices[nearest]


def _check_regions(
    path: Path, mask: Mask, used: np.ndarray, distances: np.ndarray, found: np.ndarray
) -> None:
    unlisted = distances > 0
    is_noisy = mask.is_lossy or unlisted.sum() > MOST_CLEAN_STRAYS
    solid = mask.solid() & (used > 0)
    if is_noisy:
        swallowed = _noisy_regions(mask, distances > 2 * SMALLEST_GAP)
    else:
        shares_a_class = np.bincount(found[solid] + 1, minlength=found.max() + 2)[found + 1] > 1
        swallowed = solid & unlisted & ((distances >= SMALLEST_GAP) | shares_a_class)
    if np.ptp(found[used > 0]) == 0:  # a mask of one class has no edges that could have been smoothed
        others = np.arange(len(used)) != used.argmax()
        swallowed |= unlisted & others & (solid | (used > NOTABLE_SHARE * used.sum()))
    if swallowed.any():
        value = _commonest(mask, used * swallowed)
        cause = f"the value {value} is not listed and fills a region, which `nearest` would swallow."
        fix = "give it a class under `classes` in dataset.yaml, or export this mask with the others' values."
        raise UnknownValue(path, cause, fix)
    if is_noisy:
        doubtful = _noisy_regions(mask, distances >= SMALLEST_GAP)
    else:
        doubtful = (solid & unlisted) | _off_the_edges(mask, distances >= SMALLEST_GAP, found)
    if doubtful.any():
        value = _commonest(mask, used * doubtful)
        cause = f"the value {value} fills a region, and takes the nearest class."
        remark(StrayValues(path, cause, "list it with its class in dataset.yaml, as in `cell: [127, 128]`."))


def _noisy_regions(mask: Mask, far: np.ndarray) -> np.ndarray:
    """The values in flat patches that lie far from every class. A blurred edge is far too, but is a slope."""
    if not far.any():
        return far
    from scipy import ndimage

    assert mask.colours is not None
    levels = mask.colours.mean(axis=1).astype(np.uint8)[mask.places]
    inside = ndimage.minimum_filter(far[mask.places], 5, mode="constant")
    flat = ndimage.maximum_filter(levels, 5) - ndimage.minimum_filter(levels, 5) <= NOISE
    return np.bincount(mask.places[inside & flat], minlength=len(far)) > 0


def _off_the_edges(mask: Mask, far: np.ndarray, found: np.ndarray) -> np.ndarray:
    """The values of thin objects. Those of a smoothed edge lie between two classes."""
    if not far.any():
        return far
    from scipy import ndimage

    labels = found[mask.places]
    is_inner = ndimage.maximum_filter(labels, 5) == ndimage.minimum_filter(labels, 5)
    return far & (np.bincount(mask.places[is_inner], minlength=len(far)) > mask.counts / 2)


def _commonest(mask: Mask, counts: np.ndarray) -> str:
    colour = mask.colour_list()[counts.argmax()]
    return value_text(colour[0] if len(set(colour)) == 1 else colour)
