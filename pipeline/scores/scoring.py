"""One image's comparison with its truth, and the tally of many. Needs no Ray."""

from dataclasses import dataclass, field

import numpy as np
from pydantic import BaseModel

from scenelab.models.labels import LabelMap
from scenelab.models.stored import Document
from scenelab.pipeline.data.pictures import shrunk
from scenelab.pipeline.scores.metrics import Scores, confusion_matrix
from scenelab.pipeline.scores.reliability import BINS
from scenelab.pipeline.scores.significance import Counts

EXAMPLES = 4


@dataclass(frozen=True)
class ImageScore:
    index: int
    id: str
    pixels: int
    accuracy: float | None
    mean_iou: float | None


@dataclass(frozen=True)
class Comparison:
    score: ImageScore
    cells: np.ndarray
    """The places in the flat confusion matrix that are not zero."""
    counts: np.ndarray
    preview: LabelMap
    """The prediction, shrunk for the report."""
    seconds: float = 0
    """That the model took, or 0 if it was not timed."""
    reliability: np.ndarray | None = None
    """Of the model's confidence, and of its softmax."""


class ImageConfusion(BaseModel):
    cells: list[int]
    counts: list[int]


class ImageConfusions(Document):
    """Each image's confusion matrix, from which a comparison of models draws its intervals."""

    KIND = "evaluation"
    weights: str
    """A digest of the model's."""
    classes: list[str]
    seconds_per_image: float
    """The median."""
    images: list[ImageConfusion]
    tracked: bool = False
    """Whether MLflow has this evaluation."""

    def counts(self) -> Counts:
        return Counts.from_confusions(map(self._dense, self.images))

    def total(self) -> np.ndarray:
        return sum(map(self._dense, self.images[1:]), self._dense(self.images[0]))

    def _dense(self, image: ImageConfusion) -> np.ndarray:
        confusion = np.zeros((len(self.classes),) * 2, np.int64)
        confusion.flat[image.cells] = image.counts
        return confusion


def compare(index: int, id: str, truth: LabelMap, prediction: LabelMap, classes: list[str]) -> Comparison:
    confusion = confusion_matrix(truth, prediction, len(classes))
    scores, cells = Scores.from_confusion(confusion, classes), np.flatnonzero(confusion)
    score = ImageScore(index, id, int(confusion.sum()), scores.global_accuracy, scores.mean_iou)
    return Comparison(score, cells, confusion.flat[cells], shrunk(prediction))


@dataclass
class Tally:
    """Takes comparisons in any order. It keeps previews of only the best and the worst."""

    confusion: np.ndarray
    images: list[ImageScore] = field(default_factory=list)
    reliability: np.ndarray = field(default_factory=lambda: np.zeros((2, 3, BINS)))
    _extremes: list[Comparison] = field(default_factory=list)
    _confusions: dict[int, ImageConfusion] = field(default_factory=dict)
    _seconds: list[float] = field(default_factory=list)

    @classmethod
    def empty(cls, classes: int) -> "Tally":
        return cls(np.zeros((classes, classes), np.int64))

    def add(self, comparison: Comparison) -> None:
        self.confusion.flat[comparison.cells] += comparison.counts
        self.images.append(comparison.score)
        self._confusions[comparison.score.index] = ImageConfusion(
            cells=comparison.cells.tolist(), counts=comparison.counts.tolist()
        )
        if comparison.reliability is not None:
            self.reliability += comparison.reliability
        if comparison.seconds:
            self._seconds.append(comparison.seconds)
        if comparison.score.pixels:
            self._extremes.append(comparison)
            self._extremes.sort(key=lambda entry: (entry.score.accuracy, entry.score.index))
            del self._extremes[EXAMPLES:-EXAMPLES]

    def by_image(self, weights: str, classes: list[str]) -> ImageConfusions:
        return ImageConfusions(
            weights=weights,
            classes=classes,
            seconds_per_image=float(np.median(self._seconds or [0])),
            images=[self._confusions[index] for index in sorted(self._confusions)],
        )

    def worst(self) -> list[Comparison]:
        return self._extremes[: len(self._extremes) // 2]

    def best(self) -> list[Comparison]:
        return self._extremes[len(self._extremes) // 2 :][::-1]
