"""Trains a study's runs, each after the run it starts from: in turn, or side by side as Ray tasks."""

import logging
import math
import os
import sys
import traceback
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple
from unittest.mock import patch

from scenelab.jobs.runs.run import train_and_evaluate
from scenelab.jobs.studies.plan import PlannedRun
from scenelab.models.errors import ExplainedError
from scenelab.pipeline.compute import connection, nodes
from scenelab.pipeline.compute.capacity import Capacity
from scenelab.pipeline.compute.resources import Resources, Workers, bounds
from scenelab.pipeline.compute.this_computer import core_count, memory_limit
from scenelab.pipeline.context import Context
from scenelab.pipeline.data.datasets import Dataset
from scenelab.pipeline.evaluate.stage import EvaluateOptions
from scenelab.pipeline.storage.credentials import redacted
from scenelab.pipeline.storage.workspace import Workspace
from scenelab.pipeline.train.phases import NETWORK_STAGE

log = logging.getLogger(__name__)

START_FAILED = "the variant that it starts from failed."
SMALL_STUDY = 2000  # images seen in all epochs of all runs
BYTES_PER_TRAINING = 3 << 30
BYTES_PER_DRIVER = 3 << 29  # its task and Ray Train's controller, both on the driver's node
SECONDS_BETWEEN_REPORTS = 2
MOST_STATUSES_SHOWN = 4

OnRunsDone = Callable[[float, str], None]
"""Takes the number of runs that are done, with the shares of those under way, and a line of detail."""


@dataclass(frozen=True)
class Setup:
    """What all of a study's runs share."""

    workspace: Workspace
    dataset: Dataset
    split: str
    workers: Workers
    tags: dict[str, str]

    def resources_of(self, run: PlannedRun) -> Resources:
        """Returns the run's engine and device, with the study's workers."""
        return Resources.of(run.recipe.execution, self.workers)


class Status(NamedTuple):
    share: float
    """How much of one run is done."""
    text: str


def slots(capacity: Capacity, on_gpus: bool, workers: int, driver_memory: float) -> int:
    """Returns how many runs train at once.

    Each worker gets a GPU, or else a core: two trainings on two cores do more than one on both.
    """
    fitting = [capacity.most("GPU" if on_gpus else "CPU") / workers, driver_memory / BYTES_PER_DRIVER]
    if not on_gpus:
        fitting.append(capacity.most("memory") / BYTES_PER_TRAINING / workers)
    return max(1, int(min(fitting)))


def runs_on_ray(setup: Setup, runs: list[PlannedRun]) -> bool:
    """Whether the runs train side by side on Ray, as they do if several are long enough to gain from it.

    It refuses workers or devices that cannot be had.
    """
    requests = {setup.resources_of(run) for run in runs}
    if len(runs) > 1 and sum(_images_seen(setup.dataset, run) for run in runs) > SMALL_STUDY:
        requests = {resources.preferring(local=False) for resources in requests}
    executors = [Context(setup.workspace, resources).executor() for resources in requests]
    for executor in executors:
        executor.check_workers()
    return not all(executor.is_local for executor in executors)


def _images_seen(dataset: Dataset, run: PlannedRun) -> float:
    """Returns the images in all of a run's epochs. A run that chooses its epochs counts as long."""
    recipe = run.recipe
    if "train.epochs" in recipe.open_keys():
        return math.inf
    return recipe.train.epochs * len(dataset.images(recipe.data.train_splits))


def run_all(setup: Setup, runs: list[PlannedRun], on_ray: bool, on_progress: OnRunsDone) -> dict[str, str]:
    """Trains and evaluates the runs. Returns the cause of each one that failed."""
    if on_ray:
        return _RayScheduler(setup, runs).run(on_progress)
    return _run_in_turn(setup, runs, on_progress)


def _run_in_turn(setup: Setup, runs: list[PlannedRun], on_progress: OnRunsDone) -> dict[str, str]:
    def on_status(done: int, status: Status) -> None:
        on_progress(done + status.share, status.text)

    failures: dict[str, str] = {}
    for done, run in enumerate(runs):
        if run.after in failures:
            failures[run.name] = START_FAILED
        else:
            cause = _attempt(setup, run, setup.resources_of(run), partial(on_status, done))
            _record_end(run, cause, failures)
    on_progress(len(runs), "")
    return failures


def _record_end(run: PlannedRun, cause: str | None, failures: dict[str, str]) -> None:
    if cause:
        failures[run.name] = cause
        log.warning("%s failed: %s", run.variant, cause)
    else:
        log.info("Finished %s, seed %d", run.variant, run.recipe.train.seed)


class _RayScheduler:
    """Keeps as many runs going as the cluster holds. Each is a Ray task on the driver's node."""

    def __init__(self, setup: Setup, runs: list[PlannedRun]) -> None:
        import ray
        from ray.util.queue import Queue

        capacity = Capacity.read()
        on_gpus = any(capacity.uses_gpus(setup.resources_of(run).device) for run in runs)
        least_workers, most_workers = bounds(setup.workers)
        self.setup = setup
        self.slots = slots(capacity, on_gpus, least_workers, memory_limit())
        # On one computer's CPUs, a task can train by itself. Elsewhere it drives workers on other nodes.
        self.trains_in_task = connection.is_private() and not on_gpus and most_workers == 1

        on_this_node = {"num_cpus": 0, "label_selector": nodes.this_node()}
        self.task = ray.remote(max_retries=2, **on_this_node)(_attempt_in_task)
        self.events = Queue(actor_options=on_this_node)
        self.waiting = list(runs)
        self.running: dict[Any, PlannedRun] = {}
        self.statuses: dict[str, Status] = {}
        self.failures: dict[str, str] = {}

    def run(self, on_progress: OnRunsDone) -> dict[str, str]:
        import ray

        total = len(self.waiting)
        try:
            while self.waiting or self.running:
                self._start_ready_runs()
                self._collect_finished_run()
                statuses = self._running_statuses()
                ended = total - len(self.waiting) - len(self.running)
                done = ended + sum(status.share for status in statuses)
                on_progress(done, "; ".join(status.text for status in statuses[:MOST_STATUSES_SHOWN]))
        finally:
            for task in self.running:  # after Ctrl-C they would go on, in a Ray that outlives this call
                ray.cancel(task, force=True)
            self.events.shutdown(force=True)
        return self.failures

    def _start_ready_runs(self) -> None:
        unfinished = {run.name for run in (*self.waiting, *self.running.values())}
        ready = [run for run in self.waiting if run.after not in unfinished]
        for run in ready[: self.slots - len(self.running)]:
            self.waiting.remove(run)
            if run.after in self.failures:
                self.failures[run.name] = START_FAILED
                continue
            if not self.running and len(ready) == 1:  # all pending runs depend on it, so it takes every core
                concurrent_jobs = 1
            else:
                concurrent_jobs = min(self.slots, 1 + len(self.running) + len(self.waiting))
            resources = self.setup.resources_of(run).preferring(local=self.trains_in_task)
            resources = replace(resources, concurrent_jobs=concurrent_jobs)
            task = self.task.remote(self.setup, run, resources, self.events, _task_environment())
            self.running[task] = run

    def _collect_finished_run(self) -> None:
        """Waits a moment for a run to end."""
        import ray

        if not self.running:
            return
        finished, _ = ray.wait(list(self.running), timeout=SECONDS_BETWEEN_REPORTS)
        for task in finished:
            run = self.running.pop(task)
            try:
                cause = ray.get(task)
            except ray.exceptions.WorkerCrashedError:
                cause = "its process ended three times, perhaps for want of memory."
            except ray.exceptions.OutOfMemoryError:
                cause = "the driver's node ran out of memory."
            _record_end(run, cause, self.failures)

    def _running_statuses(self) -> list[Status]:
        """Reads what the tasks have sent, logs their warnings, and returns their latest statuses."""
        for name, event in self.events.get_nowait_batch(self.events.size()):
            if isinstance(event, Status):
                self.statuses[name] = event
            else:
                log.warning("%s: %s", name, event)
        return [self.statuses[run.name] for run in self.running.values() if run.name in self.statuses]


def _task_environment() -> dict[str, str]:
    """Returns the driver's variables that a task needs. They go as an argument, which Ray does not log."""
    prefixes = ("MLFLOW_", "AWS_", "HF_")
    access = {name: value for name, value in os.environ.items() if name.startswith(prefixes)}
    return access | {"OMP_NUM_THREADS": str(core_count())}


class _WarningForwarder(logging.Handler):
    def __init__(self, send: Callable[[str], None]) -> None:
        super().__init__(logging.WARNING)
        self.send = send

    def emit(self, record: logging.LogRecord) -> None:
        self.send(record.getMessage())


def _attempt_in_task(
    setup: Setup, run: PlannedRun, resources: Resources, events: Any, environment: dict[str, str]
) -> str | None:
    """As `_attempt`, and sends its status and its warnings to the driver."""
    logger = logging.getLogger("scenelab")
    handler = _WarningForwarder(lambda text: events.put((run.variant, text)))
    logger.addHandler(handler)
    try:
        with patch.dict(os.environ, environment):
            return _attempt(setup, run, resources, lambda status: events.put((run.name, status)))
    finally:
        logger.removeHandler(handler)


def _attempt(
    setup: Setup, run: PlannedRun, resources: Resources, on_status: Callable[[Status], None]
) -> str | None:
    """Trains and evaluates one run. Returns the cause of its failure, if it fails."""
    share = 0.0

    def progress(stage: str, done: int, total: int, detail: str) -> None:
        nonlocal share
        if stage == NETWORK_STAGE:  # which takes nearly all of the time
            share = done / total
        on_status(Status(0.99 * share, f"{run.variant}: {stage.lower()}, {detail.partition('  ')[0]}"))

    context = Context(setup.workspace, resources, progress)
    evaluation = EvaluateOptions(setup.split, "if_no_others", from_features=True)
    tags = setup.tags | {"scenelab.variant": run.variant}
    try:
        train_and_evaluate(context, setup.dataset, run.recipe, run.name, evaluation, tags)
    except ExplainedError as error:
        return redacted(f"{error.subject}: {error.cause} Fix: {error.fix}")
    except Exception as error:
        print(redacted(traceback.format_exc()), file=sys.stderr)
        last_line = str(error).strip().rpartition("\n")[2]
        return redacted(f"{type(error).__name__}: {last_line}")
    return None
