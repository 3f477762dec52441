"""`scenelab run`: ingest, statistics, training and evaluation in one."""

import logging
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from scenelab.jobs.runs.self_training import with_self_labelled
from scenelab.models.errors import InputError
from scenelab.models.losses.class_weights import ClassStatistics
from scenelab.pipeline.context import Context
from scenelab.pipeline.data.class_counts import class_statistics
from scenelab.pipeline.data.datasets import Dataset
from scenelab.pipeline.evaluate.stage import EvaluateOptions, EvaluateResult, evaluate
from scenelab.pipeline.fetch.sources import source_name
from scenelab.pipeline.formats.holdout import BUFFER
from scenelab.pipeline.ingest.options import AS_FOUND, SourceOptions
from scenelab.pipeline.ingest.stage import IngestResult, ingest
from scenelab.pipeline.potentials.stage import ShowResult, show_potentials
from scenelab.pipeline.recipe import Recipe
from scenelab.pipeline.reports.result import Result
from scenelab.pipeline.reports.tables import Table
from scenelab.pipeline.storage.digests import digest
from scenelab.pipeline.storage.workspace import Workspace, checked_name, name_from
from scenelab.pipeline.tracking.run_folder import RunFolder, RunRecord
from scenelab.pipeline.train.stage import TrainOptions, TrainResult, train

log = logging.getLogger(__name__)


class RunResult(Result):
    ingest: IngestResult
    stats: ClassStatistics
    train: TrainResult
    evaluate: EvaluateResult
    potentials: ShowResult | None
    """For a model with a CRF."""

    def parts(self) -> list[str | Table]:
        *scores, report = self.evaluate.parts()
        return [
            *scores,
            *(self.potentials.parts() if self.potentials else []),
            run_lines(self.train, report),
        ]


def run_lines(trained: TrainResult, report: str | Table) -> str:
    """Returns the last lines of a summary, which say where a run's results are."""
    return f"Run:    {trained.run}\nModel:  {trained.model}\nMLflow: {trained.mlflow_run_id}\n{report}"


def run(
    context: Context,
    source: str | Path,
    recipe: Recipe,
    name: str | None = None,
    options: SourceOptions = AS_FOUND,
    unlabelled: str | None = None,
) -> RunResult:
    """Ingests a source, trains on it and evaluates the model.

    Without a `name`, it follows from the data and the recipe, so the same call resumes the same run.
    """
    workspace = context.workspace
    if name is not None:
        checked_name(name)
    dataset, ingested = ingest_for_training(context, source, options)
    statistics = class_statistics(context, dataset, recipe.data.train_splits, recipe.loss)
    log.info(
        "η = %g; %d of %d classes are rare",
        statistics.eta,
        sum(c.rare for c in statistics.classes),
        len(statistics.classes),
    )
    split = evaluation_split(dataset, recipe)
    if name is None:
        name = run_name(dataset, recipe) + (f"-{digest(unlabelled)[:4]}" if unlabelled else "")
        _mention_unfinished_runs(workspace, dataset, name)
    if unlabelled:
        dataset, recipe = with_self_labelled(context, dataset, recipe, name, unlabelled)
    trained, evaluated = train_and_evaluate(
        context, dataset, recipe, name, EvaluateOptions(split, "if_no_others")
    )
    has_crf = RunRecord.read(RunFolder(workspace.run(name)).record).settled_recipe().model.crf != "none"
    shown = show_potentials(context, trained.model) if has_crf else None
    return RunResult(ingest=ingested, stats=statistics, train=trained, evaluate=evaluated, potentials=shown)


def ingest_for_training(
    context: Context, source: str | Path, options: SourceOptions
) -> tuple[Dataset, IngestResult]:
    """Ingests a source under its usual name, after refusing machines on which no training could follow."""
    executor = context.executor()
    if context.resources.workers or context.resources.device == "gpu":
        executor.check_workers()
    ingested = ingest(context, source, source_name(str(source)), options)
    return Dataset.open(context.workspace, f"{ingested.dataset}@{ingested.version}"), ingested


def train_and_evaluate(
    context: Context,
    dataset: Dataset,
    recipe: Recipe,
    name: str,
    evaluation: EvaluateOptions,
    tags: Mapping[str, str] | None = None,
) -> tuple[TrainResult, EvaluateResult]:
    """Trains the run `name` or resumes it, and evaluates its model on the same data set."""
    trained = train(context, dataset, recipe, name, TrainOptions(tags, dataset.sizes()[evaluation.split]))
    return trained, evaluate(context, name, dataset, evaluation)


def run_name(dataset: Dataset, recipe: Recipe) -> str:
    """Returns the name that follows from the data and the recipe."""
    ending = digest([dataset.manifest.version, recipe.identity()])[:6]
    return f"{dataset.name}-{name_from(recipe.model.network or recipe.model.context)}-{ending}"


def _mention_unfinished_runs(workspace: Workspace, dataset: Dataset, new_name: str) -> None:
    """After an upgrade the same command may mean another recipe, and so miss its interrupted run."""
    if RunFolder(workspace.run(new_name)).record.exists():
        return
    for name in workspace.names("runs"):
        if not re.fullmatch(rf"{re.escape(dataset.name)}-\w+-[0-9a-f]{{6}}(-[0-9a-f]{{4}})?", name):
            continue
        folder = RunFolder(workspace.run(name))
        with suppress(InputError):  # another run's damage is no reason to stop
            is_interrupted = folder.state() == "unfinished" and folder.has_progress()
            if is_interrupted and RunRecord.read(folder.record).dataset_version == dataset.manifest.version:
                log.warning(
                    "This is a new run. The unfinished run %s on the same data has another recipe. "
                    "To resume that one, give --name %s without --recipe and --set",
                    name,
                    name,
                )


def evaluation_split(dataset: Dataset, recipe: Recipe) -> str:
    """Returns `test`, else the validation split, else any that was not trained on, else a training split."""
    splits = [split for split in dataset.manifest.splits if split != BUFFER]  # which overlaps training tiles
    present = [split for split in ("test", recipe.data.val_split, *splits) if split in splits]
    return next((str(s) for s in present if s not in recipe.data.train_splits), str(present[0]))
