"""Training a model."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from pydantic import Field

from scenelab.api import options
from scenelab.api.data import source_options
from scenelab.api.declarations import Option, checked
from scenelab.api.recipes import load_recipe, recipe_for_source, stored_fold_recipe, stored_recipe
from scenelab.api.session import load_torch, open_session
from scenelab.pipeline.compute.resources import Resources

if TYPE_CHECKING:
    from scenelab.api import results

RunName = Annotated[str | None, Option("The run's name. Default: made from the data and the recipe.", "RUN")]
Unlabelled = Annotated[
    str | Path | None,
    Option("Photos that a first model, RUN-first, labels for a second to train on.", "SOURCE"),
]
FOLDS = Option("Cross-validate by group, over the images of all splits.", "K")


@checked
def run(
    source: options.Source = "demo",
    name: RunName = None,
    *,
    recipe: options.Recipe = None,
    settings: options.Settings = (),
    workers: options.TrainingWorkers = None,
    format: options.Layout = None,
    dataset_yaml: options.DatasetYaml = None,
    categories: options.Categories = (),
    containing: options.Containing = None,
    skip_bad: options.SkipBad = False,
    unlabelled: Unlabelled = None,
    engine: options.RecipeEngine = None,
    workspace: options.Workspace = None,
    progress: options.Progress = True,
) -> "results.RunResult":
    """Ingests, derives class weights, trains and evaluates. Repeat it to resume."""
    with open_session(workspace, progress) as session:
        recipe = recipe or stored_recipe(session.workspace, name, settings, unlabelled)
        loaded = recipe_for_source(source, recipe, settings, engine)
        context = session.context(Resources.of(loaded.execution, workers))
        reading = source_options(format, dataset_yaml, categories, containing, skip_bad)
        photos = _existing_photos(unlabelled)
        load_torch()
        from scenelab.jobs.runs.run import run

        return run(context, source, loaded, name, reading, photos)


@checked
def train(
    data: options.Dataset,
    name: Annotated[str, Option("The run's name.", "RUN")],
    *,
    recipe: options.Recipe = None,
    settings: options.Settings = (),
    workers: options.TrainingWorkers = None,
    unlabelled: Unlabelled = None,
    engine: options.RecipeEngine = None,
    workspace: options.Workspace = None,
    progress: options.Progress = True,
) -> "results.TrainResult":
    """Trains a model on an ingested data set. Repeat it to resume."""
    with open_session(workspace, progress) as session:
        recipe = recipe or stored_recipe(session.workspace, name, settings, unlabelled) or "default"
        loaded = load_recipe(recipe, settings, engine=engine)
        context = session.context(Resources.of(loaded.execution, workers))
        dataset = session.dataset(data)
        photos = _existing_photos(unlabelled)
        load_torch()
        from scenelab.jobs.runs.self_training import with_self_labelled
        from scenelab.pipeline.train.stage import train

        if photos:
            dataset, loaded = with_self_labelled(context, dataset, loaded, name, photos)
        return train(context, dataset, loaded, name)


@checked
def distill(
    model: options.Model,
    data: options.Dataset,
    name: RunName = None,
    *,
    recipe: Annotated[
        options.RecipeReference | None, Option("Default: that of the named run, or else student.", "RECIPE")
    ] = None,
    settings: options.Settings = (),
    unlabelled: Annotated[
        str | Path | None, Option("Further photos, on which the student learns from the teacher.", "SOURCE")
    ] = None,
    workers: options.TrainingWorkers = None,
    engine: options.RecipeEngine = None,
    workspace: options.Workspace = None,
    progress: options.Progress = True,
) -> "results.DistillResult":
    """Trains a small, fast student with a model as its teacher, and scores both."""
    with open_session(workspace, progress) as session:
        recipe = recipe or stored_recipe(session.workspace, name, settings, unlabelled) or "student"
        loaded = load_recipe(recipe, settings, engine=engine)
        context = session.context(Resources.of(loaded.execution, workers))
        dataset = session.dataset(data)
        photos = _existing_photos(unlabelled)
        session.check_model(model)
        load_torch()
        from scenelab.jobs.runs.distill import distill

        return distill(context, model, dataset, loaded, name, photos)


@checked
def cross_validate(
    data: options.Dataset,
    folds: Annotated[int, Field(ge=2), FOLDS],
    name: RunName = None,
    *,
    recipe: options.Recipe = None,
    settings: options.Settings = (),
    workers: options.TrainingWorkers = None,
    engine: options.RecipeEngine = None,
    workspace: options.Workspace = None,
    progress: options.Progress = True,
) -> "results.CrossValidationResult":
    """Trains and evaluates once for each fold of an ingested data set, as `run --folds` does."""
    with open_session(workspace, progress) as session:
        recipe = recipe or stored_fold_recipe(session.workspace, name, settings) or "default"
        loaded = load_recipe(recipe, settings, engine=engine)
        context = session.context(Resources.of(loaded.execution, workers))
        dataset = session.dataset(data)
        load_torch()
        from scenelab.jobs.runs.cross_validate import cross_validate

        return cross_validate(context, dataset, loaded, folds, name)


def _existing_photos(source: str | Path | None) -> str | None:
    from scenelab.pipeline.fetch.sources import check_photos_exist

    return None if source is None else check_photos_exist(str(source))
