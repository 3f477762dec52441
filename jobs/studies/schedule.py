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

from scenelab.jobs.studies.plan import PlannedRun
from scenelab.models.errors import ExplainedError
from scenelab.pipeline.compute import connection, nodes
from scenelab.pipeline.compute.capacity import Capacity
from scenelab.pipeline.compute.engine import SettledEngine
from scenelab.pipeline.compute.placement import Workers, bounds, uses_gpus
from scenelab.pipeline.compute.this_computer import own_cores, own_memory
from scenelab.pipeline.compute.trainers import Trainers
from scenelab.pipeline.data.datasets import Dataset
from scenelab.pipeline.evaluate import evaluate, is_evaluated
from scenelab.pipeline.store.credentials import redacted
from scenelab.pipeline.train import train
from scenelab.pipeline.training.progress import Step
from scenelab.pipeline.workspace import Workspace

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


def study_engine(
    workspace: Workspace, dataset: Dataset, runs: list[PlannedRun], workers: Workers
) -> SettledEngine:
    """Ray, where several runs are long enough to gain from training side by side.

    It refuses workers or devices that cannot be had.
    """
    seen = sum(
        math.inf
        if "train.epochs" in r.open_keys()
        else r.train.epochs * len(dataset.images(r.data.train_splits))
        for r in (run.recipe for run in runs)
    )
    engines = {
        Trainers.choose(workspace, execution, workers, lambda: len(runs) > 1 and seen > SMALL_STUDY).engine
        for execution in {run.recipe.execution for run in runs}
    }
    return "ray" if "ray" in engines else "local"


def run_all(
    setting: Setting,
    runs: list[PlannedRun],
    on_progress: Callable[[float, str], None],
    engine: SettledEngine = "ray",
) -> dict[str, str]:
    """Trains and evaluates. Returns the cause of each run that failed. Progress is counted in runs."""
    return (_side_by_side if engine == "ray" else _in_turn)(setting, runs, on_progress)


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
            _note(run, _train_and_evaluate(setting, run, 1, partial(on_status, done)), failures)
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
    is_own_worker = connection.is_private() and not on_gpus and bounds(setting.workers)[1] == 1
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
                    # Alone now, it stays alone: whatever still waits, waits for it.
                    alone = not running and len(ready) == 1
                    together = 1 if alone else min(room, 1 + len(running) + len(waiting))
                    running[task.remote(setting, run, together, events, access, is_own_worker)] = run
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
    setting: Setting,
    run: PlannedRun,
    side_by_side: int,
    events: Any,
    access: dict[str, str],
    is_own_worker: bool,
) -> str | None:
    if run.recipe.execution.engine == "auto":
        run = replace(
            run, recipe=run.recipe.changed({"execution.engine": "local" if is_own_worker else "ray"})
        )
    logger = logging.getLogger("scenelab")
    logger.addHandler(handler := _Forward(lambda text: events.put((run.variant, text))))
    try:
        with patch.dict(os.environ, access):
            return _train_and_evaluate(setting, run, side_by_side, lambda now: events.put((run.name, now)))
    finally:
        logger.removeHandler(handler)


def _train_and_evaluate(
    setting: Setting, run: PlannedRun, side_by_side: int, on_status: Callable[[Status], None]
) -> str | None:
    """Returns the cause of a failure."""

    def on_step(step: Step) -> None:
        on_status(Status(0.99 * step.share(), f"{run.variant} epoch {step.epoch}/{step.epochs}"))

    def on_embedded(done: int, total: int) -> None:
        on_status(Status(0, f"{run.variant} storing features {done}/{total}"))

    workspace, dataset, split = setting.workspace, setting.dataset, setting.split
    tags, engine = setting.tags | {"scenelab.variant": run.variant}, run.recipe.execution.engine
    try:
        train(
            workspace,
            dataset,
            run.recipe,
            run.name,
            setting.workers,
            on_step,
            tags,
            side_by_side,
            on_embedded,
        )
        if not is_evaluated(workspace, run.name, dataset, split):
            workers, device = bounds(setting.workers)[0], run.recipe.execution.device
            evaluate(
                workspace,
                run.name,
                dataset,
                split,
                workers,
                engine=engine,
                from_features=True,
                device=device,
                keep_seen="if_no_others",
            )
    except ExplainedError as error:
        return redacted(f"{error.subject}: {error.cause} Fix: {error.fix}")
    except Exception as error:
        print(redacted(traceback.format_exc()), file=sys.stderr)
        return redacted(f"{type(error).__name__}: {(str(error).strip().splitlines() or [''])[-1]}")
    return None
