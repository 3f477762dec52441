"""Trials on Ray Tune, which starts them as room becomes free.

A trial only hands its work to a task on the driver's node. Unlike the trial's actor, that task is in no
placement group, so it may use the whole cluster, and its process keeps its imports for the next trial.
"""

import logging
import tempfile
from collections.abc import Callable
from typing import Any, NamedTuple

import ray
from ray.util.queue import Queue

from scenelab.models.parts import with_parts
from scenelab.pipeline.compute import nodes
from scenelab.pipeline.compute.ray_events import event_queue

RETRIES = 2  # of a process that is lost
TUNE_SETTINGS = {
    "RAY_AIR_NEW_OUTPUT": "0",  # which prints a table even if it is to be silent
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
}

Work = Callable[[int, Callable[[Any], None]], str | None]
"""Takes a trial's index, and a function that sends events to the driver. Returns any failure's cause."""


class Ended(NamedTuple):
    """The event of a trial that has done its work, or has failed."""

    trial: int
    failure: str | None


def run_trials(work: Work, trials: int, at_once: int, on_event: Callable[[Any], None]) -> None:
    """Runs the trials in their order, and relays their events, until all have ended."""
    with event_queue(on_event) as events, tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        # In an actor, Tune leaves this process's signals alone, and all its trials end with it.
        host = ray.remote(runtime_env={"env_vars": TUNE_SETTINGS}, **_on_this_node())(_TuneHost).remote()
        try:
            ray.get(host.run.remote([ray.put(with_parts(work))], trials, at_once, events, scratch))
        finally:
            ray.kill(host)


def _on_this_node() -> dict[str, Any]:
    return {"num_cpus": 0, "label_selector": nodes.this_node(), "scheduling_strategy": "DEFAULT"}


class _TuneHost:
    def run(self, work: list[Any], trials: int, at_once: int, events: Queue, scratch: str) -> None:
        """Runs Tune. The reference to the work is in a list, so that only its own tasks load it."""
        from ray import tune

        logging.getLogger("ray.tune").setLevel(logging.ERROR)
        trial = tune.with_parameters(_trial, work=work, events=events)
        place = tune.PlacementGroupFactory([{"memory": 1 << 20}], bundle_label_selector=[nodes.this_node()])
        results = tune.Tuner(
            tune.with_resources(trial, place),
            param_space={"index": tune.grid_search(range(trials))},
            tune_config=tune.TuneConfig(max_concurrent_trials=at_once, reuse_actors=True),
            run_config=tune.RunConfig(
                storage_path=scratch, failure_config=tune.FailureConfig(RETRIES), verbose=0
            ),
        ).fit()
        if results.errors:
            raise results.errors[0]


def _trial(config: dict[str, int], work: list[Any], events: Queue) -> None:
    task = ray.remote(max_retries=RETRIES, **_on_this_node())(_call)
    failure = None
    try:
        failure = ray.get(task.remote(work[0], config["index"], events))
    except ray.exceptions.WorkerCrashedError:
        failure = "its process ended three times, perhaps for want of memory."
    except ray.exceptions.OutOfMemoryError:
        failure = "the driver's node ran out of memory."
    except ray.exceptions.RayError as error:  # as when the work cannot be loaded
        failure = str(error).strip().rpartition("\n")[2]
    finally:
        events.put(Ended(config["index"], failure))


def _call(work: Work, index: int, events: Queue) -> str | None:
    return work(index, events.put)
