"""The tables of a comparison, after the paper's Tables 1 to 4."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np

from scenelab.models.images.labels import Colour, LabelMap
from scenelab.models.losses.class_weights import ClassStatistics
from scenelab.models.saved.card import ModelCard
from scenelab.pipeline.data.datasets import LabelledImage
from scenelab.pipeline.data.paper_results import Benchmark
from scenelab.pipeline.evaluate.mask_folder import UNKNOWN_TRAINING
from scenelab.pipeline.reports.tables import Cell, Formatted, Table, WithInterval
from scenelab.pipeline.scores.coverage import Coverage, Screening
from scenelab.pipeline.scores.metrics import mean_of_defined
from scenelab.pipeline.scores.significance import (
    METRICS,
    Counts,
    Difference,
    Metric,
    grouping_note,
    paired_difference,
)

Column = Metric | Literal["boundary_iou"]
TITLES: dict[Column, str] = {
    "global_accuracy": "global",
    "class_accuracy": "class",
    "mean_iou": "mean IoU",
    "boundary_iou": "boundary IoU",
}
CLAIM_TITLES = {
    "global_accuracy": "global",
    "class_accuracy": "class",
    "frequent_accuracy": "frequent",
    "rare_accuracy": "rare",
    "mean_iou": "mean IoU",
}


@dataclass(frozen=True)
class Trial:
    """The evaluation of one model, or of a folder of masks, which has no card and no times."""

    label: Callable[[list[LabelledImage]], list[LabelMap]]
    counts: Counts
    at_borders: Counts | None
    card: ModelCard | None = None
    seconds_per_image: float | None = None
    training_seconds: float | None = None


@dataclass(frozen=True)
class Contestant:
    name: str
    trials: list[Trial]
    """One for each seed."""
    status: str = "finished"
    cause: str | None = None

    @property
    def label(self) -> str:
        if self.status == "finished":
            return self.name
        return f"{self.name} ({'a seed failed' if self.trials else self.status})"

    def mean(self, metric: Column) -> float | None:
        return mean_of_defined(self._scores(metric))

    def spread(self, metric: Column) -> float | None:
        return float(np.std(scores, ddof=1)) if len(scores := self._scores(metric)) > 1 else None

    def difference(self, other: "Contestant", metric: Column, groups: list[int]) -> Difference | None:
        (ours, formula), (theirs, _) = self._counts(metric), other._counts(metric)
        return paired_difference(ours, theirs, formula, groups=groups) if ours and theirs else None

    def _scores(self, metric: Column) -> list[float]:
        seeds, formula = self._counts(metric)
        return [float(counts.score(formula)) for counts in seeds]

    def _counts(self, metric: Column) -> tuple[list[Counts], Metric]:
        """Of every seed or of none, and the score of those that makes this column."""
        if metric != "boundary_iou":
            return [trial.counts for trial in self.trials], metric
        known = [trial.at_borders for trial in self.trials if trial.at_borders]
        return known if len(known) == len(self.trials) else [], "mean_iou"


@dataclass(frozen=True)
class Compared:
    title: str
    dataset: str
    screening: Screening
    contestants: list[Contestant]
    baseline: Contestant
    claims: dict[str, tuple[str, str]]
    benchmark: Benchmark | None
    groups: list[int]
    """Of the scored images. An interval draws the images of a group together."""
    statistics: ClassStatistics
    """Of the training. It has the classes in the order of the counts."""
    palette: list[Colour]

    @property
    def classes(self) -> list[str]:
        return [entry.name for entry in self.statistics.classes]

    @cached_property
    def coverage(self) -> Coverage:
        if not self.baseline.trials:
            return Coverage.of(self.screening, [], [])
        pixels = self.baseline.trials[0].counts.truth.sum(axis=0)
        coverage = Coverage.of(self.screening, self.classes, pixels.tolist())
        if not all(trial.card for contestant in self.contestants for trial in contestant.trials):
            coverage.notes.append(UNKNOWN_TRAINING)
        if self.differences and (note := grouping_note(self.groups)):
            coverage.notes.append(note)
        return coverage

    @cached_property
    def differences(self) -> dict[str, dict[Column, Difference]]:
        return {
            c.name: {m: found for m in TITLES if (found := c.difference(self.baseline, m, self.groups))}
            for c in self.contestants
            if c.trials and c is not self.baseline
        }

    @cached_property
    def claimed_differences(self) -> dict[str, dict[str, Difference]]:
        """A claim is left out until both of its variants have a model."""
        usable = {contestant.name: contestant for contestant in self.contestants if contestant.trials}
        return {
            sentence: self._claimed_difference(usable[ahead], usable[behind])
            for sentence, (ahead, behind) in self.claims.items()
            if ahead in usable and behind in usable
        }

    def _claimed_difference(self, ahead: Contestant, behind: Contestant) -> dict[str, Difference]:
        found = {str(metric): ahead.difference(behind, metric, self.groups) for metric in METRICS}
        is_rare = np.array([entry.rare for entry in self.statistics.classes])
        for key, classes in (("frequent_accuracy", ~is_rare), ("rare_accuracy", is_rare)):
            ours, theirs = ([t.counts.of_classes(classes) for t in c.trials] for c in (ahead, behind))
            if ours[0].truth.any():
                found[key] = paired_difference(ours, theirs, "class_accuracy", groups=self.groups)
        return {key: difference for key, difference in found.items() if difference}

    def reported(self, contestant: Contestant) -> tuple[float, float] | None:
        """The paper's figures, if these are on the same images."""
        card = contestant.trials[0].card if contestant.trials else None
        if not self.benchmark or not card or self.coverage.left_out:
            return None
        return self.benchmark.reported(card.recipe)

    def reported_by_class(self, contestant: Contestant) -> dict[str, float]:
        if self.benchmark and self.reported(contestant) and (card := contestant.trials[0].card):
            return self.benchmark.reported_by_class(card.recipe)
        return {}


def headline_tables(compared: Compared) -> dict[str, Table]:
    """Returns those of the scores, the differences and the claims that have rows, by their files' names."""
    tables = {"summary": summary_table, "differences": difference_table, "claims": claim_table}
    return {name: table for name, make in tables.items() if (table := make(compared)).rows}


def summary_table(compared: Compared) -> Table:
    """Tables 1 to 3, for reading."""
    with_paper = any(map(compared.reported, compared.contestants))
    rows: list[list[Cell]] = []
    for contestant in compared.contestants:
        rows.append([contestant.label, *(_percent(contestant.mean(m), contestant.spread(m)) for m in TITLES)])
        if with_paper:
            rows[-1] += map(_percent, compared.reported(contestant) or (None, None))
    first = "variant (flattered)" if compared.coverage.flattered else "variant"
    return Table(
        [first, *TITLES.values(), *(["paper: global", "paper: class"] if with_paper else [])], [rows]
    )


def difference_table(compared: Compared) -> Table:
    seeds = " and seeds" if all(len(c.trials) != 1 for c in compared.contestants) else " only"
    units = "groups" if grouping_note(compared.groups) else "images"
    heading = f"against {compared.baseline.name} (95%, over {units}{seeds})"
    return interval_table(heading, compared.differences, TITLES)


def claim_table(compared: Compared) -> Table:
    return interval_table("claim (95%)", compared.claimed_differences, CLAIM_TITLES)


def interval_table(
    heading: str, differences: Mapping[str, Mapping[Any, Difference]], titles: Mapping[Any, str]
) -> Table:
    """A row for each name, and a column for each metric that has a title."""
    rows: list[list[Cell]] = [
        [name, *(interval(by_metric.get(metric)) for metric in titles)]
        for name, by_metric in differences.items()
    ]
    return Table([heading, *titles.values()], [rows])


def figures_table(compared: Compared) -> Table:
    """Both tables above with one number in each cell, for a spreadsheet."""
    parts = ("", " spread", " difference", " difference low", " difference high")

    def columns(c: Contestant, metric: Column) -> dict[str, Cell]:
        d = compared.differences.get(c.name, {}).get(metric)
        cells = c.mean(metric), c.spread(metric), *((d.mean, d.low, d.high) if d else [None] * 3)
        return {TITLES[metric] + part: cell for part, cell in zip(parts, cells, strict=True)}

    rows: list[dict[str, Cell]] = []
    for c in compared.contestants:
        rows.append({"variant": c.name, "status": c.status, "seeds": len(c.trials)})
        for metric in METRICS:
            rows[-1] |= columns(c, metric)
        rows[-1]["paper: global"], rows[-1]["paper: class"] = compared.reported(c) or (None, None)
        rows[-1] |= {"training minutes": training_minutes(c), "ms per image": milliseconds(c)}
        rows[-1] |= columns(c, "boundary_iou")
        rows[-1] |= {"images": compared.coverage.images, "left out": compared.coverage.left_out}
        rows[-1]["flattered"] = "yes" if compared.coverage.flattered else "no"
    return Table(list(rows[0]), [[list(row.values()) for row in rows]])


def per_class_table(compared: Compared) -> Table:
    """Table 4: each class's accuracy. The frequent classes come first, each group by falling frequency."""
    truth, training = compared.baseline.trials[0].counts.truth.sum(axis=0), compared.statistics.classes
    order = sorted(np.flatnonzero(truth), key=lambda i: (training[i].rare, -truth[i]))
    groups = [[i for i in order if training[i].rare == rare] for rare in (False, True)]
    shares = truth / truth.sum()
    frequency: list[Cell] = ["frequency", *shares[order].tolist(), *(float(shares[g].sum()) for g in groups)]
    rows: list[list[Cell]] = []
    papers: list[list[Cell]] = []
    for contestant in (contestant for contestant in compared.contestants if contestant.trials):
        accuracy = np.mean([trial.counts.by_class("class_accuracy") for trial in contestant.trials], axis=0)
        means = [mean_of_defined(accuracy[group].tolist()) for group in groups]
        overall = [contestant.mean("global_accuracy"), contestant.mean("class_accuracy")]
        rows.append([contestant.label, *accuracy[order].tolist(), *means, *overall])
        if by_name := compared.reported_by_class(contestant):
            known = [by_name.get(entry.name.casefold()) for entry in training]
            means = [mean_of_defined([known[i] for i in group]) for group in groups]
            overall = list(compared.reported(contestant) or ())
            papers.append([f"paper: {contestant.name}", *(known[i] for i in order), *means, *overall])
    header = ["variant", *(training[i].name for i in order), "frequent", "rare", "global", "class"]
    return Table(header, [[[*frequency, None, None]], rows, *([papers] if papers else [])])


def without_signs(table: Table) -> Table:
    """Percentages without their %, as a wide table needs."""
    sections = [
        [[_percent(c) if isinstance(c, float) else c for c in row] for row in s] for s in table.sections
    ]
    return Table(table.header, sections)


def training_minutes(contestant: Contestant) -> float | None:
    seconds = mean_of_defined([trial.training_seconds for trial in contestant.trials])
    return None if seconds is None else seconds / 60


def milliseconds(contestant: Contestant) -> float | None:
    seconds = mean_of_defined([trial.seconds_per_image for trial in contestant.trials])
    return None if seconds is None else 1000 * seconds


def _percent(value: float | None, spread: float | None = None) -> Cell:
    if value is None:
        return None
    text = f"{100 * value:.1g}" if 0 < value < 0.0005 else f"{100 * value:.1f}"
    return Formatted(text if spread is None else f"{text} ± {100 * spread:.1f}")


def interval(difference: Difference | None) -> Cell:
    """A star marks an interval that does not hold zero."""
    if difference is None:
        return None
    mean, low, high = (
        f"{100 * x:+.1f}".replace("-", "−") for x in (difference.mean, difference.low, difference.high)
    )
    star = "*" if difference.low > 0 or difference.high < 0 else ""
    return WithInterval(f"{mean}{star} ({low} to {high})")
