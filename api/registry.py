"""Registered models: retraining, moving the champion, and what a workspace holds."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from pydantic import ValidationError

from scenelab.api.arguments import (
    Containing,
    Settings,
    checked_workers,
    optional_path,
    selection,
)
from scenelab.api.call import Place, Progress, call, load_torch
from scenelab.api.training import recipe_for
from scenelab.models.errors import InputError
from scenelab.pipeline.compute.placement import Workers
from scenelab.pipeline.recipe import Engine, Recipe
from scenelab.pipeline.workspace import checked_model_name

if TYPE_CHECKING:
    from scenelab.jobs.inventory import Inventory
    from scenelab.jobs.retrain import RetrainResult
    from scenelab.pipeline.scores.significance import Metric


def retrain(
    source: str | Path,
    model: str,
    *,
    recipe: str | Path | Recipe | None = None,
    settings: Settings = (),
    metric: Metric = "mean_iou",
    margin: float = 0.002,
    max_class_drop: float = 0.05,
    workers: Workers | None = None,
    format: str | None = None,
    dataset_yaml: str | Path | None = None,
    categories: str | Iterable[str] = (),
    containing: Containing | None = None,
    skip_bad: bool = False,
    engine: Engine | None = None,
    workspace: Place = None,
    progress: Progress = True,
) -> RetrainResult:
    """Trains a challenger if the data or the recipe has changed, and promotes it if it is better.

    It must gain more than `margin` in `metric` with 95% confidence, and no class may lose `max_class_drop`.
    The best version of the registered `model` is then `models:/MODEL@champion`.
    """
    with call(workspace, progress) as this:
        from scenelab.pipeline.promotion.rule import Rule

        loaded, workers = (
            retraining_recipe(source, model, recipe, settings, engine),
            checked_workers(workers, True),
        )
        chosen = selection(categories, containing)
        try:
            rule = Rule(metric=metric, margin=margin, max_class_drop=max_class_drop)
        except ValidationError as error:
            problem = error.errors()[0]
            raise InputError(
                problem["loc"][0], f"it cannot be {problem['input']!r}.", f"{problem['msg'].lower()}."
            ) from None
        load_torch()
        from scenelab.jobs.retrain import retrain

        return retrain(
            this.workspace,
            source,
            model,
            loaded,
            rule,
            workers,
            this.on_step,
            format,
            chosen,
            optional_path(dataset_yaml),
            skip_bad,
            this.on_embedded,
        )


def retraining_recipe(
    source: str | Path,
    model: str,
    recipe: str | Path | Recipe | None,
    settings: Settings,
    engine: Engine | None,
) -> Recipe:
    """Refuses whatever would stop every retraining of a schedule."""
    from scenelab.pipeline.promotion.rule import validation_split

    validation_split(loaded := recipe_for(source, recipe, settings, engine))
    checked_model_name(model)
    return loaded


def promote(run: str, model: str, *, workspace: Place = None, progress: Progress = True) -> RetrainResult:
    """Makes a finished run the champion of the registered `model`, with no contest."""
    with call(workspace, progress) as this:
        load_torch()
        from scenelab.jobs.retrain import promote

        return promote(this.workspace, run, model)


def rollback(
    model: str, *, to: int | None = None, workspace: Place = None, progress: Progress = True
) -> RetrainResult:
    """Makes the version `to` the champion again, or by default the one that the champion replaced."""
    with call(workspace, progress) as this:
        load_torch()
        from scenelab.jobs.retrain import roll_back

        return roll_back(this.workspace, model, to)


def inventory(*, workspace: Place = None, progress: Progress = True) -> Inventory:
    """The workspace's data sets, runs and registered models."""
    with call(workspace, progress) as this:
        from scenelab.jobs.inventory import take_inventory

        return take_inventory(this.workspace)
