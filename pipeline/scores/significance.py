"""Whether a difference between two models is more than the luck of the images and seeds. Needs no Ray."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, fields
from typing import Literal, get_args

import numpy as np
from pydantic import BaseModel

Metric = Literal["global_accuracy", "class_accuracy", "mean_iou"]
METRICS: tuple[Metric, ...] = get_args(Metric)
RESAMPLES = 2000


@dataclass(frozen=True)
class Counts:
    """Pixels by image and class, each [images, classes]. They are all that the three metrics need."""

    right: np.ndarray
    truth: np.ndarray
    predicted: np.ndarray

    @classmethod
    def from_confusions(cls, confusions: Iterable[np.ndarray]) -> "Counts":
        """Columns past the last row are predictions of classes that the truth does not have."""
        margins = [(c.diagonal().copy(), c.sum(axis=1), c.sum(axis=0)[: len(c)]) for c in confusions]
        return cls(*(np.array(part, np.float64) for part in zip(*margins, strict=True)))

    @classmethod
    def joined(cls, parts: Sequence["Counts"]) -> "Counts":
        return cls(*(np.concatenate([getattr(part, f.name) for part in parts]) for f in fields(cls)))

    def by_class(self, metric: Metric, repeats: np.ndarray | None = None) -> np.ndarray:
        """IoU for `mean_iou`, and else accuracy. NaN for an absent class. `repeats` is [..., images]."""
        repeats = np.ones(len(self.truth)) if repeats is None else repeats
        right, truth, predicted = (repeats @ part for part in (self.right, self.truth, self.predicted))
        whole = truth + predicted - right if metric == "mean_iou" else truth
        return np.where(truth > 0, right / whole.clip(min=1), np.nan)

    def score(self, metric: Metric, repeats: np.ndarray | None = None) -> np.ndarray:
        """As `Scores` gives it, when each image counts as often as `repeats` says."""
        repeats = np.ones(len(self.truth)) if repeats is None else repeats
        if metric == "global_accuracy":
            return repeats @ self.right.sum(axis=1) / (repeats @ self.truth.sum(axis=1))
        return np.nanmean(self.by_class(metric, repeats), axis=-1)


class Difference(BaseModel):
    mean: float
    low: float
    high: float


def paired_difference(
    ours: Sequence[Counts], theirs: Sequence[Counts], metric: Metric, confidence: float = 0.95
) -> Difference:
    """`ours` − `theirs`, each a model's counts for each of its seeds.

    The interval joins two, in quadrature. One is a percentile bootstrap that scores both sides on the same
    resampled images. The other is Welch's over the seeds: a bootstrap over so few would be far too narrow.
    """
    labelled, tail = ours[0].truth.any(axis=1), (1 - confidence) / 2
    draws = np.random.default_rng(0).multinomial(labelled.sum(), labelled / labelled.sum(), RESAMPLES)
    resampled = [
        np.mean([c.score(metric, draws.astype(float)) for c in side], axis=0) for side in (ours, theirs)
    ]
    scores = [np.array([counts.score(metric) for counts in side]) for side in (ours, theirs)]
    mean, seeds = scores[0].mean() - scores[1].mean(), _welch_half_width(scores, 1 - tail)
    below, above = np.hypot(np.quantile(resampled[0] - resampled[1], [tail, 1 - tail]) - mean, seeds)
    return Difference(mean=float(mean), low=float(mean - below), high=float(mean + above))


def _welch_half_width(samples: list[np.ndarray], quantile: float) -> float:
    parts = [(sample.var(ddof=1) / len(sample), len(sample) - 1) for sample in samples if len(sample) > 1]
    if not (variance := sum(part for part, _ in parts)):
        return 0.0
    from scipy.special import stdtrit  # a fifth of a second, and one seed does without

    freedom = variance**2 / sum(part**2 / degrees for part, degrees in parts)
    return float(stdtrit(freedom, quantile) * np.sqrt(variance))
