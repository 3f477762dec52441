"""What an evaluation keeps of each image, and of all of them together."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from scenelab.models.images.labels import LabelMap
from scenelab.models.inference.predictor import Labelling
from scenelab.pipeline.data.pictures import shrunk
from scenelab.pipeline.evaluate.mistakes import Mistake, worst_mistakes
from scenelab.pipeline.scores.detection import Criterion, Findings
from scenelab.pipeline.scores.metrics import RELIABILITY_BINS, confusion_matrix, mean_of_defined, near_borders
from scenelab.pipeline.scores.scoring import ImageConfusion, ImageConfusions, ImageScore, PixelCounts

EXAMPLES = 4  # of the best images, and of the worst
MISTAKES = 6  # of each kind


@dataclass(frozen=True)
class ScoredImage:
    """It is sent from a worker, so its confusion matrices are sparse."""

    score: ImageScore
    confusion: ImageConfusion
    at_borders: ImageConfusion
    reliability: np.ndarray
    preview: LabelMap
    """The prediction, shrunk for the report."""
    seconds: float | None = None
    """That the model took, if it was timed."""
    error_map: bytes | None = None
    """A PNG."""
    findings: Findings | None = None
    """In data with a background."""
    mistakes: Sequence[Mistake] = ()

    @classmethod
    def of(
        cls,
        index: int,
        id: str,
        truth: LabelMap,
        labelling: Labelling,
        classes: list[str],
        criterion: Criterion | None = None,
    ) -> "ScoredImage":
        """Scores one image. With a `criterion`, the labelling needs its `pixel_scores`."""
        counts = PixelCounts.of(truth, labelling, len(classes))
        near = near_borders(truth)
        at_borders = confusion_matrix(truth[near], labelling.labels[near], len(classes))
        scores = counts.scores(classes, at_borders)
        pixels = int(counts.confusion.sum())
        predicted = counts.confusion.sum(axis=0).tolist()
        findings, mistakes = None, []
        if criterion and pixels:
            assert labelling.pixel_scores is not None
            maps = truth, labelling.labels, labelling.pixel_scores
            findings = Findings.of(*maps, len(classes), criterion)
            mistakes = worst_mistakes(*maps, criterion, findings)
            for entry, count in zip(scores.classes, predicted, strict=True):
                if count and not entry.pixels:
                    entry.iou = entry.dice = 0.0
        listed = [place for place, entry in enumerate(scores.classes) if entry.iou is not None]
        return cls(
            score=ImageScore(
                index,
                id,
                pixels,
                scores.global_accuracy,
                mean_of_defined([entry.iou for entry in scores.classes]),
                tuple(scores.classes[place] for place in listed),
                tuple(predicted[place] for place in listed),
            ),
            confusion=ImageConfusion.of(counts.confusion),
            at_borders=ImageConfusion.of(at_borders),
            reliability=counts.reliability,
            preview=shrunk(labelling.labels),
            findings=findings,
            mistakes=mistakes,
        )


class Tally:
    """Takes scored images in any order. It keeps the previews of only the best and the worst."""

    def __init__(self, classes: int) -> None:
        self.confusion = np.zeros((classes, classes), np.int64)
        self.at_borders = np.zeros_like(self.confusion)
        self.reliability = np.zeros((2, 3, RELIABILITY_BINS))
        self.images: list[ImageScore] = []
        self.error_maps: dict[int, bytes] = {}
        self.findings: dict[int, Findings] = {}
        self.mistakes = defaultdict[str, list[tuple[int, Mistake]]](list)
        """The worst of each kind, each after its image's index."""
        self._confusions: dict[int, tuple[ImageConfusion, ImageConfusion]] = {}
        self._seconds: list[float] = []
        self._extremes: list[ScoredImage] = []

    def add(self, image: ScoredImage, with_reliability: bool = True) -> None:
        image.confusion.add_to(self.confusion)
        image.at_borders.add_to(self.at_borders)
        self.images.append(image.score)
        self._confusions[image.score.index] = image.confusion, image.at_borders
        if with_reliability:
            self.reliability += image.reliability
        if image.error_map:
            self.error_maps[image.score.index] = image.error_map
        if image.seconds:
            self._seconds.append(image.seconds)
        if image.findings:
            self.findings[image.score.index] = image.findings
        for mistake in image.mistakes:
            worst = self.mistakes[mistake.kind]
            worst.append((image.score.index, mistake))
            worst.sort(key=lambda entry: (entry[1].severity, entry[0]), reverse=True)
            del worst[MISTAKES:]
        if image.score.pixels:
            self._extremes.append(image)
            self._extremes.sort(key=lambda entry: (entry.score.accuracy, entry.score.index))
            del self._extremes[EXAMPLES:-EXAMPLES]

    def by_image(self, weights: str, classes: list[str]) -> ImageConfusions:
        """Returns the form that is stored."""
        indices = sorted(self._confusions)
        return ImageConfusions(
            weights=weights,
            classes=classes,
            seconds_per_image=float(np.median(self._seconds or [0])),
            images=[self._confusions[index][0] for index in indices],
            at_borders=[self._confusions[index][1] for index in indices],
            indices=indices,
        )

    def worst(self) -> list[ScoredImage]:
        return self._extremes[: len(self._extremes) // 2]

    def best(self) -> list[ScoredImage]:
        return self._extremes[len(self._extremes) // 2 :][::-1]
