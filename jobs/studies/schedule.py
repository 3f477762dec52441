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
from scenelab.pipeline.compute.choice import in_workspace, uses_ray
from scenelab.pipeline.compute.placement import uses_gpus
from scenelab.pipeline.compute.resources import Resources, Workers, bounds
from scenelab.pipeline.compute.this_computer import own_cores, own_memory
from scenelab.pipeline.context import Context
from scenelab.pipeline.data.datasets import Dataset
from scenelab.pipeline.evaluate.stage import EvaluateOptions
from scenelab.pipeline.storage.credentials import redacted
from scenelab.pipeline.storage.workspace import Workspace

log = logging.getLogger(__name__)

START_FAILED = "the variant that it starts from failed."
SMALL_STUDY = 2000  # images seen in all epochs of all runs
BYTES_PER_TRAINING = 3 << 30
BYTES_PER_DRIVER = 3 << 29  # its task and Ray Train's controller, both on the driver's node


@dataclass(frozen=True)
class Setting:
    """What all of a study's runs share."""

    workspace: Workspace
    dataset: Dataset
    split: str
    workers: Workers
    tags: dict[str, str]


class Status(NamedTuple):
    share: float
    """Of one run."""
    text: str


def slots(capacity: Capacity, on_gpus: bool, workers: int, driver_memory: float) -> int:
    """Each worker gets a GPU, or else a core: two trainings on two cores do more than one on both."""
    fitting = [capacity.most("GPU" if on_gpus else "CPU") / workers, driver_memory / BYTES_PER_DRIVER]
    if not on_gpus:
        fitting.append(capacity.most("memory") / BYTES_PER_TRAINING / workers)
    return max(1, int(min(fitting)))


def runs_side_by_side(setting: Setting, runs: list[PlannedRun]) -> bool:
    """Whether the runs train on Ray, as they do if several are long enough to gain from it.

    It refuses workers or devices that cannot be had.
    """
    dataset = setting.dataset
    seen = sum(
        math.inf
        if "train.epochs" in r.open_keys()
        else r.train.epochs * len(dataset.images(r.data.train_splits))
        for r in (run.recipe for run in runs)
    )
    executors = [
        in_workspace(
            setting.workspace, asked, uses_ray(asked, True, lambda: len(runs) > 1 and seen > SMALL_STUDY)
        )
        for asked in {Resources.of(run.recipe.execution, setting.workers) for run in runs}
    ]
    for executor in executors:
        executor.check_workers()
    return not all(executor.is_local for executor in executors)


def run_all(
    setting: Setting, runs: list[PlannedRun], side_by_side: bool, on_progress: Callable[[float, str], None]
) -> dict[str, str]:
    """Trains and evaluates. Returns the cause of each run that failed. Progress is counted in runs."""
    return (_side_by_side if side_by_side else _in_turn)(setting, runs, on_progress)


def _in_turn(
    setting: Setting, runs: list[PlannedRun], on_progress: Callable[[float, str], None]
) -> dict[str, str]:
    def on_status(done: int, status: Status) -> None:
        on_progress(done + status.share, status.text)

    failures: dict[str, str] = {}
    for done, run in enumerate(runs):
        if run.after in failures:
            failures[run.name] = START_FAILED
        else:
            resources = Resources.of(run.recipe.execution, setting.workers)
            _note(run, _attempt(setting, run, resources, partial(on_status, done)), failures)
    on_progress(len(runs), "")
    return failures


def _note(run: PlannedRun, cause: str | None, failures: dict[str, str]) -> None:
    if cause:
        failures[run.name] = cause
        log.warning("%s failed: %s", run.variant, cause)
    else:
        log.info("Finished %s, seed %d", run.variant, run.recipe.train.seed)


def _side_by_side(
    setting: Setting, runs: list[PlannedRun], on_progress: Callable[[float, str], None]
) -> dict[str, str]:
    """As many at once as the cluster holds."""
    import ray
    from ray.util.queue import Queue

    capacity, here = Capacity.read(), {"num_cpus": 0, "label_selector": nodes.this_node()}
    on_gpus = any(uses_gpus(capacity, run.recipe.execution.device) for run in runs)
    room, events = (
        slots(capacity, on_gpus, bounds(setting.workers)[0], own_memory()),
        Queue(actor_options=here),
    )
    # As arguments, which Ray does not log. A task's own environment is that of its node.
    access = {
        name: value for name, value in os.environ.items() if name.startswith(("MLFLOW_", "AWS_", "HF_"))
    }
    access["OMP_NUM_THREADS"] = str(own_cores())
    # On one computer's CPUs, a task can train by itself. Elsewhere it drives workers on other nodes.
    trains_in_task = connection.is_private() and not on_gpus and bounds(setting.workers)[1] == 1
    task = ray.remote(max_retries=2, **here)(_as_task)
    waiting, statuses = list(runs), dict[str, Status]()
    running: dict[Any, PlannedRun] = {}
    failures: dict[str, str] = {}
    try:
        while waiting or running:
            unfinished = {run.name for run in (*waiting, *running.values())}
            ready = [run for run in waiting if run.after not in unfinished]
            for run in ready[: room - len(running)]:
                waiting.remove(run)
                if run.after in failures:
                    failures[run.name] = START_FAILED
                else:
                    # If it is alone, all pending runs depend on it, so it may take every core.
                    alone = not running and len(ready) == 1
                    together = 1 if alone else min(room, 1 + len(running) + len(waiting))
                    asked = Resources.of(run.recipe.execution, setting.workers).preferring(
                        local=trains_in_task
                    )
                    resources = replace(asked, concurrent_jobs=together)
                    running[task.remote(setting, run, resources, events, access)] = run
            for finished in ray.wait(list(running), timeout=2)[0] if running else []:
                run = running.pop(finished)
                try:
                    cause = ray.get(finished)
                except ray.exceptions.WorkerCrashedError:
                    cause = "its process ended three times, perhaps for want of memory."
                except ray.exceptions.OutOfMemoryError:
                    cause = "the driver's node ran out of memory."
                _note(run, cause, failures)
            for name, event in events.get_nowait_batch(events.size()):
                if isinstance(event, Status):
                    statuses[name] = event
                else:
                    log.warning("%s: %s", name, event)
            now = [statuses[run.name] for run in running.values() if run.name in statuses]
            done = len(runs) - len(waiting) - len(running) + sum(status.share for status in now)
            on_progress(done, "; ".join(status.text for status in now[:4]))
    finally:
        for unwanted in running:  # after Ctrl-C they would go on, in a Ray that outlives this call
            ray.cancel(unwanted, force=True)
        events.shutdown(force=True)
    return failures


class _Forward(logging.Handler):
    def __init__(self, send: Callable[[str], None]) -> None:
        super().__init__(logging.WARNING)
        self.send = send

    def emit(self, record: logging.LogRecord) -> None:
        self.send(record.getMessage())


def _as_task(
    setting: Setting, run: PlannedRun, resources: Resources, events: Any, access: dict[str, str]
) -> str | None:
    logger = logging.getLogger("scenelab")
    logger.addHandler(handler := _Forward(lambda text: events.put((run.variant, text))))
    try:
        with patch.dict(os.environ, access):
            return _attempt(setting, run, resources, lambda now: events.put((run.name, now)))
    finally:
        logger.removeHandler(handler)


def _attempt(
    setting: Setting, run: PlannedRun, resources: Resources, on_status: Callable[[Status], None]
) -> str | None:
    """Trains and evaluates one run. Returns the cause of its failure, if it fails."""

    def progress(stage: str, done: int, total: int, detail: str) -> None:
        share = {"Training": done / total, "Training the CRF": 1, "Evaluating": 1}.get(stage, 0)
        on_status(Status(0.99 * share, f"{run.variant}: {stage.lower()}, {detail.partition('  ')[0]}"))

    context = Context(setting.workspace, resources, progress)
    evaluation = EvaluateOptions(setting.split, "if_no_others", from_features=True)
    tags = setting.tags | {"scenelab.variant": run.variant}
    try:
        train_and_evaluate(context, setting.dataset, run.recipe, run.name, evaluation, tags)
    except ExplainedError as error:
        return redacted(f"{error.subject}: {error.cause} Fix: {error.fix}")
    except Exception as error:
        print(redacted(traceback.format_exc()), file=sys.stderr)
        return redacted(f"{type(error).__name__}: {(str(error).strip().splitlines() or [''])[-1]}")
    return None
