"""How far a photo is from those that a model was trained on. It needs no labels.

A pretrained backbone is built to overlook exposure and focus, and those are what changes when a camera
drifts. So they are measured in the pixels, beside the distance between the backbone's features.
"""

import base64
from collections.abc import Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
from pydantic import BaseModel

FEWEST_PHOTOS = 4
FEATURE_MARGIN = 1.25  # over the distance within which 95% of the training photos have a neighbour
RANGE_MARGIN, LEAST_CHANGE = 1.5, 0.15  # over half of the photos' range, and beyond that as a logarithm
MEASURED_SIDE = 1024
CHANGES = (("darker", "brighter"), ("blurrier", "sharper or noisier"))


class Distance(NamedTuple):
    """Up to 1 is familiar."""

    value: float
    reason: str
    """What is farthest from the training photos, or nothing if the photo is familiar."""


def exposure_and_focus(photo: np.ndarray) -> np.ndarray:
    """Returns logarithms of the brightest levels, and of the share of contrast between adjacent pixels."""
    top, left = (max(0, (side - MEASURED_SIDE) // 2) for side in photo.shape[:2])
    green = photo[top : top + MEASURED_SIDE, left : left + MEASURED_SIDE, 1].astype(np.int16)
    slopes, bends = (
        sum(np.abs(np.diff(green, order, axis)).sum() for axis in (0, 1)) + 0.01 * green.size
        for order in (1, 2)
    )
    step = max(1, min(photo.shape[:2]) // 64)
    return np.log([1 + np.quantile(photo[::step, ::step], 0.99), bends / slopes])


class TrainingPhotos(BaseModel):
    """A summary of some of a model's training photos."""

    features: str
    """Base64 of float32 [photos, channels]: the backbone's features, averaged over each photo."""
    photos: int
    lowest: list[float]
    """With `highest`, the range of their `exposure_and_focus`."""
    highest: list[float]

    @classmethod
    def of(cls, features: Sequence[np.ndarray], measures: Sequence[np.ndarray]) -> "TrainingPhotos | None":
        if len(features) < FEWEST_PHOTOS:
            return None
        lowest, highest = np.quantile(measures, [0.02, 0.98], axis=0).round(4).tolist()
        encoded = base64.b64encode(np.array(features, "<f4").tobytes()).decode()
        return cls(features=encoded, photos=len(features), lowest=lowest, highest=highest)

    def distance(self, features: np.ndarray, measures: np.ndarray) -> Distance:
        known, units = self._known
        low, high = np.array(self.lowest), np.array(self.highest)
        changes = (measures - (low + high) / 2) / (RANGE_MARGIN * (high - low) / 2 + LEAST_CHANGE)
        found = {words[int(change > 0)]: abs(change) for words, change in zip(CHANGES, changes, strict=True)}
        found["another kind of scene"] = np.linalg.norm((known - features) / units, axis=1).min()
        reason = max(found, key=found.__getitem__)
        return Distance(float(found[reason]), reason if found[reason] > 1 else "")

    @cached_property
    def _known(self) -> tuple[np.ndarray, np.ndarray]:
        """Returns the features, and for each channel the difference that alone would make a distance of 1."""
        known = np.frombuffer(base64.b64decode(self.features), "<f4").reshape(self.photos, -1)
        spread = known.std(0) + known.std(0).mean() / 2 + 1e-6
        nearest = np.sort(np.linalg.norm((known[:, None] - known) / spread, axis=2))[:, 1]
        return known, spread * FEATURE_MARGIN * max(float(np.quantile(nearest, 0.95)), 1)
