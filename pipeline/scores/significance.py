"""How much of a rate, or of a difference between two models, is the luck of the images and seeds."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, fields
from typing import Literal, get_args

import numpy as np
from pydantic import BaseModel

Metric = Literal["global_accuracy", "class_accuracy", "mean_iou"]
METRICS: tuple[Metric, ...] = get_args(Metric)
RESAMPLES = 2000
FEWEST_GROUPS = 1.5  # in effect; with fewer, one group holds about four fifths of the images
STRETCHES = 5  # into which such a group is cut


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

    def of_classes(self, chosen: np.ndarray) -> "Counts":
        return Counts(self.right[:, chosen], self.truth[:, chosen], self.predicted[:, chosen])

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


class Rate(BaseModel):
    count: int
    total: int
    value: float | None = None
    """None if the total is 0."""
    low: float = 0
    high: float = 1
    """The ends of its 95% interval."""

    @classmethod
    def of(cls, counts: np.ndarray, totals: np.ndarray, groups: np.ndarray) -> "Rate":
        """Sums the images' counts and totals. The interval is Clopper and Pearson's, a group being one trial.

        A bootstrap would give no width to the rates that matter most, such as none of 20 missed.
        """
        from scipy.special import betaincinv

        count, total = int(counts.sum()), int(totals.sum())
        if not total:
            return cls(count=count, total=total)
        value = count / total
        trials = total**2 / (np.bincount(groups, totals) ** 2).sum()
        hits, others = value * trials, (1 - value) * trials
        low = betaincinv(hits, others + 1, 0.025) if hits else 0
        high = betaincinv(hits + 1, others, 0.975) if others else 1
        return cls(count=count, total=total, value=value, low=low, high=high)


class Difference(BaseModel):
    mean: float
    low: float
    high: float


def paired_difference(
    ours: Sequence[Counts],
    theirs: Sequence[Counts],
    metric: Metric,
    confidence: float = 0.95,
    groups: Sequence[int] | None = None,
) -> Difference:
    """Returns `ours` − `theirs`, each a model's counts for each of its seeds.

    The interval joins two, in quadrature. One is a percentile bootstrap that scores both sides on the same
    resampled images. The images of one of the `groups`, such as the frames of a video, succeed and fail
    together, so they are drawn together. The other is Welch's interval over the seeds.
    """
    tail = (1 - confidence) / 2
    scores = [np.array([counts.score(metric) for counts in side]) for side in (ours, theirs)]
    mean = scores[0].mean() - scores[1].mean()

    is_labelled = ours[0].truth.sum(axis=1) > 0

    def difference(repeats: np.ndarray) -> np.ndarray:
        resampled = [np.mean([c.score(metric, repeats) for c in side], axis=0) for side in (ours, theirs)]
        return resampled[0] - resampled[1]

    over_images = bootstrap(
        difference, range(len(is_labelled)) if groups is None else groups, confidence, is_labelled
    )
    arms = over_images.low - mean, over_images.high - mean
    below, above = np.hypot(arms, _welch_half_width(scores, 1 - tail))
    return Difference(mean=float(mean), low=float(mean - below), high=float(mean + above))


def bootstrap(
    difference: Callable[[np.ndarray], np.ndarray],
    groups: Sequence[int],
    confidence: float,
    is_labelled: np.ndarray | None = None,
) -> Difference:
    """Resamples the images' groups. `difference` takes [..., images]: how often each image counts."""
    tail = (1 - confidence) / 2
    is_labelled = np.ones(len(groups), bool) if is_labelled is None else is_labelled
    units = _sampling_units(np.array(groups), is_labelled)
    repeats = np.zeros((RESAMPLES, len(groups)))
    repeats[:, is_labelled] = _draws(units.max() + 1)[:, units]
    mean = float(difference(np.ones(len(groups))))
    arms = np.quantile(difference(repeats), [tail, 1 - tail]) - mean
    low, high = mean + arms * _small_sample_factor(effective_count(units), 1 - tail)
    return Difference(mean=mean, low=min(low, mean), high=max(high, mean))


def effective_count(groups: Sequence[int] | np.ndarray) -> float:
    """Returns the number of equal groups that would tell as much as these, given each image's group."""
    sizes = np.unique(groups, return_counts=True)[1]
    return float(sizes.sum() ** 2 / (sizes**2).sum())


def grouping_note(groups: Sequence[int]) -> str | None:
    """Says how these images' groups limit an interval, if they do."""
    count = len(set(groups))
    if count == len(groups):
        return None
    if effective_count(groups) < FEWEST_GROUPS:
        return (
            "All or most of the images are of one group or nearly the same, so the interval is over "
            f"{STRETCHES} stretches of that group, and says nothing of other groups."
        )
    return f"The images form {count:,} groups, and the interval is over those."


def _sampling_units(groups: np.ndarray, is_labelled: np.ndarray) -> np.ndarray:
    """Numbers the labelled images' groups from 0. One that stands nearly alone is cut into stretches."""
    units = np.unique(groups[is_labelled], return_inverse=True)[1]
    if effective_count(units) < FEWEST_GROUPS:
        members = np.flatnonzero(units == np.bincount(units).argmax())
        units[members] = len(units) + STRETCHES * np.arange(len(members)) // len(members)
    return np.unique(units, return_inverse=True)[1]


def _draws(units: int) -> np.ndarray:
    """Returns how often each unit is drawn, as [resamples, units]."""
    return np.random.default_rng(0).multinomial(units, np.full(units, 1 / units), RESAMPLES)


def _small_sample_factor(units: float, quantile: float) -> float:
    """A bootstrap over few units is too narrow. This widens it to Student's interval."""
    from scipy.special import ndtri, stdtrit

    units = max(units, 2)
    return float(np.sqrt(units / (units - 1)) * stdtrit(units - 1, quantile) / ndtri(quantile))


def _welch_half_width(samples: list[np.ndarray], quantile: float) -> float:
    from scipy.special import stdtrit

    parts = [(sample.var(ddof=1) / len(sample), len(sample) - 1) for sample in samples if len(sample) > 1]
    variance = sum(part for part, _ in parts)
    if not variance:
        return 0.0
    freedom = variance**2 / sum(part**2 / degrees for part, degrees in parts)
    return float(stdtrit(freedom, quantile) * np.sqrt(variance))
