"""Attention to rare classes (section 3.5 of the paper).

Frequencies are exact fractions: a class at exactly η or η/10 must not change weight by rounding.
"""

import math
import statistics
from collections.abc import Sequence
from fractions import Fraction
from itertools import count

from pydantic import BaseModel

from scenelab.models.nn.config import Weighting

FREQUENT_SHARE = Fraction(85, 100)


class ClassStatistic(BaseModel):
    name: str
    pixels: int
    frequency: float
    weight: float
    rare: bool


class ClassStatistics(BaseModel):
    eta: float
    k: float
    classes: list[ClassStatistic]

    @classmethod
    def from_counts(
        cls, names: Sequence[str], pixels: Sequence[int], eta: float | None = None, k: float = 2.0
    ) -> "ClassStatistics":
        eta = frequency_threshold(pixels) if eta is None else eta
        rows = zip(names, pixels, _frequencies(pixels), rare_class_weights(pixels, eta, k), strict=True)
        classes = [
            ClassStatistic(name=name, pixels=n, frequency=float(f), weight=w, rare=f < Fraction(str(eta)))
            for name, n, f, w in rows
        ]
        return cls(eta=eta, k=k, classes=classes)


def frequency_threshold(pixels: Sequence[int]) -> float:
    """η by the 85%–15% rule, from each class's pixel count.

    The frequent classes are the prefix, by falling frequency, whose sum is nearest 85%. Taking the
    first prefix to reach 85% would contradict the paper's η on both CamVid and SIFT Flow.
    """
    frequencies = _frequencies(pixels)
    levels = sorted({f for f in frequencies if f}, reverse=True)  # tied classes stay together
    last = min(levels, key=lambda level: abs(sum(f for f in frequencies if f >= level) - FREQUENT_SHARE))
    following = max((f for f in levels if f < last), default=Fraction(0))
    return float(_roundest(above=following, at_most=last))


def rare_class_weights(pixels: Sequence[int], eta: float, k: float = 2.0) -> list[float]:
    """Eq. 8: w = k ^ ⌈log10(η / f)⌉. A class without pixels weighs as the rarest one that has some."""
    frequencies = _frequencies(pixels)
    rarest = min(f for f in frequencies if f)
    return [float(k) ** _ceil_log10(Fraction(str(eta)) / (f or rarest)) for f in frequencies]


def loss_weights(counted: ClassStatistics, weighting: Weighting) -> list[float]:
    """Eq. 8's weights, or those that it is compared with.

    With `inverse` the mean pixel weighs 1, and with `median` the median class does.
    """
    if weighting in ("rare", "none"):
        return [entry.weight if weighting == "rare" else 1.0 for entry in counted.classes]
    present = [entry.frequency for entry in counted.classes if entry.pixels]
    unit = 1 / len(present) if weighting == "inverse" else statistics.median(present)
    return [unit / (entry.frequency or min(present)) for entry in counted.classes]


def _frequencies(pixels: Sequence[int]) -> list[Fraction]:
    total = sum(int(n) for n in pixels)
    if total == 0:
        raise ValueError("class frequencies need at least one labelled pixel")
    return [Fraction(int(n), total) for n in pixels]


def _ceil_log10(value: Fraction) -> int:
    nearest = round(math.log10(value))
    return nearest if value <= Fraction(10) ** nearest else nearest + 1


def _roundest(above: Fraction, at_most: Fraction) -> Fraction:
    """The largest 1, 2 or 5 times a power of ten in the interval, else the one with the fewest digits."""
    power = Fraction(10) ** -_ceil_log10(1 / at_most)
    roundest = max(digit * power for digit in (1, 2, 5) if digit * power <= at_most)
    if roundest > above:
        return roundest
    steps = (power / 10**digits for digits in count())
    return next(value for step in steps if (value := at_most // step * step) > above)
