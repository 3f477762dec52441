"""A run's phases: with `train.head_epochs` the head trains alone, and then the encoder is fine-tuned with it.

Each phase is an ordinary training, with its own recipe and checkpoints.
"""

import math
from collections.abc import Collection
from dataclasses import dataclass

from scenelab.pipeline.recipe import Recipe
from scenelab.pipeline.training.progress import HEAD_SHARE, Epoch, Stage

HEAD_CROP, HEAD_BATCH = 128, 12  # each stored cell has seen its whole image, so small crops lose no context


@dataclass(frozen=True)
class Phase:
    stage: Stage
    recipe: Recipe
    cut: Recipe
    """What its stored features go by: its own frozen part, in the tiles of the run's crop."""

    def after(self, earlier: list[Epoch]) -> Recipe:
        """With what these epochs have left of a time budget, and never less than its own share."""
        if not (earlier and (minutes := self.recipe.train.max_minutes)):
            return self.recipe
        spent = min(earlier[-1].elapsed_seconds / 60, HEAD_SHARE * minutes)
        return self.recipe.changed({"train.max_minutes": minutes - spent})


def phases(recipe: Recipe) -> list[Phase]:
    """Of a recipe without `auto` keys."""
    train, crop = recipe.train, recipe.data.crop
    if not train.head_epochs:
        return [Phase("Training", recipe, recipe)]
    head = {
        "train.freeze": "encoder" if train.freeze == "none" else train.freeze,
        "train.epochs": train.head_epochs,
        "train.lr": train.head_lr,
        "train.lr_scale": None,
        "train.max_minutes": train.max_minutes and HEAD_SHARE * train.max_minutes,
        "train.validate_every": math.ceil(train.validate_every * train.head_epochs / train.epochs),
    }
    if train.frozen_features == "stored" and crop and crop > HEAD_CROP:  # in no more memory than the rest
        fitting = min(HEAD_BATCH, train.batch_size * crop**2 // HEAD_CROP**2)
        head |= {"data.crop": HEAD_CROP, "train.batch_size": max(train.batch_size, fitting)}
    cut = recipe.changed({"train.freeze": head["train.freeze"]})
    return [Phase("Training the head", recipe.changed(head), cut), Phase("Fine-tuning", recipe, recipe)]


def phases_left(recipe: Recipe, begun: Collection[Stage]) -> list[Phase]:
    """Fine-tuning that has begun holds the head, even if the head's own checkpoints have been deleted."""
    return phases(recipe)[-1:] if set(begun) == {"Fine-tuning"} else phases(recipe)


def continued(earlier: list[Epoch], later: list[Epoch]) -> list[Epoch]:
    """One history, in which the numbers and the clock go on from phase to phase."""
    seconds = earlier[-1].elapsed_seconds if earlier else 0
    return earlier + [
        e.model_copy(
            update={"number": len(earlier) + e.number, "elapsed_seconds": seconds + e.elapsed_seconds}
        )
        for e in later
    ]
