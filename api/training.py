"""Recipes and training."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from os import PathLike, fspath
from pathlib import Path
from typing import TYPE_CHECKING

from scenelab.api.arguments import (
    Containing,
    Settings,
    checked_engine,
    listed,
    source_options,
    training_resources,
)
from scenelab.api.call import Place, Progress, call, load_torch
from scenelab.jobs import recipes
from scenelab.models.errors import InputError
from scenelab.pipeline.compute.resources import Workers
from scenelab.pipeline.recipe import Engine, Recipe

if TYPE_CHECKING:
    from scenelab.jobs.runs.cross_validate import CrossValidationResult
    from scenelab.jobs.runs.distill import DistillResult
    from scenelab.jobs.runs.run import RunResult
    from scenelab.pipeline.train.stage import TrainResult


def load_recipe(
    recipe: str | Path | Recipe = "default", settings: Settings = (), *, engine: Engine | None = None
) -> Recipe:
    """A checked recipe. `engine` is short for the key `execution.engine`."""
    overrides, changes = [], {}
    if isinstance(settings, Mapping):
        values = recipes.checked_keys(dict(settings), "settings")
        changes = {key: fspath(v) if isinstance(v, PathLike) else v for key, v in values.items()}
    else:
        overrides = listed(settings)
    if engine is not None:
        overrides.append(f"execution.engine={checked_engine(engine)}")
    return recipes.load_recipe(recipe, overrides, changes, "settings" if changes else None)


def train(
    data: str,
    name: str,
    *,
    recipe: str | Path | Recipe = "default",
    settings: Settings = (),
    workers: Workers | None = None,
    unlabelled: str | Path | None = None,
    engine: Engine | None = None,
    workspace: Place = None,
    progress: Progress = True,
) -> TrainResult:
    """Trains the run `name` on an ingested data set, given as NAME or NAME@VERSION. The same call resumes it.

    `workers` is a number, or the least and the most for a cluster that grows and shrinks. With
    `unlabelled` photos, the run NAME-first trains first and labels them, and `name` trains on those too.
    """
    with call(workspace, progress) as this:
        loaded = load_recipe(recipe, settings, engine=engine)
        context = this.context(training_resources(loaded, workers))
        dataset, photos = this.dataset(data), _unlabelled(unlabelled)
        load_torch()
        from scenelab.jobs.runs.self_training import with_self_labelled
        from scenelab.pipeline.train.stage import train

        if photos:
            dataset, loaded = with_self_labelled(context, dataset, loaded, name, photos)
        return train(context, dataset, loaded, name)


def run(
    source: str | Path = "demo",
    name: str | None = None,
    *,
    recipe: str | Path | Recipe | None = None,
    settings: Settings = (),
    workers: Workers | None = None,
    format: str | None = None,
    dataset_yaml: str | Path | None = None,
    categories: str | Iterable[str] = (),
    containing: Containing | None = None,
    skip_bad: bool = False,
    unlabelled: str | Path | None = None,
    engine: Engine | None = None,
    workspace: Place = None,
    progress: Progress = True,
) -> RunResult:
    """Ingests, derives class weights, trains and evaluates. The same call resumes the same run.

    The recipe is by default `demo` for the demo, and else `default`. `unlabelled` is as for `train`.
    """
    with call(workspace, progress) as this:
        loaded = recipe_for(source, recipe, settings, engine)
        context = this.context(training_resources(loaded, workers))
        options = source_options(format, dataset_yaml, categories, containing, skip_bad)
        photos = _unlabelled(unlabelled)
        load_torch()
        from scenelab.jobs.runs.run import run

        return run(context, source, loaded, name, options, photos)


def distill(
    model: str | Path,
    data: str,
    name: str | None = None,
    *,
    recipe: str | Path | Recipe = "student",
    settings: Settings = (),
    unlabelled: str | Path | None = None,
    workers: Workers | None = None,
    engine: Engine | None = None,
    workspace: Place = None,
    progress: Progress = True,
) -> DistillResult:
    """Trains a small student on an ingested data set, with `model` as its teacher, and evaluates both.

    The student also learns what the teacher sees in `unlabelled` photos. The same call resumes the run.
    """
    with call(workspace, progress) as this:
        loaded = load_recipe(recipe, settings, engine=engine)
        context = this.context(training_resources(loaded, workers))
        dataset, photos = this.dataset(data), _unlabelled(unlabelled)
        this.check_model(model)
        load_torch()
        from scenelab.jobs.runs.distill import distill

        return distill(context, model, dataset, loaded, name, photos)


def cross_validate(
    data: str,
    folds: int,
    name: str | None = None,
    *,
    recipe: str | Path | Recipe = "default",
    settings: Settings = (),
    workers: Workers | None = None,
    engine: Engine | None = None,
    workspace: Place = None,
    progress: Progress = True,
) -> CrossValidationResult:
    """Trains and evaluates once for each fold of an ingested data set. A group stays in one fold.

    The folds are made of the images of all its splits. The same call resumes the runs.
    """
    with call(workspace, progress) as this:
        loaded = load_recipe(recipe, settings, engine=engine)
        context = this.context(training_resources(loaded, workers))
        if type(folds) is not int or folds < 2:
            raise InputError("--folds", f"{folds!r} is no number of folds.", "give 2 or more.")
        dataset = this.dataset(data)
        load_torch()
        from scenelab.jobs.runs.cross_validate import cross_validate

        return cross_validate(context, dataset, loaded, folds, name)


def _unlabelled(source: str | Path | None) -> str | None:
    from scenelab.pipeline.fetch.sources import check_photos_exist

    return None if source is None else check_photos_exist(str(source))


def recipe_for(
    source: str | Path, recipe: str | Path | Recipe | None, settings: Settings, engine: Engine | None
) -> Recipe:
    """For a job that starts from a source, which is checked too."""
    from scenelab.pipeline.fetch.sources import check_exists

    loaded = load_recipe(recipe or recipes.default_recipe(str(source)), settings, engine=engine)
    check_exists(str(source))
    return loaded
