"""A study's runs as Ray tasks: as many at once as the cluster holds, each after the run it starts from."""

import logging
import os
import traceback
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any
from unittest.mock import patch

from scenelab.jobs.studies.plan import PlannedRun
from scenelab.models.errors import ExplainedError
from scenelab.pipeline import cluster
from scenelab.pipeline.credentials import redacted
from scenelab.pipeline.datasets import Dataset
from scenelab.pipeline.evaluate import evaluate, is_evaluated
from scenelab.pipeline.train import train
from scenelab.pipeline.training.placement import Workers, bounds, uses_gpus
from scenelab.pipeline.training.progress import Step
from scenelab.pipeline.workspace import Workspace

log = logging.getLogger(__name__)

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


def slots(capacity: cluster.Capacity, on_gpus: bool, workers: int, driver_memory: float) -> int:
    """Each worker gets a GPU, or else a core: two trainings on two cores do more than one on both."""
    fitting = [capacity.most("GPU" if on_gpus else "CPU") / workers, driver_memory / BYTES_PER_DRIVER]
    if not on_gpus:
        fitting.append(capacity.most("memory") / BYTES_PER_TRAINING / workers)
    return max(1, int(min(fitting)))


def run_all(
    setting: Setting, runs: list[PlannedRun], on_progress: Callable[[float, str], None]
) -> dict[str, str]:
    """Trains and evaluates. Returns the cause of each run that failed. Progress is counted in runs."""
    import ray
    from ray._common.utils import get_system_memory
    from ray.util.queue import Queue

    capacity, here = cluster.Capacity.read(), {"num_cpus": 0, "label_selector": cluster.this_node()}
    on_gpus = any(uses_gpus(capacity, run.recipe.execution.device) for run in runs)
    memory = get_system_memory()  # within a container's limit
    room, events = slots(capacity, on_gpus, bounds(setting.workers)[0], memory), Queue(actor_options=here)
    # As arguments, which Ray does not log. A task's own environment is that of its node.
    access = {
        name: value for name, value in os.environ.items() if name.startswith(("MLFLOW_", "AWS_", "HF_"))
    }
    task = ray.remote(max_retries=2, **here)(_train_and_evaluate)
    waiting, steps = list(runs), dict[str, Step]()
    running: dict[Any, PlannedRun] = {}
    failures: dict[str, str] = {}
    while waiting or running:
        unfinished = {run.name for run in (*waiting, *running.values())}
        ready = [run for run in waiting if run.after not in unfinished]
        for run in ready[: room - len(running)]:
            waiting.remove(run)
            if run.after in failures:
                failures[run.name] = "the variant that it starts from failed."
            else:
                # Alone now, it stays alone: whatever still waits, waits for it.
                alone = not running and len(ready) == 1
                together = 1 if alone else min(room, 1 + len(running) + len(waiting))
                running[task.remote(setting, run, together, events, access)] = run
        for finished in ray.wait(list(running), timeout=2)[0] if running else []:
            run = running.pop(finished)
            try:
                cause = ray.get(finished)
            except ray.exceptions.WorkerCrashedError:
                cause = "its process ended three times, perhaps for want of memory."
            except ray.exceptions.OutOfMemoryError:
                cause = "the driver's node ran out of memory."
            if cause:
                failures[run.name] = cause
                log.warning("%s failed: %s", run.variant, cause)
            else:
                log.info("Finished %s, seed %d", run.variant, run.recipe.train.seed)
        for name, event in events.get_nowait_batch(events.size()):
            if isinstance(event, Step):
                steps[name] = event
            else:
                log.warning("%s: %s", name, event)
        now = [(run.variant, steps[run.name]) for run in running.values() if run.name in steps]
        done = len(runs) - len(waiting) - len(running) + sum(0.99 * s.done / s.total for _, s in now)
        on_progress(done, "; ".join(f"{variant} epoch {s.epoch}/{s.epochs}" for variant, s in now[:4]))
    events.shutdown(force=True)
    return failures


class _Forward(logging.Handler):
    def __init__(self, send: Callable[[str], None]) -> None:
        super().__init__(logging.WARNING)
        self.send = send

    def emit(self, record: logging.LogRecord) -> None:
        self.send(record.getMessage())


def _train_and_evaluate(
    setting: Setting, run: PlannedRun, side_by_side: int, events: Any, access: dict[str, str]
) -> str | None:
    """Returns the cause of a failure."""
    workspace, dataset, logger = setting.workspace, setting.dataset, logging.getLogger("scenelab")
    tags = setting.tags | {"scenelab.variant": run.variant}
    logger.addHandler(handler := _Forward(lambda text: events.put((run.variant, text))))
    try:
        with patch.dict(os.environ, access):
            train(
                workspace,
                dataset,
                run.recipe,
                run.name,
                setting.workers,
                lambda step: events.put((run.name, step)),
                tags,
                side_by_side,
            )
            if not is_evaluated(workspace, run.name, dataset, setting.split):
                evaluate(workspace, run.name, dataset, setting.split, bounds(setting.workers)[0])
    except ExplainedError as error:
        return redacted(f"{error.subject}: {error.cause} Fix: {error.fix}")
    except Exception as error:
        print(redacted(traceback.format_exc()))
        return redacted(f"{type(error).__name__}: {(str(error).strip().splitlines() or [''])[-1]}")
    finally:
        logger.removeHandler(handler)
    return None
