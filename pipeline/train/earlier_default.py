"""Recognises the runs that earlier releases started, so that repeating the command resumes them.

`default` and `quick` had other settings then, and at first `default` dropped all of its own when given
another backbone, other weights or a model to start from. So what such a run stored is not what its command
means today.
"""

from typing import Any

from scenelab.pipeline.recipe import AUTO, AUTO_BACKBONE, Recipe
from scenelab.pipeline.tracking.run_folder import EDITION, RunRecord

DROPPED: dict[str, Any] = {
    "model.backbone": AUTO_BACKBONE,
    "model.upsampling": "skips",
    "model.coarse_scores": True,
    "data.scale": AUTO,
    "data.crop": AUTO,
    "data.zoom": [0.7, 1.45],
    "data.rare_crops": 0.5,
    "loss.iou": 1,
    "train.batch_size": AUTO,
    "train.epochs": AUTO,
    "train.validate_every": AUTO,
    "train.backbone_lr_scale": AUTO,
    "train.frozen_blocks": AUTO,
}

_NEW_KEYS = {"data.splice", "loss.iou_over"}  # which only those two recipes set
_BOTH = {
    "model.context": ("conv", "dag8"),
    "model.subpixel_levels": ("all", "first"),
    "data.rare_crops": (0.8, 0.5),
    "data.splice": (0.7, 0),
    "loss.iou_over": ("batch", "crop"),
    "loss.on_cells": (True, False),
    "train.head_lr": (0.008, 0.004),
}
REVISED: dict[str, dict[str, tuple[Any, Any]]] = {
    "default": _BOTH
    | {
        "model.backbone": ("dinov2-base", AUTO_BACKBONE),
        "model.detail_backbone": ("light", "resnet18.a1_in1k"),
        "model.skip_channels": (6, 16),
        "model.subpixel": (True, False),
        "train.freeze": (AUTO, "none"),
        "train.frozen_features": (AUTO, "computed"),
        "train.optimizer": ("muon", "adamw"),
        "train.lr": (AUTO, 0.002),
        "train.weight_decay": (AUTO, 0.01),
        "train.detail_lr_scale": (1, 0.25),
    },
    "quick": _BOTH
    | {
        "model.features": (128, 192),
        "model.detail_backbone": ("light", "plain"),
        "model.finest": (4, 2),
        "model.skip_channels": (6, 12),
        "data.flip": (True, False),
        "train.lr": (AUTO, 0.004),
    },
}
"""For each key of a recipe: its value in the second edition, and in the first."""

_BEFORE_GUIDED = {
    "model.token": (AUTO, 16),
    "model.token_dropout": (0.25, 0),
    "model.context": ("dag8", "conv"),
    "model.hidden": (32, 64),
    "model.upsampling": ("guided", "skips"),
    "model.detail_backbone": ("plain", "light"),
    "model.sweeps": (True, False),
    "model.skip_channels": (16, 6),
    "model.subpixel": (False, True),
    "model.subpixel_levels": ("first", "all"),
    "model.coarse_scores": (False, True),
    "model.crf": ("discrete", "none"),
    "model.potentials.cell": (4, 1),
    "model.potentials.bilateral_dilation": (3, 2),
    "model.potentials.noise": (1.5, 0),
    "data.views": (1, 2),
    "loss.pixel_step": (2, 1),
    "loss.on_cells": (False, True),
    "train.crf_epochs": (AUTO, 0),
    "train.weight_decay": (0.3, 0.5),
    "train.effort": (2, 1),
}
"""Likewise for both recipes: today, and in the second edition."""


def was_started_as(record: RunRecord, recipe: Recipe) -> bool:
    """Whether an earlier release stored this record when it was asked for `recipe`."""
    if record.edition == EDITION:
        return False
    asked, stored = recipe.starting_from(record.recipe.model).flat(), record.recipe.flat()
    if recipe.train.crf_epochs or "train.crf_epochs" in recipe.open_keys():  # as only those two recipes have
        asked |= {key: old for key, (new, old) in _BEFORE_GUIDED.items() if asked[key] == new != stored[key]}
    if record.edition == 2:
        return record.recipe.changed(asked).defining() == record.recipe.defining()
    for revised in REVISED.values():
        # A key that the command sets has the same value in both.
        then = {key: old for key, (new, old) in revised.items() if asked[key] == new != stored[key]}
        if then.keys() >= _NEW_KEYS and _stands_for(record, asked | then):
            return True
    return _stands_for(record, asked)


def _stands_for(record: RunRecord, asked: dict[str, Any]) -> bool:
    """Whether it holds these keys, but for those that the earliest `default` would have dropped."""
    stored, plain = record.recipe.flat(), Recipe().flat()
    effect = record.recipe.defining()
    meant = record.recipe.changed(asked).defining()
    changed = [key for key in effect if asked[key] != stored[key] and meant[key] != effect[key]]
    would_drop = (
        record.choices is None
        or asked["train.init_from"]
        or not asked["model.backbone"].startswith("dinov2-")
        or any(asked[key] != plain[key] for key in ("model.pretrained", "model.weights", "model.stride"))
    )
    dropped = DROPPED if record.code is None and would_drop else {}
    return all(key in dropped and (asked[key], stored[key]) == (dropped[key], plain[key]) for key in changed)
