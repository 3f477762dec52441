"""Trials on Ray Tune, which starts them as room becomes free, and stops those that fall behind.

A trial only hands its work to a task on the driver's node. Unlike the trial's actor, that task is in no
placement group, so it may use the whole cluster, and its process keeps its imports for the next trial.
"""

import logging
import tempfile
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import ray
from ray.util.queue import Queue

from scenelab.models.parts import with_parts
from scenelab.pipeline.compute import nodes
from scenelab.pipeline.compute.ray_events import event_queue

RETRIES = 2  # of a process that is lost
REDUCTION = 4
PAUSES = (0.1, 0.1 * REDUCTION)
"""The shares of its training after which a trial goes on only if it is among the best quarter so far."""
TUNE_SETTINGS = {
    "RAY_AIR_NEW_OUTPUT": "0",  # which prints a table even if it is to be silent
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_STRICT_METRIC_CHECKING": "1",
}

Work = Callable[[int, float, Callable[[Any], None]], tuple[float | None, str | None]]
"""Takes a trial's index, the share of it to reach, and a function that sends events to the driver. Returns
its score there, if it has one, and the cause of its failure, if it has failed."""


class Ended(NamedTuple):
    """The event of a trial that has finished, has been stopped, or has failed."""

    trial: int
    failure: str | None


def run_trials(
    work: Work, trials: int, at_once: int, stops_early: bool, on_event: Callable[[Any], None]
) -> None:
    """Runs the trials in their order, and relays their events, until all have ended."""
    with event_queue(on_event) as events, tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        # In an actor, Tune leaves this process's signals alone, and all its trials end with it.
        host = ray.remote(runtime_env={"env_vars": TUNE_SETTINGS}, **_on_this_node())(_TuneHost).remote()
        try:
            ray.get(
                host.run.remote([ray.put(with_parts(work))], trials, at_once, stops_early, events, scratch)
            )
        finally:
            ray.kill(host)


def _on_this_node() -> dict[str, Any]:
    return {"num_cpus": 0, "label_selector": nodes.this_node(), "scheduling_strategy": "DEFAULT"}


class _TuneHost:
    def run(
        self, work: list[Any], trials: int, at_once: int, stops_early: bool, events: Queue, scratch: str
    ) -> None:
        """Runs Tune. The reference to the work is in a list, so that only its own tasks load it."""
        from ray import tune

        logging.getLogger("ray.tune").setLevel(logging.ERROR)
        asha = tune.schedulers.ASHAScheduler(
            "share", "score", "max", max_t=1, grace_period=PAUSES[0], reduction_factor=REDUCTION
        )
        trial = tune.with_parameters(_trial, work=work, pauses=PAUSES if stops_early else (), events=events)
        place = tune.PlacementGroupFactory([{"memory": 1 << 20}], bundle_label_selector=[nodes.this_node()])
        results = tune.Tuner(
            tune.with_resources(trial, place),
            param_space={"index": tune.grid_search(range(trials))},
            tune_config=tune.TuneConfig(scheduler=asha, max_concurrent_trials=at_once, reuse_actors=True),
            run_config=tune.RunConfig(
                storage_path=scratch, failure_config=tune.FailureConfig(RETRIES), verbose=0
            ),
        ).fit()
        if results.errors:
            raise results.errors[0]


def _trial(config: dict[str, int], work: list[Any], pauses: Sequence[float], events: Queue) -> None:
    from ray import tune

    task = ray.remote(max_retries=RETRIES, **_on_this_node())(_call)
    failure = None
    try:
        for share in (*pauses, 1):
            score, failure = ray.get(task.remote(work[0], config["index"], share, events))
            if failure:
                return
            if score is not None:
                tune.report({"share": share, "score": score})  # which exits if the trial is to stop
    except ray.exceptions.WorkerCrashedError:
        failure = "its process ended three times, perhaps for want of memory."
    except ray.exceptions.OutOfMemoryError:
        failure = "the driver's node ran out of memory."
    except ray.exceptions.RayError as error:  # as when the work cannot be loaded
        failure = str(error).strip().rpartition("\n")[2]
    finally:
        events.put(Ended(config["index"], failure))


def _call(work: Work, index: int, share: float, events: Queue) -> tuple[float | None, str | None]:
    return work(index, share, events.put)
