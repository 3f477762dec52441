"""Trains a study's runs, each after the run it starts from: in turn, or side by side on Ray Tune."""

import logging
import math
import os
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple
from unittest.mock import patch

from scenelab.jobs.runs.run import train_and_evaluate
from scenelab.jobs.studies.plan import PlannedRun
from scenelab.models.errors import ExplainedError
from scenelab.pipeline.compute import connection
from scenelab.pipeline.compute.capacity import Capacity
from scenelab.pipeline.compute.executor import Notice
from scenelab.pipeline.compute.placement import concurrent_trainings
from scenelab.pipeline.compute.resources import Resources, Workers, bounds
from scenelab.pipeline.compute.this_computer import core_count, memory_limit
from scenelab.pipeline.context import Context
from scenelab.pipeline.data.class_counts import class_statistics
from scenelab.pipeline.data.datasets import Dataset
from scenelab.pipeline.evaluate.stage import EvaluateOptions
from scenelab.pipeline.storage.credentials import redacted
from scenelab.pipeline.tracking.run_folder import RunFolder, RunRecord
from scenelab.pipeline.tracking.runs import Tracker, log_if_reachable
from scenelab.pipeline.train.phases import NETWORK_STAGE
from scenelab.pipeline.train.stage import Paused, TrainOptions, train

log = logging.getLogger(__name__)

START_FAILED = "the variant that it starts from failed."
SMALL_STUDY = 2000  # images seen in all epochs of all runs
MOST_STATUSES_SHOWN = 4


@dataclass(frozen=True)
class Setup:
    """What all of a study's runs share."""

    dataset: Dataset
    split: str | None
    """Each run is evaluated on it. A search's trials have none, as they are only validated."""
    workers: Workers
    tags: dict[str, str]
    share: float = 1
    """How much of its training a trial is to do."""

    def resources_of(self, run: PlannedRun) -> Resources:
        """Returns the run's engine and device, with the study's workers."""
        return Resources.of(run.recipe.execution, self.workers)


class Status(NamedTuple):
    run: str
    share: float
    """How much of it is done."""
    text: str


class _Board:
    """Reports the study's progress, and keeps the cause of each run that has failed."""

    def __init__(self, context: Context, runs: int) -> None:
        self.context = context
        self.runs = runs
        self.ended = 0
        self.statuses: dict[str, Status] = {}
        self.failures: dict[str, str] = {}

    def update(self, status: Status) -> None:
        earlier = self.statuses.get(status.run, status)
        self.statuses[status.run] = status._replace(share=max(status.share, earlier.share))
        self._report()

    def end(self, run: PlannedRun, failure: str | None) -> None:
        if failure:
            self.failures[run.name] = failure
            log.warning("%s failed: %s", run.variant, failure)
        else:
            is_finished = RunFolder(self.context.workspace.run(run.name)).has_model()
            verb = "Finished" if is_finished else "Paused"
            log.info("%s %s, seed %d", verb, run.variant, run.recipe.train.seed)
        self.ended += 1
        self.statuses.pop(run.name, None)
        self._report()

    def _report(self) -> None:
        statuses = list(self.statuses.values())
        done = self.ended + 0.99 * sum(status.share for status in statuses)
        detail = "; ".join(status.text for status in statuses[:MOST_STATUSES_SHOWN])
        self.context.progress(
            "Study", int(1000 * done), 1000 * self.runs, f"{done / self.runs:.0%}  {detail}"
        )


def run_all(context: Context, setup: Setup, runs: list[PlannedRun]) -> dict[str, str]:
    """Trains the runs, and evaluates them if the setup has a split. Returns the cause of each that failed."""
    on_ray = _runs_on_ray(context, setup, runs)
    for splits in {run.recipe.data.train_splits for run in runs}:
        class_statistics(context, setup.dataset, splits)
    board = _Board(context, len(runs))
    for generation in _generations(runs):
        for run in generation:
            if run.after in board.failures:
                board.end(run, START_FAILED)
        ready = [run for run in generation if run.name not in board.failures]
        if on_ray and ready:
            _run_on_tune(context, setup, ready, board)
        else:
            for run in ready:
                own = replace(context, resources=setup.resources_of(run))
                board.end(run, _attempt(own, setup, run, board.update))
    return board.failures


def _generations(runs: list[PlannedRun]) -> Iterator[list[PlannedRun]]:
    """Yields the runs that start from none of the others, then those that start from these, and so on."""
    while names := {run.name for run in runs}:
        yield [run for run in runs if run.after not in names]
        runs = [run for run in runs if run.after in names]


def _runs_on_ray(context: Context, setup: Setup, runs: list[PlannedRun]) -> bool:
    """Whether the runs train side by side on Ray, as they do if several are long enough to gain from it.

    It refuses workers or devices that cannot be had.
    """
    requests = {setup.resources_of(run) for run in runs}
    is_long = len(runs) > 1 and sum(_images_seen(setup.dataset, run) for run in runs) > SMALL_STUDY
    if is_long:
        requests = {resources.preferring(local=False) for resources in requests}
    executors = [Context(context.workspace, resources).executor() for resources in requests]
    for executor in executors:
        executor.check_workers()
    return not all(executor.is_local for executor in executors)


def _images_seen(dataset: Dataset, run: PlannedRun) -> float:
    """Returns the images in all of a run's epochs. A run that chooses its epochs counts as long."""
    recipe = run.recipe
    if "train.epochs" in recipe.open_keys():
        return math.inf
    return recipe.train.epochs * len(dataset.images(recipe.data.train_splits))


def _run_on_tune(context: Context, setup: Setup, runs: list[PlannedRun], board: _Board) -> None:
    from scenelab.pipeline.compute.ray_tune import Ended, run_trials

    workspace = context.workspace
    capacity = Capacity.read()
    on_gpus = any(capacity.uses_gpus(setup.resources_of(run).device) for run in runs)
    least_workers, most_workers = bounds(setup.workers)
    at_once = min(len(runs), concurrent_trainings(capacity, on_gpus, least_workers, memory_limit()))
    # On one computer's CPUs, a task can train by itself. Elsewhere it drives workers on other nodes.
    trains_in_task = connection.is_private() and not on_gpus and most_workers == 1
    environment = _task_environment()

    def work(index: int, send: Callable[[Any], None]) -> str | None:
        run = runs[index]
        resources = replace(setup.resources_of(run).preferring(local=trains_in_task), concurrent_jobs=at_once)
        with patch.dict(os.environ, environment), _WarningForwarder(run.variant, send):
            return _attempt(Context(workspace, resources), setup, run, send)

    def on_event(event: Status | Ended) -> None:
        if isinstance(event, Ended):
            board.end(runs[event.trial], event.failure)
        else:
            board.update(event)

    run_trials(work, len(runs), at_once, on_event)


def _task_environment() -> dict[str, str]:
    """Returns the driver's variables that a task needs. They go with the work, which Ray does not log."""
    prefixes = ("MLFLOW_", "AWS_", "HF_")
    access = {name: value for name, value in os.environ.items() if name.startswith(prefixes)}
    return access | {"OMP_NUM_THREADS": str(core_count())}


class _WarningForwarder(logging.Handler):
    """Sends the warnings of a block to the driver."""

    def __init__(self, variant: str, send: Callable[[Notice], None]) -> None:
        super().__init__(logging.WARNING)
        self.variant = variant
        self.send = send

    def __enter__(self) -> None:
        logging.getLogger("scenelab").addHandler(self)

    def __exit__(self, *_: object) -> None:
        logging.getLogger("scenelab").removeHandler(self)

    def emit(self, record: logging.LogRecord) -> None:
        self.send(Notice(record.levelno, f"{self.variant}: {record.getMessage()}"))


def _attempt(
    context: Context, setup: Setup, run: PlannedRun, on_status: Callable[[Status], None]
) -> str | None:
    """Trains a run, and returns the cause of its failure, if it has failed."""
    context = replace(context, progress=partial(_send_status, run, setup.share, on_status))
    tags = setup.tags | {"scenelab.variant": run.variant}
    try:
        if setup.split is None:
            _train_trial(context, setup, run, tags)
        else:
            evaluation = EvaluateOptions(setup.split, "if_no_others", from_features=True)
            train_and_evaluate(context, setup.dataset, run.recipe, run.name, evaluation, tags)
    except ExplainedError as error:
        return redacted(f"{error.subject}: {error.cause} Fix: {error.fix}")
    except Exception as error:
        print(redacted(traceback.format_exc()), file=sys.stderr)
        last_line = str(error).strip().rpartition("\n")[2]
        return redacted(f"{type(error).__name__}: {last_line}")
    return None


def _send_status(
    run: PlannedRun,
    goal: float,
    send: Callable[[Status], None],
    stage: str,
    done: int,
    total: int,
    detail: str,
) -> None:
    share = min(1, done / total / goal) if stage == NETWORK_STAGE else 0  # which takes most of the time
    send(Status(run.name, share, f"{run.variant}: {stage.lower()}, {detail.partition('  ')[0]}"))


def _train_trial(context: Context, setup: Setup, run: PlannedRun, tags: dict[str, str]) -> None:
    """Trains it to the setup's share, and adds its score there to its curve in MLflow."""
    folder = RunFolder(context.workspace.run(run.name))
    with suppress(Paused):
        train(context, setup.dataset, run.recipe, run.name, TrainOptions(tags, pause_at=setup.share))
    if (score := folder.scores().get(setup.share)) is not None:
        run_id = RunRecord.read(folder.record).mlflow_run_id
        point = partial(Tracker.log_metrics, values={"search/mean_iou": score}, step=int(100 * setup.share))
        log_if_reachable(context.workspace, run_id, run.name, point)
