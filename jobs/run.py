"""`scenelab run`: ingest, statistics, training and evaluation in one."""

import logging
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from scenelab.jobs.self_training import with_self_labelled
from scenelab.models.class_weights import ClassStatistics
from scenelab.models.errors import InputError
from scenelab.pipeline.compute.placement import Workers, bounds
from scenelab.pipeline.compute.trainers import Trainers
from scenelab.pipeline.data.datasets import Dataset
from scenelab.pipeline.evaluate import EvaluateResult, evaluate
from scenelab.pipeline.fetch.sources import source_name
from scenelab.pipeline.formats.base import EVERYTHING, Selection
from scenelab.pipeline.formats.holdout import BUFFER
from scenelab.pipeline.ingest import IngestResult, ingest
from scenelab.pipeline.potentials import ShowResult, show_potentials
from scenelab.pipeline.recipe import Recipe
from scenelab.pipeline.reports.result import Result
from scenelab.pipeline.reports.tables import Table
from scenelab.pipeline.stats import class_statistics
from scenelab.pipeline.store.digests import digest
from scenelab.pipeline.train import TrainResult, train
from scenelab.pipeline.training.earlier_default import was_started_as
from scenelab.pipeline.training.progress import Step
from scenelab.pipeline.training.run_folder import RunFolder, RunRecord
from scenelab.pipeline.workspace import Workspace, checked_name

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
        trained = self.train
        return [
            *scores,
            *(self.potentials.parts() if self.potentials else []),
            f"Run:    {trained.run}\nModel:  {trained.model}\nMLflow: {trained.mlflow_run_id}\n{report}",
        ]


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
    on_embedded: Callable[[int, int], None] = lambda done, total: None,
    unlabelled: str | None = None,
    on_labelled: Callable[[int, int], None] = lambda done, total: None,
) -> RunResult:
    """Without a `name`, it follows from the data and the recipe, so the same call resumes the same run."""
    if name is not None:
        checked_name(name)
    if workers or recipe.execution.device == "gpu":
        Trainers.choose(workspace, recipe.execution, workers)  # to refuse them before any work
    engine = recipe.execution.engine
    ingested = ingest(
        workspace, source, source_name(str(source)), format, selection, dataset_yaml, skip_bad, engine=engine
    )
    dataset = Dataset.open(workspace, f"{ingested.dataset}@{ingested.version}")
    statistics = class_statistics(dataset, recipe.data.train_splits, recipe.loss, engine)
    log.info(
        "η = %g; %d of %d classes are rare",
        statistics.eta,
        sum(c.rare for c in statistics.classes),
        len(statistics.classes),
    )
    split = evaluation_split(dataset, recipe)
    name = name or run_name(workspace, dataset, recipe) + (f"-{digest(unlabelled)[:4]}" if unlabelled else "")
    if unlabelled:
        dataset, recipe = with_self_labelled(
            workspace, dataset, recipe, name, unlabelled, workers, on_step, on_embedded, on_labelled
        )
    trained = train(
        workspace,
        dataset,
        recipe,
        name,
        workers,
        on_step,
        on_embedded=on_embedded,
        then_evaluated=dataset.sizes()[split],
        on_taught=on_labelled,
    )
    evaluated = evaluate(
        workspace,
        trained.model,
        dataset,
        split,
        bounds(workers)[0] if workers else None,
        on_image,
        engine=engine,
        device=recipe.execution.device,
        keep_seen="if_no_others",
    )
    has_crf = RunRecord.read(RunFolder(workspace.run(name)).record).settled_recipe().model.crf != "none"
    shown = show_potentials(workspace, trained.model) if has_crf else None
    return RunResult(ingest=ingested, stats=statistics, train=trained, evaluate=evaluated, potentials=shown)


def run_name(workspace: Workspace, dataset: Dataset, recipe: Recipe) -> str:
    """An earlier release may have interrupted the same command under another name."""

    def derived(recipe: Recipe) -> str:
        ending = digest([dataset.manifest.version, recipe.identity()])[:6]
        return f"{dataset.name}-{recipe.model.context}-{ending}"

    for name in workspace.names("runs"):
        with suppress(InputError):  # another run's damage is no reason to stop
            if (
                name.startswith(f"{dataset.name}-")
                and (folder := RunFolder(workspace.run(name))).state() == "unfinished"
            ):
                record = RunRecord.read(folder.record)
                if (
                    name == derived(record.recipe)
                    and was_started_as(record, recipe)
                    and folder.has_progress()
                ):
                    return name
    return derived(recipe)


def evaluation_split(dataset: Dataset, recipe: Recipe) -> str:
    """`test`, else the validation split, else any that was not trained on, else the training data."""
    splits = [split for split in dataset.manifest.splits if split != BUFFER]  # which overlaps training tiles
    present = [split for split in ("test", recipe.data.val_split, *splits) if split in splits]
    return next((str(s) for s in present if s not in recipe.data.train_splits), str(present[0]))
