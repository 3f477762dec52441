"""A run's phases. The head may train alone first, and the CRF alone last.

Each phase is an ordinary training, with its own recipe and checkpoints.
"""

import math
from collections.abc import Collection
from copy import deepcopy
from dataclasses import dataclass
from typing import Any

from scenelab.models.nn.network import LabelingNetwork
from scenelab.pipeline.recipe import Choice, Recipe
from scenelab.pipeline.tracking.history import HEAD_SHARE, Epoch, Stage

HEAD_CROP, HEAD_BATCH = 128, 12  # each stored cell has seen its whole image, so small crops lose no context
CRF_RATE = 0.02
CRF_TIME_SHARE = 0.15  # of a time budget


@dataclass(frozen=True)
class Phase:
    stage: Stage
    recipe: Recipe
    cut: Recipe
    """What its stored features go by: its own frozen part, in the tiles of the run's crop."""
    budget: tuple[float, float] = 0, 1
    """The shares of `train.max_minutes` at which it starts at the latest, and at which it ends."""

    def after(self, earlier: list[Epoch]) -> Recipe:
        """With what these epochs have left of a time budget, and never less than its own share."""
        if not (minutes := self.recipe.train.max_minutes):
            return self.recipe
        start, end = (share * minutes for share in self.budget)
        spent = min(earlier[-1].elapsed_seconds / 60, start) if earlier else 0
        return _with_training(self.recipe, {"max_minutes": end - spent})

    def part_of(self, network: LabelingNetwork) -> LabelingNetwork:
        """A copy of what this phase trains on, which lacks a CRF that comes later."""
        part = deepcopy(network)
        if self.recipe.model.crf == "none":
            part.drop_crf()
        return part


def phases(recipe: Recipe) -> list[Phase]:
    """Of a recipe without `auto` keys."""
    train = recipe.train
    if not train.crf_epochs or recipe.model.crf == "none" or train.freeze == "network":
        return _network_phases(recipe, 1)
    crf: dict[str, Any] = {
        "epochs": train.crf_epochs,
        "validate_every": train.crf_epochs,
        "freeze": "network",
        "optimizer": "adamw",
        "lr": CRF_RATE,
        "lr_scale": None,
        "weight_decay": 0,
        "schedule": "linear",
    }
    if train.freeze == "none":  # the fine-tuned backbone's features are not those that were stored
        crf["frozen_features"] = "computed"
    last = _with_training(recipe, crf)
    start = 1 - CRF_TIME_SHARE
    return [
        *_network_phases(recipe.changed({"model.crf": "none"}), start),
        Phase("Training the CRF", last, last, (start, 1)),
    ]


def _network_phases(recipe: Recipe, end: float) -> list[Phase]:
    train, crop = recipe.train, recipe.data.crop
    if not train.head_epochs:
        return [Phase("Training", recipe, recipe, (0, end))]
    head: dict[str, Any] = {
        "train.freeze": "encoder" if train.freeze == "none" else train.freeze,
        "train.epochs": train.head_epochs,
        "train.lr": train.head_lr,
        "train.lr_scale": None,
        "train.validate_every": math.ceil(train.validate_every * train.head_epochs / train.epochs),
    }
    if train.frozen_features == "stored" and crop and crop > HEAD_CROP:  # in no more memory than the rest
        fitting = min(HEAD_BATCH, train.batch_size * crop**2 // HEAD_CROP**2)
        head |= {"data.crop": HEAD_CROP, "train.batch_size": max(train.batch_size, fitting)}
    cut = recipe.changed({"train.freeze": head["train.freeze"]})
    return [
        Phase("Training the head", recipe.changed(head), cut, (0, HEAD_SHARE)),
        Phase("Fine-tuning", recipe, recipe, (HEAD_SHARE, end)),
    ]


def _with_training(recipe: Recipe, values: dict[str, Any]) -> Recipe:
    """Unchecked, as a phase may freeze a network that came from no `train.init_from`."""
    return recipe.model_copy(update={"train": recipe.train.model_copy(update=values)})


def phases_left(recipe: Recipe, begun: Collection[Stage]) -> list[Phase]:
    """From the first that has checkpoints. It holds the work of any before it, whose own may be deleted."""
    every = phases(recipe)
    return every[next((number for number, phase in enumerate(every) if phase.stage in begun), 0) :]


def continued(earlier: list[Epoch], later: list[Epoch]) -> list[Epoch]:
    """One history, in which the numbers and the clock go on from phase to phase."""
    seconds = earlier[-1].elapsed_seconds if earlier else 0
    return earlier + [
        e.model_copy(
            update={"number": len(earlier) + e.number, "elapsed_seconds": seconds + e.elapsed_seconds}
        )
        for e in later
    ]


def crf_verdict(without: list[Epoch], with_crf: list[Epoch]) -> Choice | None:
    """Chooses no CRF if the validation data scored lower after its phase than before."""
    before, after = (
        epochs[-1].validation.get("mean_iou") if epochs else None for epochs in (without, with_crf)
    )
    if before is None or after is None or after >= before:
        return None
    return Choice(
        value="none", reason=f"the CRF lowered the validation's mean IoU from {before:.2%} to {after:.2%}"
    )
