"""One image's comparison with its truth, and the tally of many. Needs no Ray."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
from pydantic import BaseModel, Field

from scenelab.models.images.labels import LabelMap
from scenelab.models.saved.documents import Document
from scenelab.pipeline.data.pictures import shrunk
from scenelab.pipeline.scores.metrics import ClassScore, Scores, confusion_matrix, near_borders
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
    classes: tuple[ClassScore, ...] = ()
    """Those that its truth shows."""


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
    at_borders: tuple[np.ndarray, np.ndarray] | None = None
    """`cells` and `counts` of the pixels near a border."""
    errors: bytes | None = None
    """Its error map, as a PNG."""


class ImageConfusion(BaseModel):
    cells: list[int]
    counts: list[int]

    @classmethod
    def of(cls, cells: np.ndarray, counts: np.ndarray) -> "ImageConfusion":
        return cls(cells=cells.tolist(), counts=counts.tolist())


class ImageConfusions(Document):
    """Each image's confusion matrix, from which a comparison of models draws its intervals."""

    KIND = "evaluation"
    format_version: int = 2
    """Version 1 holds every image of its split."""
    weights: str
    """A digest of the model's."""
    classes: list[str]
    seconds_per_image: float
    """The median."""
    images: list[ImageConfusion]
    at_borders: list[ImageConfusion] = Field(default_factory=list)
    """The same for the pixels near a border. Earlier releases stored none."""
    indices: list[int] | None = None
    """The place of each image in the split. None in version 1."""
    tracked: bool = False
    """Whether MLflow has this evaluation."""

    def restricted_to(self, indices: Sequence[int]) -> "ImageConfusions | None":
        """The evaluation on these images of the split alone. None if it lacks one of them."""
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
        """None without a border in any image."""
        has_any = any(image.cells for image in self.at_borders)
        return Counts.from_confusions(map(self._dense, self.at_borders)) if has_any else None

    def total(self) -> np.ndarray:
        return sum(map(self._dense, self.images[1:]), self._dense(self.images[0]))

    def _dense(self, image: ImageConfusion) -> np.ndarray:
        confusion = np.zeros((len(self.classes),) * 2, np.int64)
        confusion.flat[image.cells] = image.counts
        return confusion


def compare(index: int, id: str, truth: LabelMap, prediction: LabelMap, classes: list[str]) -> Comparison:
    confusion = confusion_matrix(truth, prediction, len(classes))
    near = near_borders(truth)
    at_borders = confusion_matrix(truth[near], prediction[near], len(classes))
    scores = Scores.from_confusion(confusion, classes, at_borders)
    shown = tuple(entry for entry in scores.classes if entry.pixels)
    score = ImageScore(index, id, int(confusion.sum()), scores.global_accuracy, scores.mean_iou, shown)
    return Comparison(score, *_sparse(confusion), shrunk(prediction), at_borders=_sparse(at_borders))


def _sparse(confusion: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return (cells := np.flatnonzero(confusion)), confusion.flat[cells]


@dataclass
class Tally:
    """Takes comparisons in any order. It keeps previews of only the best and the worst."""

    confusion: np.ndarray
    images: list[ImageScore] = field(default_factory=list)
    reliability: np.ndarray = field(default_factory=lambda: np.zeros((2, 3, BINS)))
    _extremes: list[Comparison] = field(default_factory=list)
    _confusions: dict[int, ImageConfusion] = field(default_factory=dict)
    _border_confusions: dict[int, ImageConfusion] = field(default_factory=dict)
    _seconds: list[float] = field(default_factory=list)
    at_borders: np.ndarray | None = None
    error_maps: dict[int, bytes] = field(default_factory=dict)

    @classmethod
    def empty(cls, classes: int) -> "Tally":
        return cls(empty := np.zeros((classes, classes), np.int64), at_borders=empty.copy())

    def add(self, comparison: Comparison) -> None:
        self.confusion.flat[comparison.cells] += comparison.counts
        self.images.append(comparison.score)
        self._confusions[comparison.score.index] = ImageConfusion.of(comparison.cells, comparison.counts)
        if comparison.at_borders and self.at_borders is not None:
            self.at_borders.flat[comparison.at_borders[0]] += comparison.at_borders[1]
            self._border_confusions[comparison.score.index] = ImageConfusion.of(*comparison.at_borders)
        if comparison.errors:
            self.error_maps[comparison.score.index] = comparison.errors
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
            at_borders=[self._border_confusions[index] for index in sorted(self._border_confusions)],
            indices=sorted(self._confusions),
        )

    def worst(self) -> list[Comparison]:
        return self._extremes[: len(self._extremes) // 2]

    def best(self) -> list[Comparison]:
        return self._extremes[len(self._extremes) // 2 :][::-1]
