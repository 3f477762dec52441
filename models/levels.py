"""Which stored levels are black and white in photos of more than 8 bits. A data set has one such range."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from pydantic import BaseModel

Range = tuple[float, float]
"""Black and white."""

WHITES = (1, 255, 1023, 4095, 16383, 65535)  # of floats, and of sensors with 8 to 16 bits
LEAST_USE = 1 / 8  # photos that use less of such a range get one of their own


class Extent(NamedTuple):
    """The levels of one photo."""

    low: float
    high: float
    is_deep: bool = False
    """Whether it has more than 8 bits."""

    def shown(self, deep: Range | None) -> Range:
        """On the scale of 0 to 255, without clipping."""
        black, white = deep if deep and self.is_deep else (0, 255)
        return (self.low - black) * 255 / (white - black), (self.high - black) * 255 / (white - black)


class Levels(BaseModel):
    """Of a data set's photos. The data set stores them, and so does a model that was trained on it."""

    deep: Range | None = None
    """None if all photos have 8 bits."""
    dim: float = 96
    """On the scale of 0 to 255, the brightest level of a dim photo: 95% of the photos reach it."""

    @classmethod
    def choose(cls, extents: Sequence[Extent], stated: Range | None = None) -> "Levels":
        deep = [extent for extent in extents if extent.is_deep]
        chosen = (stated or _range(min(e.low for e in deep), max(e.high for e in deep))) if deep else None
        highs = [extent.shown(chosen)[1] for extent in extents] or [0]
        return cls(deep=chosen, dim=round(min(float(np.quantile(highs, 0.05)), 255)))


def _range(low: float, high: float) -> Range:
    """In round numbers, so that it seldom changes when photos are added."""
    span = high - low
    for white in WHITES:
        margin = 0.05 * white if white == 1 else 0  # resampled floats overshoot
        if -margin <= low and high <= white + margin:
            if span == 0 or span >= LEAST_USE * white:
                return 0, white
            break
    step = 2.0 ** math.floor(math.log2((span or abs(high)) / 8))
    return math.floor(low / step) * step, (math.floor(high / step) + 1) * step


def range_text(deep: Range) -> str:
    return f"{deep[0]:g} to {deep[1]:g}"
