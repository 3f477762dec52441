"""The scorer of validation, of `evaluate` and of the gate, and the stored form of what it counts."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np
from pydantic import BaseModel, Field

from scenelab.models.images.labels import LabelMap
from scenelab.models.inference.calibration import BINS, confidence_counts
from scenelab.models.saved.documents import Document
from scenelab.pipeline.scores.metrics import (
    RELIABILITY_BINS,
    ClassScore,
    Scores,
    confusion_matrix,
    reliability,
)
from scenelab.pipeline.scores.significance import Counts

if TYPE_CHECKING:  # reading stored scores loads no PyTorch
    from scenelab.models.inference.predictor import Labelling


@dataclass(frozen=True)
class PixelCounts:
    """How labels compare with the truth. The counts of several images, or workers, add up.

    All but the confusion are zero for labels without a confidence.
    """

    confusion: np.ndarray
    calibration: np.ndarray
    """The `confidence_counts`, to which a calibration is fitted."""
    reliability: np.ndarray
    """Of the calibrated confidence, and of the softmax."""

    @classmethod
    def zeros(cls, classes: int) -> "PixelCounts":
        confusion = np.zeros((classes, classes), np.int64)
        return cls(confusion, np.zeros((3, classes, BINS)), np.zeros((2, 3, RELIABILITY_BINS)))

    @classmethod
    def of(cls, truth: LabelMap, labelling: "Labelling", classes: int) -> "PixelCounts":
        """Counts the pixels of one image."""
        confusion = confusion_matrix(truth, labelling.labels, classes)
        if labelling.confidence is None or labelling.probability is None:
            return replace(cls.zeros(classes), confusion=confusion)
        sampled = labelling.sampled(labelling.labels), labelling.sampled(truth)
        curves = [reliability(values, *sampled) for values in (labelling.confidence, labelling.probability)]
        return cls(confusion, confidence_counts(labelling.probability, *sampled, classes), np.array(curves))

    def __add__(self, other: "PixelCounts") -> "PixelCounts":
        return PixelCounts(
            self.confusion + other.confusion,
            self.calibration + other.calibration,
            self.reliability + other.reliability,
        )

    def reduced(self, all_reduce: Callable[[np.ndarray], np.ndarray]) -> "PixelCounts":
        """Returns the counts of all workers."""
        return PixelCounts(*map(all_reduce, (self.confusion, self.calibration, self.reliability)))

    def scores(self, classes: Sequence[str], at_borders: np.ndarray | None = None) -> Scores:
        return Scores.from_confusion(self.confusion, classes, at_borders)


@dataclass(frozen=True)
class ImageScore:
    index: int
    id: str
    pixels: int
    accuracy: float | None
    mean_iou: float | None
    classes: tuple[ClassScore, ...] = ()
    """Those that its truth shows, and in data with a background also those that were predicted."""
    predicted: tuple[int, ...] = ()
    """The pixels that were given each of these classes."""


class ImageConfusion(BaseModel):
    """A sparse confusion matrix."""

    cells: list[int]
    """The places in the flat matrix that are not zero."""
    counts: list[int]

    @classmethod
    def of(cls, confusion: np.ndarray) -> "ImageConfusion":
        cells = np.flatnonzero(confusion)
        return cls(cells=cells.tolist(), counts=confusion.flat[cells].tolist())

    def add_to(self, confusion: np.ndarray) -> None:
        confusion.flat[self.cells] += np.array(self.counts, np.int64)


class ImageConfusions(Document):
    """Each image's confusion matrix, from which a comparison of models draws its intervals."""

    KIND = "evaluation"
    format_version: int = 2
    """Version 1 holds every image of its split."""
    weights: str
    """A digest of the model's weights."""
    classes: list[str]
    seconds_per_image: float
    """The median."""
    images: list[ImageConfusion]
    at_borders: list[ImageConfusion] = Field(default_factory=list)
    """The same for the pixels near a border. Optional."""
    indices: list[int] | None = None
    """The place of each image in the split. None in version 1."""
    tracked: bool = False
    """Whether MLflow has this evaluation."""

    def restricted_to(self, indices: Sequence[int]) -> "ImageConfusions | None":
        """Returns the evaluation on these images of the split alone, or None if it lacks one of them."""
        rows = {index: row for row, index in enumerate(self.indices or range(len(self.images)))}
        if not rows.keys() >= set(indices):
            return None
        changes = {
            "images": [self.images[rows[index]] for index in indices],
            "at_borders": [self.at_borders[rows[index]] for index in indices] if self.at_borders else [],
            "indices": list(indices),
            "tracked": self.tracked and len(indices) == len(rows),
        }
        return self.model_copy(update=changes)

    def counts(self) -> Counts:
        return Counts.from_confusions(map(self._dense, self.images))

    def border_counts(self) -> Counts | None:
        """Returns the counts near borders, or None if no image has a border."""
        has_any = any(image.cells for image in self.at_borders)
        return Counts.from_confusions(map(self._dense, self.at_borders)) if has_any else None

    def total(self) -> np.ndarray:
        return sum(map(self._dense, self.images[1:]), self._dense(self.images[0]))

    def _dense(self, image: ImageConfusion) -> np.ndarray:
        confusion = np.zeros((len(self.classes),) * 2, np.int64)
        confusion.flat[image.cells] = image.counts
        return confusion
