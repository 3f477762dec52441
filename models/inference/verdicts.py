"""Whether a photo shows anything but background: its score, its objects, and the threshold that decides.

There is one score, that of `pixel_scores`. An object or a photo has the highest of its pixels.
`onnx/verdicts.py` repeats it as graph nodes.
"""

import math
from typing import Literal

import numpy as np
import scipy
from pydantic import BaseModel

from scenelab.models.images.labels import VOID, LabelMap
from scenelab.models.inference.calibration import Calibration
from scenelab.models.inference.regions import find_regions, numbered

SCORE_WINDOW = 5  # pixels. A wider one hides small objects, and without one a single pixel raises an alarm

Verdict = Literal["flagged", "clear"]


class Goal(BaseModel, frozen=True):
    """The user's limit on one kind of error."""

    error: Literal["misses", "false alarms"]
    rate: float

    @property
    def other_error(self) -> str:
        return "false alarms" if self.error == "misses" else "misses"

    def __str__(self) -> str:
        return f"at most {100 * self.rate:g}% {self.error}"


class OperatingPoint(BaseModel):
    """The score from which a photo is flagged, and what it was chosen for."""

    background: int
    """The index of that class."""
    threshold: float
    goal: Goal
    dataset: str
    """As NAME@VERSION."""
    split: str
    groups: int
    """The independent examples on which the goal's promise rests."""

    def verdict(self, score: float) -> Verdict:
        return "flagged" if score >= self.threshold else "clear"


class FoundObject(BaseModel):
    """A connected region of one class."""

    name: str
    score: float
    pixels: int
    box: tuple[int, int, int, int]
    """Left, top, right and bottom."""


class Inspection(BaseModel):
    verdict: Verdict
    score: float
    x: int
    y: int
    """The pixel that has this score. Under a low threshold, a photo can be flagged without an object."""
    objects: list[FoundObject] | None = None
    """All regions of the labels but background, the highest score first. None for a very large TIFF."""

    @classmethod
    def of_peak(
        cls, labels: LabelMap, scores: np.ndarray, point: OperatingPoint, top: int = 0, left: int = 0
    ) -> "Inspection":
        """Judges a photo, or its tile at this corner, by the `pixel_scores` of all but its void."""
        scores = np.where(labels == VOID, 0, scores)
        y, x = np.unravel_index(scores.argmax(), scores.shape)
        score = float(scores[y, x])
        return cls(verdict=point.verdict(score), score=score, x=left + int(x), y=top + int(y))

    @classmethod
    def of(
        cls, labels: LabelMap, scores: np.ndarray, point: OperatingPoint, classes: list[str]
    ) -> "Inspection":
        """Judges a photo, and lists its objects."""
        foreground = np.where(labels == point.background, VOID, labels)
        regions = find_regions([foreground])
        objects = [
            FoundObject(
                name=classes[regions.classes[number]],
                score=score,
                pixels=regions.pixels[number],
                box=regions.boxes[number].tolist(),
            )
            for number, score in enumerate(region_scores(numbered(foreground)[0], scores).tolist())
        ]
        inspection = cls.of_peak(labels, scores, point)
        inspection.objects = sorted(objects, key=lambda found: -found.score)
        return inspection


def pixel_scores(probability: np.ndarray, background: int, calibration: Calibration | None) -> np.ndarray:
    """Returns the calibrated probability that the window around each pixel is not background.

    `probability` is the softmax's for the background. The calibration comes last and keeps the order of the
    scores, so the images that it was fitted on are still fair for choosing a threshold.
    """
    averaged = scipy.ndimage.uniform_filter(probability, SCORE_WINDOW, mode="nearest").clip(0, 1)
    if calibration is None:
        return 1 - averaged
    # Subtracting from 1 would round the faintest objects' scores to 0, and their threshold with them.
    return scipy.special.expit(-calibration.log_odds(averaged, np.array(background)))


def score_text(score: float) -> str:
    """Gives three digits, and two of what a score near 1 lacks."""
    digits = 1 - math.floor(math.log10(1 - score)) if 0.99 < score < 1 else 3
    return f"{score:.{digits}g}"


def region_scores(numbers: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """Returns the highest score in each region. They are numbered from 1."""
    inside = numbers > 0
    highest = np.zeros(numbers.max(), scores.dtype)
    np.maximum.at(highest, numbers[inside] - 1, scores[inside])
    return highest.astype(float)
