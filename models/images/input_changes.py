"""Tells how the photos that two models take differ."""

from scenelab.models.images.band_names import band_key
from scenelab.models.images.bands import Bands
from scenelab.models.images.pixel_sizes import TOLERANCE, length_text
from scenelab.models.levels import Levels


def input_changes(before: Levels | None, now: Levels | None) -> list[str]:
    """Says how the bands, the depth and the pixel size differ. None stands for RGB of unknown size."""
    changes = []
    if not _are_same_bands(before.bands if before else None, now.bands if now else None):
        changes.append(f"the bands are {_bands(now)}, and were {_bands(before)}")
    if before is None or now is None:
        return changes
    if _depth(before) != _depth(now):
        changes.append(f"the photos have {_depth(now)}, and had {_depth(before)}")
    if not _is_same_size(before.pixel_size, now.pixel_size):
        changes.append(f"the pixel size is {_pixel_size(now)}, and was {_pixel_size(before)}")
    return changes


def _are_same_bands(one: Bands | None, other: Bands | None) -> bool:
    """A band that has only a number may be any band."""
    if one is None or other is None:
        return one is other
    if (len(one.names), one.used) != (len(other.names), other.used):
        return False
    keys = zip(map(band_key, one.names), map(band_key, other.names), strict=True)
    return all(a == b for a, b in keys if a and b)


def _bands(levels: Levels | None) -> str:
    bands = levels.bands if levels else None
    if bands is None:
        return "grey or RGB"
    if len(bands.used) == len(bands.names):
        return bands.listed()
    return f"{bands.listed(bands.used)} out of {bands.listed()}"


def _depth(levels: Levels) -> str:
    return "more than 8 bits" if levels.deep else "8 bits"


def _pixel_size(levels: Levels) -> str:
    return length_text(levels.pixel_size) if levels.pixel_size else "not stated"


def _is_same_size(one: float | None, other: float | None) -> bool:
    return 1 / TOLERANCE <= one / other <= TOLERANCE if one and other else one == other
