"""Recognises the runs that `default` started in earlier releases, so that repeating the command resumes them.

`default` then dropped all of its own settings when given another backbone, other weights or a model to start
from. So what such a run stored is not what its command means today.
"""

from scenelab.pipeline.recipe import AUTO, AUTO_BACKBONE, OPEN_KEYS, Recipe
from scenelab.pipeline.training.run_folder import RunRecord

DROPPED = dict.fromkeys(set(OPEN_KEYS) - {"train.frozen_features", "train.head_epochs", "train.lr"}, AUTO) | {
    "model.backbone": AUTO_BACKBONE,
    "model.upsampling": "skips",
    "model.coarse_scores": True,
    "data.zoom": [0.7, 1.45],
    "data.rare_crops": 0.5,
    "loss.iou": 1,
}


def was_started_as(record: RunRecord, recipe: Recipe) -> bool:
    """Whether an earlier release stored this record when it was asked for `recipe`."""
    recipe, plain = recipe.starting_from(record.recipe.model), Recipe()
    model = recipe.model
    would_drop = (
        record.choices is None
        or recipe.train.init_from
        or not model.backbone.startswith("dinov2-")
        or (model.pretrained, model.weights, model.stride) != (True, None, plain.model.stride)
    )
    asked, stored, defaults = recipe.flat(), record.recipe.flat(), plain.flat()
    changed = [key for key in recipe.defining() if asked[key] != stored[key]]
    is_dropped = all(
        key in DROPPED and (asked[key], stored[key]) == (DROPPED[key], defaults[key]) for key in changed
    )
    return record.code is None and bool(would_drop) and is_dropped
