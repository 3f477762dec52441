"""Which stored levels are black and white in photos of more than 8 bits. A data set has one such range."""

import math
from collections.abc import Sequence
from operator import not_
from typing import Annotated, NamedTuple

import numpy as np
from pydantic import BaseModel, BeforeValidator, Field

from scenelab.models.images.bands import Bands

Range = tuple[float, float]
"""Black and white."""

WHITES = (1, 255, 1023, 4095, 16383, 65535)  # of floats, and of sensors with 8 to 16 bits
LEAST_USE = 1 / 8  # photos that use less of such a range get a tighter one


class Extent(NamedTuple):
    """The levels of one photo."""

    low: float
    high: float
    is_deep: bool = False
    """Whether it has more than 8 bits."""

    def shown(self, deep: Range | None) -> Range:
        """Returns its ends on the scale of 0 to 255, without clipping."""
        black, white = deep if deep and self.is_deep else (0, 255)
        return (self.low - black) * 255 / (white - black), (self.high - black) * 255 / (white - black)


class Levels(BaseModel):
    """How photos become a network's input. A data set stores them, and so does a model trained on it."""

    deep: Range | None = None
    """None if all photos have 8 bits."""
    dim: float = 96
    """On the scale of 0 to 255, the brightest level of a dim photo: 95% of the photos reach it."""
    full_depth: bool = False
    """Whether a network gets deep photos unrounded. Older data sets and models round them to 8 bits."""
    bands: Bands | None = None
    """None for grey and RGB."""
    pixel_size: float | None = None
    """In metres. Photos that state another are resampled to it."""
    # The fields below are stored only where they are set, so that digests of older levels stay as they are.
    is_rgb: bool = Field(False, exclude_if=not_)
    """Without `bands`: whether the files or dataset.yaml name the bands red, green and blue."""
    no_data: float | None = Field(None, exclude_if=lambda value: value is None)
    """The value that the files usually have where nothing was measured. Arrays are read with it."""
    needs_tags: bool = Field(False, exclude_if=not_)
    """Whether some photo has its bands in another order, or pixels that its projection stretches."""
    uses_band_names: bool = Field(True, exclude_if=not_)
    """Older data sets and models take bands by their place, whatever a file calls them."""
    uses_ground_sizes: bool = Field(True, exclude_if=not_)
    """Older data sets and models measure a map's pixels in the units of its projection."""

    @property
    def channels(self) -> int:
        return len(self.bands.channels) if self.bands else 3

    @property
    def stored_bands(self) -> int:
        """The number of bands in the arrays that an exported or served model takes."""
        return len(self.bands.names) if self.bands else 3

    @classmethod
    def choose(cls, extents: Sequence[Extent], stated: Range | None = None) -> "Levels":
        """Chooses one range for photos with these extents, unless one is `stated`."""
        deep = [extent for extent in extents if extent.is_deep]
        chosen = (stated or _range(min(e.low for e in deep), max(e.high for e in deep))) if deep else None
        highs = [extent.shown(chosen)[1] for extent in extents] or [0]
        return cls(deep=chosen, dim=round(min(float(np.quantile(highs, 0.05)), 255)), full_depth=bool(chosen))


def _as_stored(levels: object) -> object:
    """A stored file that lacks these keys is older than they are."""
    return (
        {"uses_band_names": False, "uses_ground_sizes": False} | levels
        if isinstance(levels, dict)
        else levels
    )


StoredLevels = Annotated[Levels | None, BeforeValidator(_as_stored)]
"""In a manifest or a card, where an older release may have written them."""


def _range(low: float, high: float) -> Range:
    """Returns the range of a usual sensor, if the photos use enough of it."""
    span = high - low
    for white in WHITES:
        margin = 0.05 * white if white == 1 else 0  # resampled floats overshoot
        if -margin <= low and high <= white + margin:
            if span == 0 or span >= LEAST_USE * white:
                return 0, white
            break
    return round_range(low, high)


def round_range(low: float, high: float) -> Range:
    """Widens a range to round numbers, so that it seldom changes when photos are added."""
    step = 2.0 ** math.floor(math.log2((high - low or abs(high) or 1) / 8))
    return math.floor(low / step) * step, (math.floor(high / step) + 1) * step


def range_text(deep: Range) -> str:
    return f"{deep[0]:g} to {deep[1]:g}"
