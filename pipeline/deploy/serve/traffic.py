"""Counts of a server's answers, which add up over its replicas, and their form for Prometheus."""

import math
from bisect import bisect_left
from collections import Counter
from dataclasses import dataclass, field
from itertools import accumulate

from prometheus_client import generate_latest
from prometheus_client.core import CounterMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.utils import floatToGoString

BOUNDS = (0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, math.inf)  # in seconds


@dataclass
class Traffic:
    answers: Counter[tuple[str, int]] = field(default_factory=Counter)
    """By the model's version and the HTTP status."""
    durations: Counter[int] = field(default_factory=Counter)
    """Of those that succeeded, by the place in `BOUNDS`."""
    seconds: float = 0

    def count(self, version: str, status: int, seconds: float) -> None:
        self.answers[version, status] += 1
        if status == 200:
            self.durations[bisect_left(BOUNDS, seconds)] += 1
            self.seconds += seconds

    def __add__(self, other: "Traffic") -> "Traffic":
        return Traffic(
            self.answers + other.answers, self.durations + other.durations, self.seconds + other.seconds
        )

    def collect(self) -> list[Metric]:
        answers = CounterMetricFamily("scenelab_requests", "Answered uploads.", labels=["version", "status"])
        for (version, status), count in sorted(self.answers.items()):
            answers.add_metric([version, str(status)], count)
        within = accumulate(self.durations[place] for place in range(len(BOUNDS)))
        buckets = list(zip(map(floatToGoString, BOUNDS), within, strict=True))
        about = "The time to label an upload, with its wait in the queue."
        return [answers, HistogramMetricFamily("scenelab_request_seconds", about, buckets, self.seconds)]

    def text(self) -> bytes:
        return generate_latest(self)
