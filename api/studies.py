"""Ablation studies, and comparisons of finished runs."""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from scenelab.api.arguments import (
    Settings,
    checked_engine,
    listed,
    resources,
)
from scenelab.api.call import Call, Place, Progress, call, load_torch
from scenelab.models.errors import InputError
from scenelab.pipeline.recipe import Engine, flatten

if TYPE_CHECKING:
    from scenelab.jobs.studies.ablate import AblateResult, ListedRuns
    from scenelab.jobs.studies.plan import Study
    from scenelab.jobs.studies.pooling import PooledResult
    from scenelab.pipeline.data.datasets import Dataset
    from scenelab.pipeline.evaluate.compare import ComparisonResult


def ablate(
    study: str | Path,
    data: str | Sequence[str],
    *,
    settings: Settings = (),
    recipe: str | Path | None = None,
    only: str | Iterable[str] = (),
    seeds: Sequence[int] = (),
    split: str | None = None,
    keep_seen: bool = False,
    workers: int | None = None,
    engine: Engine | None = None,
    workspace: Place = None,
    progress: Progress = True,
) -> AblateResult | PooledResult:
    """Trains a study's variants on an ingested data set, and compares them. The same call resumes it.

    A key of `settings` may start with a variant's name and a colon. A variant that fails raises nothing: its
    `status` says so. A list of data sets gives a `PooledResult`, with a comparison for each.
    """
    with call(workspace, progress) as this:
        planned = _load(study, settings, recipe, only, seeds, engine)
        context = this.context(resources(engine or "auto", workers))
        datasets = _datasets(this, data)
        load_torch()
        from scenelab.jobs.studies.ablate import ablate, list_runs
        from scenelab.jobs.studies.pooling import PooledResult

        for later in datasets[1:]:  # a mistake must not wait for the earlier ones' trainings
            list_runs(this.workspace, planned, later, split, keep_seen)
        results = [ablate(context, planned, dataset, split, keep_seen) for dataset in datasets]
        return results[0] if isinstance(data, str) else PooledResult.of(list(results))


def plan_study(
    study: str | Path,
    data: str | Sequence[str],
    *,
    settings: Settings = (),
    recipe: str | Path | None = None,
    only: str | Iterable[str] = (),
    seeds: Sequence[int] = (),
    split: str | None = None,
    keep_seen: bool = False,
    workspace: Place = None,
    progress: Progress = True,
) -> ListedRuns:
    """Checks a study as `ablate` does, and lists its runs without training any."""
    with call(workspace, progress) as this:
        planned = _load(study, settings, recipe, only, seeds)
        datasets = _datasets(this, data)
        load_torch()
        from scenelab.jobs.studies.ablate import ListedRuns, list_runs

        runs = [list_runs(this.workspace, planned, dataset, split, keep_seen) for dataset in datasets]
        return ListedRuns(runs=[run for some in runs for run in some])


def compare(
    models: Iterable[str | Path],
    data: str | None = None,
    *,
    split: str | None = None,
    keep_seen: bool = False,
    workers: int | None = None,
    engine: Engine = "auto",
    workspace: Place = None,
    progress: Progress = True,
) -> ComparisonResult:
    """Compares finished runs or other models with the first, by default on that one's own data set.

    All are scored on the images that none has seen in training, unless `keep_seen` asks for the whole split.
    """
    with call(workspace, progress) as this:
        if not (names := list(map(str, listed(models)))):
            raise InputError("models", "the list is empty.", "give finished runs, with the baseline first.")
        context = this.context(resources(engine, workers))
        dataset = this.dataset(data) if data else None
        load_torch()
        from scenelab.pipeline.evaluate.compare import compare_models

        return compare_models(context, names, dataset, split, "always" if keep_seen else "never")


def _datasets(this: Call, data: str | Sequence[str]) -> list[Dataset]:
    """Each version counts once, however often it is named."""
    found = {dataset.manifest.version: dataset for dataset in map(this.dataset, listed(data))}
    if not found:
        raise InputError("data", "the list is empty.", "give the name of an ingested data set.")
    return list(found.values())


def _load(
    study: str | Path,
    settings: Settings,
    recipe: str | Path | None,
    only: str | Iterable[str],
    seeds: Sequence[int],
    engine: Engine | None = None,
) -> Study:
    from scenelab.jobs.studies.plan import load_study

    if isinstance(settings, Mapping):
        settings = [
            f"{key}={json.dumps(value, default=str)}" for key, value in flatten(dict(settings)).items()
        ]
    overrides = [*listed(settings), *([f"execution.engine={checked_engine(engine)}"] if engine else [])]
    return load_study(study, overrides, str(recipe) if recipe else None, listed(only), seeds)
