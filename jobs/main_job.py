"""`scenelab run`: ingest, statistics, training and evaluation in one."""

import logging
from collections.abc import Callable
from pathlib import Path

from pydantic import BaseModel

from scenelab.models.class_weights import ClassStatistics
from scenelab.pipeline.datasets import Dataset
from scenelab.pipeline.evaluate import EvaluateResult, evaluate
from scenelab.pipeline.formats.base import EVERYTHING, Selection
from scenelab.pipeline.ingest import IngestResult, ingest
from scenelab.pipeline.potentials import ShowResult, show_potentials
from scenelab.pipeline.recipe import Recipe
from scenelab.pipeline.runs import RunFolder
from scenelab.pipeline.sharding import digest
from scenelab.pipeline.sources import source_name
from scenelab.pipeline.stats import class_statistics
from scenelab.pipeline.train import TrainResult, settle_workers, train
from scenelab.pipeline.training.placement import Workers, bounds
from scenelab.pipeline.training.progress import Step
from scenelab.pipeline.workspace import Workspace, checked_name

log = logging.getLogger(__name__)


class RunResult(BaseModel):
    ingest: IngestResult
    stats: ClassStatistics
    train: TrainResult
    evaluate: EvaluateResult
    potentials: ShowResult | None
    """For a model with a CRF."""


def run(
    workspace: Workspace,
    source: str | Path,
    recipe: Recipe,
    name: str | None = None,
    workers: Workers | None = None,
    format: str | None = None,
    on_step: Callable[[Step], None] = lambda step: None,
    on_image: Callable[[int, int], None] = lambda done, total: None,
    selection: Selection = EVERYTHING,
    dataset_yaml: Path | None = None,
    skip_bad: bool = False,
) -> RunResult:
    """Without a `name`, it follows from the data and the recipe, so the same call resumes the same run."""
    if name is not None:
        checked_name(name)
    if workers or recipe.execution.device == "gpu":
        settle_workers(workspace, recipe, workers)
    ingested = ingest(workspace, source, source_name(str(source)), format, selection, dataset_yaml, skip_bad)
    dataset = Dataset.open(workspace, f"{ingested.dataset}@{ingested.version}")
    statistics = class_statistics(dataset, recipe.data.train_splits, recipe.loss)
    log.info(
        "η = %g; %d of %d classes are rare",
        statistics.eta,
        sum(c.rare for c in statistics.classes),
        len(statistics.classes),
    )
    trained = train(
        workspace, dataset, recipe, name or run_name(workspace, dataset, recipe), workers, on_step
    )
    split = evaluation_split(dataset, recipe)
    evaluated = evaluate(
        workspace, trained.model, dataset, split, bounds(workers)[0] if workers else None, on_image
    )
    shown = None if recipe.model.crf == "none" else show_potentials(workspace, trained.model)
    return RunResult(ingest=ingested, stats=statistics, train=trained, evaluate=evaluated, potentials=shown)


def run_name(workspace: Workspace, dataset: Dataset, recipe: Recipe) -> str:
    """A run that was interrupted when `default` was the recipe `resnet18` is still found."""
    name, former = (
        f"{dataset.name}-{recipe.model.context}-{digest([dataset.manifest.version, one.identity()])[:6]}"
        for one in (recipe, recipe.plain())
    )
    folder = RunFolder(workspace.run(former))
    return (
        former
        if folder.predates_set_up() and folder.state() == "unfinished" and folder.has_progress()
        else name
    )


def evaluation_split(dataset: Dataset, recipe: Recipe) -> str:
    """`test`, else the validation split, else any that was not trained on, else the training data."""
    present = [
        s for s in ("test", recipe.data.val_split, *dataset.manifest.splits) if s in dataset.manifest.splits
    ]
    return next((str(s) for s in present if s not in recipe.data.train_splits), str(present[0]))
