"""The rule by which a challenger wins."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, Literal, NamedTuple

import numpy as np
from pydantic import BaseModel, Field, model_validator

from scenelab.jobs.retrain.gate.common_classes import listed
from scenelab.models.errors import InputError
from scenelab.models.inference.verdicts import Goal
from scenelab.models.nn.config import Settings
from scenelab.pipeline.recipe import Recipe
from scenelab.pipeline.scores.risk_control import Examples
from scenelab.pipeline.scores.significance import (
    Counts,
    Difference,
    Metric,
    bootstrap,
    grouping_note,
    paired_difference,
)

CONFIDENCE = 0.9  # of the interval, so that 5% lies below its lower end
NAMES = {"mean_iou": "mean IoU", "class_accuracy": "class accuracy", "global_accuracy": "global accuracy"}


class Rule(Settings):
    metric: Metric = "mean_iou"
    margin: float = Field(0.002, ge=0, lt=1)
    """The gain that must be exceeded with 95% confidence."""
    error_share: float = Field(0.05, ge=0, lt=1)
    """The margin is at least this share of the champion's error, as the luck of a seed grows with that."""
    max_class_drop: float = Field(0.05, ge=0, le=1)
    """In IoU if the metric is mean IoU, and else in accuracy."""
    min_class_images: int = Field(3, ge=0)
    """The contest's images that must show each class of the champion, or that class is not guarded."""
    goal: Goal | None = None
    """With this or the champion's, the contest is on the other error, and the metric only guards classes."""

    @model_validator(mode="before")
    @classmethod
    def _a_given_margin_stands(cls, values: dict[str, Any]) -> dict[str, Any]:
        if values.get("margin") is None:
            return {key: value for key, value in values.items() if key != "margin"}
        return {"error_share": 0} | values


class Limits(Settings):
    """How far the data may have changed since the champion's, before a person has to look."""

    max_lost_images: float = Field(0.2, ge=0, le=1)
    """The share of a split's images that may be gone."""
    max_lost_class: float = Field(0.5, ge=0, le=1)
    """The share of a class's pixels that may be gone from training, or have changed class.

    Also the share of its IoU in a class that the champion may lose on the new labels.
    """
    max_relabelled: float = Field(0.1, ge=0, le=1)
    """The share of labelled pixels that may have changed class, on unchanged photos.

    Also the share of its mean IoU that the champion may lose on the new labels.
    """
    quiet_minutes: float = Field(0, ge=0)
    """How long before the retraining the source's files must have last changed."""


class Standing(NamedTuple):
    """Two models in what decides a contest. Higher is better."""

    measure: str
    challenger: float
    champion: float
    gain: Difference
    summary: str

    @classmethod
    def of(
        cls, challenger: Counts, champion: Counts, metric: Metric, groups: Sequence[int] | None
    ) -> "Standing":
        now, before = float(challenger.score(metric)), float(champion.score(metric))
        gain = paired_difference([challenger], [champion], metric, CONFIDENCE, groups)
        return cls(NAMES[metric], now, before, gain, f"{NAMES[metric]} goes from {before:.1%} to {now:.1%}")

    @classmethod
    def at_goal(
        cls, challenger: np.ndarray, champion: np.ndarray, goal: Goal, examples: Examples
    ) -> "Standing":
        """Takes the images' scores. Each model gets its own threshold, in each resample anew."""
        ours, theirs = (partial(examples.other_error, goal, scores) for scores in (challenger, champion))
        now, before = (float(error(np.ones(len(challenger)))) for error in (ours, theirs))
        gain = bootstrap(
            lambda repeats: theirs(repeats) - ours(repeats), examples.groups.tolist(), CONFIDENCE
        )
        summary = f"with {goal}, {goal.other_error} go from {before:.1%} to {now:.1%}"
        return cls(
            "specificity" if goal.error == "misses" else "sensitivity", 1 - now, 1 - before, gain, summary
        )


class ReferenceSplit(NamedTuple):
    dataset: str
    split: str
    groups: Sequence[int] | None = None
    """Of its images."""


class ReferenceScores(BaseModel):
    """How a challenger compares with the champion on labels that were trusted before."""

    dataset: str
    split: str
    images: int
    gain: Difference
    class_changes: dict[str, float]
    shortfalls: dict[str, float]
    """How far each class lies below the best of the champions that were scored on this reference."""
    measure: str | None = None
    """What the gain is in. Optional."""

    def doubt(self, rule: Rule) -> str | None:
        """What the challenger loses here, if that is too much."""
        where = f"on the {self.images} images of the reference {self.dataset}"
        fallen = {name: self.shortfalls[name] for name, change in self.class_changes.items() if change < 0}
        if fallen and fallen[worst := max(fallen, key=fallen.__getitem__)] > rule.max_class_drop:
            since = " over several promotions" * (fallen[worst] > -self.class_changes[worst])
            return (
                f"{where}, {worst!r} falls by {100 * fallen[worst]:.1f} points{since}, "
                f"where {100 * rule.max_class_drop:g} are allowed"
            )
        if self.gain.low < 0:
            measure = self.measure or NAMES[rule.metric]
            return f"{where}, its {measure} may be {-100 * self.gain.low:.1f} points lower"
        return None


class Verdict(BaseModel):
    outcome: Literal["promoted", "rejected", "held"]
    reason: str
    images: int
    challenger: float
    champion: float | None = None
    gain: Difference | None = None
    """Its `low` is the bound that the margin is held against."""
    class_changes: dict[str, float] = {}
    challenger_iou: dict[str, float] = {}
    champion_iou: dict[str, float] = {}
    references: list[ReferenceScores] = []
    """The oldest comes last. Empty if the challenger has lost on the new labels."""
    doubts_labels: bool = False
    """Whether it is held because the references do not bear out the new labels."""


def validation_split(recipe: Recipe) -> str:
    split = recipe.data.val_split
    if split is None or split.casefold() == "test" or split in recipe.data.train_splits:
        cause = "is trained on" if split in recipe.data.train_splits else f"is {split or 'unset'}"
        raise InputError(
            "data.val_split",
            f"it {cause}, and promotion is decided on held-out images other than the test split.",
            "keep a split such as val out of data.train_splits, and name it in data.val_split.",
        )
    return split


def judge(
    challenger: Counts,
    champion: Counts | None,
    classes: list[str],
    rule: Rule,
    guarded: Sequence[int] = (),
    groups: Sequence[int] | None = None,
    standing: Standing | None = None,
) -> Verdict:
    """Applies the rule to two models' counts on the same images, each of which is in one of the `groups`.

    A challenger that would win is held if too few images show one of the `guarded` classes.
    A `standing` decides in place of the rule's metric.
    """
    images = len(challenger.truth)
    iou = _named(classes, challenger.by_class("mean_iou"))
    if champion is None:
        score = float(challenger.score(rule.metric))
        reason = f"it is the first model. Its {NAMES[rule.metric]} is {score:.1%} on {images} images."
        return Verdict(outcome="promoted", reason=reason, images=images, challenger=score, challenger_iou=iou)
    _, score, before, gain, summary = standing or Standing.of(challenger, champion, rule.metric, groups)
    changes = challenger.by_class(rule.metric) - champion.by_class(rule.metric)
    worst = int(np.nanargmin(changes))
    faults = []
    margin = max(rule.margin, round(rule.error_share * (1 - before), 3))
    if gain.low <= margin:
        faults.append(f"that does not exceed the margin of {100 * margin:g}")
    if -changes[worst] > rule.max_class_drop:
        faults.append(
            f"{classes[worst]!r} falls by {-100 * changes[worst]:.1f} points, "
            f"where {100 * rule.max_class_drop:g} are allowed"
        )
    ending = "; ".join(faults) or f"that exceeds the margin of {100 * margin:g}, and no class falls too far"
    shown = np.count_nonzero(challenger.truth, axis=0)
    if unguarded := [classes[index] for index in guarded if shown[index] < rule.min_class_images]:
        ending += (
            f". But too few of the images show {listed(unguarded)} to tell how it fares "
            f"(--min-class-images {rule.min_class_images})"
        )
    elif unjudged := [name for name, count in zip(classes, shown, strict=True) if not count]:
        ending += f". These images do not show {listed(unjudged)}"
    reason = (
        f"{summary} on {images} images. "
        f"With 95% confidence the gain is at least {100 * gain.low:.1f} points; {ending}."
    )
    if groups and (note := grouping_note(groups)):
        reason += f" {note}"
    return Verdict(
        outcome="rejected" if faults else "held" if unguarded else "promoted",
        reason=reason,
        images=images,
        challenger=score,
        champion=before,
        gain=gain,
        class_changes=_named(classes, changes),
        challenger_iou=iou,
        champion_iou=_named(classes, champion.by_class("mean_iou")),
    )


def on_reference(
    challenger: Counts,
    champion: Counts,
    classes: list[str],
    rule: Rule,
    reference: ReferenceSplit,
    shortfalls: Mapping[str, float],
    standing: Standing | None = None,
) -> ReferenceScores:
    """Compares two models on a reference. The champion's `shortfalls` let small losses add up over time."""
    changes = _named(classes, challenger.by_class(rule.metric) - champion.by_class(rule.metric))
    standing = standing or Standing.of(challenger, champion, rule.metric, reference.groups)
    return ReferenceScores(
        dataset=reference.dataset,
        split=reference.split,
        images=len(challenger.truth),
        gain=standing.gain,
        measure=standing.measure,
        class_changes=changes,
        shortfalls={name: max(0, shortfalls.get(name, 0) - change) for name, change in changes.items()},
    )


def _named(classes: list[str], values: np.ndarray) -> dict[str, float]:
    return {name: float(value) for name, value in zip(classes, values, strict=True) if not np.isnan(value)}
