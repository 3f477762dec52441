"""Registered models: retraining them, and moving their champion."""

import inspect
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from pydantic import Field

from scenelab.api import options
from scenelab.api.data import source_options
from scenelab.api.declarations import Argument, ArgumentError, Arguments, Option, Returned, checked
from scenelab.api.recipes import load_recipe, recipe_for_source
from scenelab.api.session import Session, load_torch, open_session
from scenelab.pipeline.compute.resources import Resources
from scenelab.pipeline.recipe import Recipe
from scenelab.pipeline.scores.significance import Metric
from scenelab.pipeline.storage.credentials import redacted
from scenelab.pipeline.storage.workspace import checked_model_name

if TYPE_CHECKING:
    from scenelab.api import results
    from scenelab.jobs.retrain.attempts import Attempt

_MODEL_HELP = "A registered model. Its version in use is models:/NAME@champion."
RegisteredModel = Annotated[str, Option(_MODEL_HELP, "NAME")]
RegisteredModelArgument = Annotated[str, Argument(_MODEL_HELP, "NAME")]
SHARE = Field(ge=0, le=1)


def _refusals_recorded(function: Callable[Arguments, Returned]) -> Callable[Arguments, Returned]:
    """Records a wrong argument as a failed retraining and posts it, as nobody may be watching the caller."""

    @wraps(function)
    def recording(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Returned:
        try:
            return function(*args, **kwargs)
        except ArgumentError as refusal:
            given = inspect.signature(function).bind(*args, **kwargs).arguments
            reason = redacted(str(refusal))
            _record_refusal(reason, given["model"], given.get("notify"), given.get("workspace"))
            raise

    return recording


@checked
def _record_refusal(reason: str, model: str, notify: str | None, workspace: options.Workspace) -> None:
    with open_session(workspace, False) as session, _recorded(session, model, notify) as attempt:
        attempt.fail(reason)


def _recorded(session: Session, model: str, notify: str | None) -> AbstractContextManager["Attempt"]:
    from scenelab.jobs.retrain.attempts import recorded
    from scenelab.jobs.retrain.webhook import webhook_address

    return recorded(session.workspace.model(model), webhook_address(notify))


@_refusals_recorded
@checked
def retrain(
    source: options.Source,
    model: RegisteredModel,
    *,
    recipe: options.Recipe = None,
    settings: options.Settings = (),
    metric: Annotated[
        Metric, Option("What the challenger must win in, unless it has a goal for its verdicts.")
    ] = "mean_iou",
    miss_at_most: options.MissAtMost = None,
    false_alarms_at_most: options.FalseAlarmsAtMost = None,
    margin: Annotated[
        float | None,
        Field(ge=0, lt=1),
        Option(
            "The gain to exceed with 95% confidence. Default: 5% of the champion's error, at least 0.002.",
            "FRACTION",
        ),
    ] = None,
    max_class_drop: Annotated[float, SHARE, Option("The most that any class may lose.", "FRACTION")] = 0.05,
    min_class_images: Annotated[
        int, Field(ge=0), Option("Hold if fewer images of the contest show a class of the champion.", "N")
    ] = 3,
    max_lost_images: Annotated[
        float, SHARE, Option("Hold if more of a split's images are gone.", "FRACTION")
    ] = 0.2,
    max_lost_class: Annotated[
        float,
        SHARE,
        Option("Hold if more of a class's pixels, or of the champion's IoU in it, are lost.", "FRACTION"),
    ] = 0.5,
    max_relabelled: Annotated[
        float,
        SHARE,
        Option("Hold if more pixels are relabelled, or the champion loses more of its mean IoU.", "FRACTION"),
    ] = 0.1,
    quiet_minutes: Annotated[
        float,
        Field(ge=0, allow_inf_nan=False),
        Option("Hold if a file of the source has changed this lately.", "MINUTES"),
    ] = 0,
    accept_data: Annotated[bool, Option("The data is as intended: make it the reference.")] = False,
    warm_start: Annotated[
        bool, Option("Start the challenger from the champion's weights.", flag="--warm-start/--afresh")
    ] = True,
    student: Annotated[
        options.RecipeReference | None,
        Option("Distil the challenger with this recipe, such as student. --recipe teaches.", "RECIPE"),
    ] = None,
    notify: Annotated[
        str | None, Option("Post each outcome and failure to this webhook. Default: SCENELAB_NOTIFY.", "URL")
    ] = None,
    workers: options.TrainingWorkers = None,
    format: options.Layout = None,
    dataset_yaml: options.DatasetYaml = None,
    categories: options.Categories = (),
    containing: options.Containing = None,
    skip_bad: options.SkipBad = False,
    engine: options.RecipeEngine = None,
    workspace: options.Workspace = None,
    progress: options.Progress = True,
) -> "results.RetrainResult":
    """Trains a challenger if the data or the recipe has changed, and promotes it if it is better.

    It retrains once, so call it from your scheduler. A hold raises nothing: its `outcome` is "held".
    """
    with open_session(workspace, progress) as session, _recorded(session, model, notify) as attempt:
        from scenelab.jobs.retrain.gate.rule import Limits, Rule

        loaded = retraining_recipe(source, model, recipe, settings, engine)
        context = session.context(Resources.of(loaded.execution, workers))
        reading = source_options(format, dataset_yaml, categories, containing, skip_bad)
        student_recipe = None if student is None else load_recipe(student)
        rule = Rule(
            metric=metric,
            margin=margin,
            max_class_drop=max_class_drop,
            min_class_images=min_class_images,
            goal=options.goal_of(miss_at_most, false_alarms_at_most),
        )
        limits = Limits(
            max_lost_images=max_lost_images,
            max_lost_class=max_lost_class,
            max_relabelled=max_relabelled,
            quiet_minutes=quiet_minutes,
        )
        load_torch()
        from scenelab.jobs.retrain.once import RetrainOptions, retrain

        retraining = RetrainOptions(reading, rule, limits, accept_data, warm_start, student_recipe)
        result = retrain(context, source, model, loaded, retraining)
        for key in ("outcome", "reason", "champion", "run", "dataset", "override"):
            setattr(attempt, key, getattr(result, key))
        return result


def retraining_recipe(
    source: str | Path,
    model: str,
    recipe: options.RecipeReference | None,
    settings: options.Settings,
    engine: options.RecipeEngine,
) -> Recipe:
    """Loads the recipe, and refuses whatever would stop every retraining of a schedule."""
    from scenelab.jobs.retrain.gate.rule import validation_split

    loaded = recipe_for_source(source, recipe, settings, engine)
    validation_split(loaded)
    checked_model_name(model)
    return loaded


@checked
def promote(
    run: Annotated[str, Argument("The name of a training and its results.", "RUN")],
    model: RegisteredModel,
    *,
    workspace: options.Workspace = None,
    progress: options.Progress = True,
) -> "results.RetrainResult":
    """Makes a finished run the champion, with no contest."""
    with open_session(workspace, progress) as session:
        load_torch()
        from scenelab.jobs.retrain.by_hand import promote

        return promote(session.workspace, run, model)


@checked
def rollback(
    model: RegisteredModelArgument,
    *,
    to: Annotated[
        int | None, Field(ge=1), Option("Default: the one that the champion replaced.", "VERSION")
    ] = None,
    workspace: options.Workspace = None,
    progress: options.Progress = True,
) -> "results.RetrainResult":
    """Makes an earlier version the champion again."""
    with open_session(workspace, progress) as session:
        load_torch()
        from scenelab.jobs.retrain.by_hand import roll_back

        return roll_back(session.workspace, model, to)


@checked
def restore(
    model: RegisteredModelArgument, *, workspace: options.Workspace = None, progress: options.Progress = True
) -> "results.RetrainResult":
    """Rebuilds a registered model that MLflow has lost, from the workspace."""
    with open_session(workspace, progress) as session:
        load_torch()
        from scenelab.jobs.retrain.by_hand import restore

        return restore(session.workspace, model)


@checked
def status(
    model: RegisteredModelArgument,
    *,
    max_days: Annotated[
        float | None,
        Field(ge=0, le=9999),
        Option("Call it overdue if no retraining has ended in this time.", "DAYS"),
    ] = None,
    workspace: options.Workspace = None,
    progress: options.Progress = True,
) -> "results.StatusResult":
    """Tells how a model's last retraining went, and when the next is due."""
    with open_session(workspace, progress) as session:
        from scenelab.jobs.retrain.status import status

        return status(session.workspace, model, max_days)
