"""An image's worst miss and its worst false alarm, and their pictures in the report."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import scipy
from PIL import Image

from scenelab.models.images.labels import VOID, LabelMap, resized_labels
from scenelab.models.inference.tiling import Window
from scenelab.models.inference.verdicts import region_scores
from scenelab.pipeline.data.datasets import LabelledImage
from scenelab.pipeline.scores.detection import Criterion, Findings, Objects, void_as_background

SIDE = 240  # of a picture
LEAST_SEEN, CONTEXT = 60, 1.5  # a picture shows this many pixels across, or this multiple of its object
TRUE_COLOUR, PREDICTED_COLOUR = (0, 190, 255), (255, 140, 0)


@dataclass(frozen=True)
class Mistake:
    kind: Literal["miss", "false alarm"]
    is_decisive: bool
    """Whether the image's verdict is wrong too."""
    label: int | None
    """The object's class. None where an image is flagged without an object."""
    pixels: int
    score: float
    window: Window
    predicted: np.ndarray
    """Where the window's labels are not background, or else where it is flagged. At the picture's size."""

    @property
    def severity(self) -> tuple[bool, float]:
        return self.is_decisive, self.pixels if self.kind == "miss" else self.score

    def pictures(self, sample: LabelledImage, background: int) -> tuple[Image.Image, Image.Image]:
        """Returns the enlarged photo, and the same with the true and the predicted outlines."""
        rows, columns = self.window
        box = columns.start, rows.start, columns.stop, rows.stop
        plain = sample.image.convert("RGB").resize(self.predicted.shape[::-1], Image.Resampling.BICUBIC, box)
        truth = _enlarged(sample.labels[self.window])
        outlined = np.array(plain)
        outlined[_outline((truth != background) & (truth != VOID))] = TRUE_COLOUR
        outlined[_outline(self.predicted)] = PREDICTED_COLOUR
        return plain, Image.fromarray(outlined)


def worst_mistakes(
    truth: LabelMap, labels: LabelMap, scores: np.ndarray, criterion: Criterion, findings: Findings
) -> list[Mistake]:
    """Returns the largest true object that is not found, and the false one with the highest score."""
    scores = np.where(truth == VOID, 0, scores)
    truth, labels = void_as_background(truth, labels, criterion.background)
    predicted = labels != criterion.background
    objects = Objects.of(truth != criterion.background, predicted, scores, criterion.threshold)
    is_decisive = findings.has_object != findings.is_flagged

    def mistake(kind: Literal["miss", "false alarm"], region: np.ndarray, of: LabelMap | None) -> Mistake:
        window = _window_around(region)
        label, pixels = (
            (None, 0) if of is None else (int(np.bincount(of[region]).argmax()), int(region.sum()))
        )
        score = float(scores[region].max())
        return Mistake(kind, is_decisive, label, pixels, score, window, _enlarged(predicted[window]))

    mistakes = []
    if not objects.is_found.all():
        sizes = np.where(objects.is_found, 0, np.bincount(objects.true.ravel())[1:])
        mistakes.append(mistake("miss", objects.true == 1 + sizes.argmax(), truth))
    if not objects.is_right.all():
        highest = np.where(objects.is_right, -1, region_scores(objects.flagged, scores))
        mistakes.append(mistake("false alarm", objects.flagged == 1 + highest.argmax(), labels))
    elif is_decisive and findings.is_flagged:
        predicted = scores >= (criterion.threshold or 0)
        peak = np.zeros_like(predicted)
        peak.flat[scores.argmax()] = True
        mistakes.append(mistake("false alarm", peak, None))
    return mistakes


def _window_around(region: np.ndarray) -> Window:
    """Returns a square around the region, as far as the image allows."""
    (box,) = scipy.ndimage.find_objects(region.astype(np.int8))
    wanted = max(LEAST_SEEN, int(CONTEXT * max(span.stop - span.start for span in box)))
    sides = np.minimum(wanted, region.shape)
    centre = np.array([(span.start + span.stop) // 2 for span in box])
    top, left = (centre - sides // 2).clip(0, region.shape - sides).tolist()
    return slice(top, top + int(sides[0])), slice(left, left + int(sides[1]))


def _enlarged(values: np.ndarray) -> np.ndarray:
    height, width = (max(1, side * SIDE // max(values.shape)) for side in values.shape)
    return resized_labels(values, (height, width))


def _outline(mask: np.ndarray) -> np.ndarray:
    """Returns a line just outside the mask, which so leaves the object itself visible."""
    return scipy.ndimage.binary_dilation(mask, iterations=2) & ~mask
