"""Ablation studies, and comparisons of finished runs."""

import json
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from pydantic import Field, NonNegativeInt

from scenelab.api import options
from scenelab.api.declarations import Argument, Option, checked
from scenelab.api.session import Session, load_torch, open_session
from scenelab.jobs.studies.file import BUILT_IN
from scenelab.models.errors import InputError
from scenelab.pipeline.compute.resources import Resources
from scenelab.pipeline.recipe import flatten

if TYPE_CHECKING:
    from scenelab.api import results
    from scenelab.jobs.studies.plan import Study
    from scenelab.pipeline.data.datasets import Dataset

StudyReference = Annotated[str | Path, Argument(f"A YAML file, or one of {', '.join(BUILT_IN)}.", "STUDY")]
Datasets = Annotated[str | Sequence[str], Option("A data set to run the study on.", "DATASET")]
StudySettings = Annotated[
    Mapping[str, Any] | str | Sequence[str],
    Option("Change a recipe key in every variant, or in those that match.", "[VARIANT:]KEY=VALUE", "--set"),
]
StudyRecipe = Annotated[str | Path | None, Option("Use this in place of the study's recipe.", "RECIPE")]
Only = Annotated[str | Iterable[str], options.LISTED, Option("Train only these; * is a wildcard.", "VARIANT")]
Seeds = Annotated[
    Iterable[NonNegativeInt], options.LISTED, Option("In place of the study's seeds.", "N", "--seed")
]
Budget = Annotated[
    str | None, Option("Apply one of the study's `budgets`, such as cpu for the study paper.", "NAME")
]
Split = Annotated[str | None, Option("The split to compare on. Default: test, or else val.", "SPLIT")]


@checked
def ablate(
    study: StudyReference,
    data: Datasets,
    *,
    settings: StudySettings = (),
    recipe: StudyRecipe = None,
    only: Only = (),
    seeds: Seeds = (),
    budget: Budget = None,
    split: Split = None,
    keep_seen: options.KeepSeen = False,
    workers: Annotated[int | None, Field(ge=1), Option("Processes of each run. Default: 1.", "N")] = None,
    engine: options.RecipeEngine = None,
    workspace: options.Workspace = None,
    progress: options.Progress = True,
) -> "results.AblateResult | results.PooledResult":
    """Trains a study's variants, and compares them. Repeat it to resume.

    A list of data sets is pooled. A variant that fails raises nothing: its `status` is "failed".
    """
    with open_session(workspace, progress) as session:
        planned = _load_study(study, settings, recipe, only, seeds, budget, engine)
        context = session.context(Resources(engine or "auto", workers))
        datasets = _open_datasets(session, data)
        load_torch()
        from scenelab.jobs.studies.ablate import ablate, list_runs
        from scenelab.jobs.studies.pooling import PooledResult

        for later in datasets[1:]:  # so that a mistake shows before the first data set's trainings
            list_runs(session.workspace, planned, later, split, keep_seen)
        studies = [ablate(context, planned, dataset, split, keep_seen) for dataset in datasets]
        return studies[0] if isinstance(data, str) else PooledResult.of(list(studies))


@checked
def plan_study(
    study: StudyReference,
    data: Datasets,
    *,
    settings: StudySettings = (),
    recipe: StudyRecipe = None,
    only: Only = (),
    seeds: Seeds = (),
    budget: Budget = None,
    split: Split = None,
    keep_seen: options.KeepSeen = False,
    workspace: options.Workspace = None,
    progress: options.Progress = True,
) -> "results.ListedRuns":
    """Checks a study and lists its runs without training any, as `ablate --dry-run` does."""
    with open_session(workspace, progress) as session:
        planned = _load_study(study, settings, recipe, only, seeds, budget)
        datasets = _open_datasets(session, data)
        load_torch()
        from scenelab.jobs.studies.ablate import ListedRuns, list_runs

        runs = []
        for dataset in datasets:
            runs += list_runs(session.workspace, planned, dataset, split, keep_seen)
        return ListedRuns(runs=runs)


@checked
def compare(
    models: Annotated[
        str | Path | Iterable[str | Path],
        options.LISTED,
        Argument("Finished runs, other models, or folders of masks. The first is the baseline.", "RUN..."),
    ],
    data: Annotated[str | None, Option("Default: the one that the first run trained on.", "DATASET")] = None,
    *,
    split: Split = None,
    keep_seen: options.KeepSeen = False,
    workers: options.Workers = None,
    engine: options.Engine = "auto",
    workspace: options.Workspace = None,
    progress: options.Progress = True,
) -> "results.ComparisonResult":
    """Compares finished runs on the images that none has seen in training."""
    with open_session(workspace, progress) as session:
        if not models:
            raise InputError("models", "the list is empty.", "give finished runs, with the baseline first.")
        names = [str(model) for model in options.listed(models)]
        context = session.context(Resources(engine, workers))
        dataset = session.dataset(data) if data else None
        load_torch()
        from scenelab.pipeline.evaluate.compare import compare_models

        return compare_models(context, names, dataset, split, "always" if keep_seen else "never")


def _open_datasets(session: Session, data: Datasets) -> list["Dataset"]:
    """Each version counts once, however often it is named."""
    found = {dataset.manifest.version: dataset for dataset in map(session.dataset, options.listed(data))}
    if not found:
        raise InputError("data", "the list is empty.", "give the name of an ingested data set.")
    return list(found.values())


def _load_study(
    study: StudyReference,
    settings: StudySettings,
    recipe: StudyRecipe,
    only: Only,
    seeds: Seeds,
    budget: Budget,
    engine: options.RecipeEngine = None,
) -> "Study":
    from scenelab.jobs.studies.plan import load_study

    if isinstance(settings, Mapping):
        settings = [
            f"{key}={json.dumps(value, default=str)}" for key, value in flatten(dict(settings)).items()
        ]
    overrides = options.listed(settings)
    if engine is not None:
        overrides.append(f"execution.engine={engine}")
    return load_study(study, overrides, str(recipe) if recipe else None, list(only), list(seeds), budget)
