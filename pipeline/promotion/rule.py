"""The rule by which a challenger wins. Needs no Ray."""

from typing import Literal

import numpy as np
from pydantic import BaseModel, Field

from scenelab.models.config import Settings
from scenelab.models.errors import InputError
from scenelab.pipeline.recipe import Recipe
from scenelab.pipeline.scores.significance import Counts, Difference, Metric, paired_difference

NAMES = {"mean_iou": "mean IoU", "class_accuracy": "class accuracy", "global_accuracy": "global accuracy"}


class Rule(Settings):
    metric: Metric = "mean_iou"
    margin: float = Field(0.002, ge=0, lt=1)
    """The gain that must be exceeded with 95% confidence."""
    max_class_drop: float = Field(0.05, ge=0, le=1)
    """In IoU if the metric is mean IoU, and else in accuracy."""


class Verdict(BaseModel):
    outcome: Literal["promoted", "rejected"]
    reason: str
    images: int
    challenger: float
    champion: float | None = None
    gain: Difference | None = None
    """Its `low` is the bound that the margin is held against."""
    class_changes: dict[str, float] = {}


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


def judge(challenger: Counts, champion: Counts | None, classes: list[str], rule: Rule) -> Verdict:
    score, images, metric = float(challenger.score(rule.metric)), len(challenger.truth), NAMES[rule.metric]
    if champion is None:
        reason = f"it is the first model. Its {metric} is {score:.1%} on {images} images."
        return Verdict(outcome="promoted", reason=reason, images=images, challenger=score)
    gain = paired_difference([challenger], [champion], rule.metric, confidence=0.9)  # 5% lies below `low`
    changes = challenger.by_class(rule.metric) - champion.by_class(rule.metric)
    worst, before = int(np.nanargmin(changes)), float(champion.score(rule.metric))
    faults = []
    if gain.low <= rule.margin:
        faults.append(f"that does not exceed the margin of {100 * rule.margin:g}")
    if -changes[worst] > rule.max_class_drop:
        faults.append(
            f"{classes[worst]!r} falls by {-100 * changes[worst]:.1f} points, "
            f"where {100 * rule.max_class_drop:g} are allowed"
        )
    ending = (
        "; ".join(faults) or f"that exceeds the margin of {100 * rule.margin:g}, and no class falls too far"
    )
    if unjudged := [repr(name) for name, change in zip(classes, changes, strict=True) if np.isnan(change)]:
        ending += f". These images do not show {', '.join(unjudged[:5])}{' and others' * (len(unjudged) > 5)}"
    return Verdict(
        outcome="rejected" if faults else "promoted",
        reason=f"{metric} goes from {before:.1%} to {score:.1%} on {images} images. "
        f"With 95% confidence the gain is at least {100 * gain.low:.1f} points; {ending}.",
        images=images,
        challenger=score,
        champion=before,
        gain=gain,
        class_changes={name: float(c) for name, c in zip(classes, changes, strict=True) if not np.isnan(c)},
    )
