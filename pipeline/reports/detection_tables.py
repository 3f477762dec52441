"""Precision and recall, as tables."""

from scenelab.pipeline.reports.tables import Cell, Table, WithInterval, shown
from scenelab.pipeline.scores.detection import LEVELS, Detection
from scenelab.pipeline.scores.significance import Rate

MEASURES = [(level, measure) for level in reversed(LEVELS) for measure in ("recall", "precision")]


def detection_table(detection: Detection) -> Table:
    """Returns the table for people, with a row for anything and for each class."""
    rows: list[list[Cell]] = [
        [entry.name, *(_with_interval(getattr(getattr(entry, level), name)) for level, name in MEASURES)]
        for entry in (detection.anything, *detection.classes)
    ]
    return Table(["class", *(f"{level[:-1]} {name}" for level, name in MEASURES)], [rows[:1], rows[1:]])


def detection_counts(detection: Detection) -> Table:
    """Returns the same figures with their counts, one to a row."""
    rows: list[list[Cell]] = [
        [entry.name, level, name, *getattr(getattr(entry, level), name).model_dump().values()]
        for entry in (detection.anything, *detection.classes)
        for level, name in MEASURES
    ]
    return Table(["class", "level", "measure", *Rate.model_fields], [rows])


def verdict_lines(detection: Detection) -> list[str]:
    """Returns the main rates in words."""
    rates = [
        ("Missed:", detection.missed, "images with an object"),
        ("False alarms:", detection.false_alarms, "images without an object"),
        ("Found:", detection.anything.objects.recall, "true objects"),
        ("Right:", detection.anything.objects.precision, "predicted objects"),
    ]
    return [
        f"{title:14}{rate.count:,} of {rate.total:,} {things}, {_with_interval(rate)}"
        for title, rate, things in rates
        if rate.total
    ]


def _with_interval(rate: Rate) -> Cell:
    if rate.value is None:
        return None
    return WithInterval(f"{shown(rate.value)} ({100 * rate.low:.0f} to {100 * rate.high:.0f})")
