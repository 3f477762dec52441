"""Registered models: retraining, moving the champion, and what a workspace holds."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from scenelab.api.arguments import (
    Containing,
    Settings,
    checked,
    source_options,
    training_resources,
)
from scenelab.api.call import Place, Progress, call, load_torch
from scenelab.api.training import load_recipe, recipe_for
from scenelab.jobs.retrain.attempts import recorded
from scenelab.jobs.retrain.webhook import webhook_address
from scenelab.pipeline.compute.resources import Workers
from scenelab.pipeline.recipe import Engine, Recipe
from scenelab.pipeline.storage.workspace import checked_model_name

if TYPE_CHECKING:
    from scenelab.jobs.retrain.result import RetrainResult
    from scenelab.jobs.retrain.status import StatusResult
    from scenelab.jobs.tidy.inventory import Inventory
    from scenelab.pipeline.scores.significance import Metric


def retrain(
    source: str | Path,
    model: str,
    *,
    recipe: str | Path | Recipe | None = None,
    settings: Settings = (),
    metric: Metric = "mean_iou",
    margin: float | None = None,
    max_class_drop: float = 0.05,
    min_class_images: int = 3,
    max_lost_images: float = 0.2,
    max_lost_class: float = 0.5,
    max_relabelled: float = 0.1,
    quiet_minutes: float = 0,
    accept_data: bool = False,
    warm_start: bool = True,
    student: str | Path | Recipe | None = None,
    notify: str | None = None,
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
    By default the margin is 5% of the champion's error, and at least 0.002.
    The best version of the registered `model` is then `models:/MODEL@champion`.
    With a `student` recipe, `recipe` trains a teacher, and the challenger is distilled from that.

    The outcome is `held` if the classes, the bands or the pixel size have changed, if the data passes one of
    the limits, or if the challenger loses on the champion's own validation labels. `accept_data` overrides
    these holds. It is also held if under `min_class_images` images show a class of the champion.
    Each outcome and each failure is posted to the webhook `notify`, by default SCENELAB_NOTIFY.
    """
    with (
        call(workspace, progress) as this,
        recorded(this.workspace.model(model), webhook_address(notify)) as attempt,
    ):
        from scenelab.jobs.retrain.gate.rule import Limits, Rule

        loaded = retraining_recipe(source, model, recipe, settings, engine)
        context = this.context(training_resources(loaded, workers))
        reading = source_options(format, dataset_yaml, categories, containing, skip_bad)
        taught = None if student is None else load_recipe(student)
        rule = checked(
            Rule,
            metric=metric,
            margin=margin,
            max_class_drop=max_class_drop,
            min_class_images=min_class_images,
        )
        limits = checked(
            Limits,
            max_lost_images=max_lost_images,
            max_lost_class=max_lost_class,
            max_relabelled=max_relabelled,
            quiet_minutes=quiet_minutes,
        )
        load_torch()
        from scenelab.jobs.retrain.once import RetrainOptions, retrain

        options = RetrainOptions(reading, rule, limits, accept_data, warm_start, taught)
        result = retrain(context, source, model, loaded, options)
        for key in ("outcome", "reason", "champion", "run", "dataset", "override"):
            setattr(attempt, key, getattr(result, key))
        return result


def retraining_recipe(
    source: str | Path,
    model: str,
    recipe: str | Path | Recipe | None,
    settings: Settings,
    engine: Engine | None,
) -> Recipe:
    """Refuses whatever would stop every retraining of a schedule."""
    from scenelab.jobs.retrain.gate.rule import validation_split

    validation_split(loaded := recipe_for(source, recipe, settings, engine))
    checked_model_name(model)
    return loaded


def promote(run: str, model: str, *, workspace: Place = None, progress: Progress = True) -> RetrainResult:
    """Makes a finished run the champion of the registered `model`, with no contest."""
    with call(workspace, progress) as this:
        load_torch()
        from scenelab.jobs.retrain.by_hand import promote

        return promote(this.workspace, run, model)


def rollback(
    model: str, *, to: int | None = None, workspace: Place = None, progress: Progress = True
) -> RetrainResult:
    """Makes the version `to` the champion again, or by default the one that the champion replaced."""
    with call(workspace, progress) as this:
        load_torch()
        from scenelab.jobs.retrain.by_hand import roll_back

        return roll_back(this.workspace, model, to)


def restore(model: str, *, workspace: Place = None, progress: Progress = True) -> RetrainResult:
    """Rebuilds the registered `model` and its champion from the workspace, if MLflow has lost them."""
    with call(workspace, progress) as this:
        load_torch()
        from scenelab.jobs.retrain.by_hand import restore

        return restore(this.workspace, model)


def status(
    model: str, *, max_days: float | None = None, workspace: Place = None, progress: Progress = True
) -> StatusResult:
    """When `model` was last retrained, what came of it, and when it runs next.

    Its state is `overdue` if its schedule has died, or if no retraining has ended in `max_days`.
    """
    with call(workspace, progress) as this:
        from scenelab.jobs.retrain.status import status

        return status(this.workspace, model, max_days)


def inventory(*, workspace: Place = None, progress: Progress = True) -> Inventory:
    """The workspace's data sets, runs and registered models."""
    with call(workspace, progress) as this:
        from scenelab.jobs.tidy.inventory import take_inventory

        return take_inventory(this.workspace)
