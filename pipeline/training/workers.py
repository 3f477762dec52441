"""The loop on Ray Train's workers, each fed by Ray Data. Ray Train replaces those that are lost."""

import logging
import math
import tempfile
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import ray
import ray.data
import ray.train
import torch
import torch.distributed as dist
from ray.train.torch import TorchConfig, TorchTrainer, get_device
from ray.util.queue import Queue

from scenelab.models.errors import ExplainedError
from scenelab.models.network import LabelingNetwork
from scenelab.pipeline import cluster, runtime
from scenelab.pipeline.buckets import Location
from scenelab.pipeline.recipe import Recipe
from scenelab.pipeline.storage import for_arrow, remove_folder
from scenelab.pipeline.training.checkpoint import Checkpoint, Checkpoints
from scenelab.pipeline.training.feed import epochs_per_feed, held_if_small, ray_data_feed
from scenelab.pipeline.training.learner import Learner
from scenelab.pipeline.training.loop import TrainingData, train_epochs
from scenelab.pipeline.training.placement import Placement, Workers, place, uses_gpus
from scenelab.pipeline.training.progress import Epoch, PartialEpoch, Step, is_finished
from scenelab.pipeline.training.rendezvous import FileStoreConfig

log = logging.getLogger(__name__)

FEED_TASKS_PER_GPU = 16
SECONDS_BETWEEN_REPORTS = 0.5
MINUTES_TO_FIRST_CHECKPOINT = 1  # or workers that change more often than the interval would save nothing
SAVING_SHARE = 0.1  # of the time, at most, for epochs' checkpoints: 20 images make hundreds of short epochs

Event = Step | list[Epoch]
"""A step, or all finished epochs. The first event is the epochs that a checkpoint already holds."""


@dataclass(frozen=True)
class Job:
    recipe: Recipe
    data: TrainingData
    class_weights: list[float]


@dataclass(frozen=True)
class _Notice:
    level: int
    text: str


def fit(
    job: Job,
    network: LabelingNetwork,
    workers: Workers,
    folder: Location,
    on_event: Callable[[Event], None],
    side_by_side: int = 1,
) -> Location:
    """Trains from the last checkpoint in `folder`, or else from `network`. Returns the final checkpoint."""
    execution, capacity = job.recipe.execution, cluster.Capacity.read()
    placement = place(capacity, workers, uses_gpus(capacity, execution.device), side_by_side)
    if placement.on_gpus and capacity.now("GPU") < placement.least:
        log.info("Waiting for the autoscaler. GPUs needed: %d, up: %d", placement.least, capacity.now("GPU"))
    events = Queue(actor_options={"num_cpus": 0, "label_selector": cluster.this_node()})

    def relay() -> None:
        while (event := events.get()) is not None:
            if isinstance(event, _Notice):
                log.log(event.level, "%s", event.text)
            else:
                on_event(event)

    path, storage = for_arrow(own := folder.with_name(".ray-train"))
    if job.recipe.train.epochs > 1:
        job = replace(job, data=replace(job.data, train=held_if_small(job.data.train, side_by_side)))
    arguments = {"job": job, "network": ray.put(network), "events": events, "placement": placement}
    with tempfile.TemporaryDirectory() as scratch:
        trainer = TorchTrainer(
            _work,
            train_loop_config=arguments | {"checkpoints": Checkpoints(folder)},
            torch_config=FileStoreConfig(folder=scratch) if runtime.is_private() else TorchConfig(),
            scaling_config=_scaling(placement, 60 * execution.resize_minutes),
            run_config=ray.train.RunConfig(
                name=folder.parent.name,
                storage_path=path,
                storage_filesystem=storage,
                failure_config=ray.train.FailureConfig(max_failures=-1),
                callbacks=[_OnFailure(events, Checkpoints(folder), execution.max_failures)],
            ),
        )
        listener = threading.Thread(target=relay, daemon=True)
        listener.start()
        try:
            with runtime.unwrapped_errors():
                trainer.fit()
        finally:
            events.put(None)
            listener.join()
            events.shutdown(force=True)
            remove_folder(own)
    return folder / str(Checkpoints(folder).position())


def _scaling(placement: Placement, resize_seconds: float) -> Any:
    least, most = placement.least, placement.most
    return ray.train.ScalingConfig(
        num_workers=least if least == most else (least, most),
        use_gpu=placement.on_gpus,
        resources_per_worker={"CPU": placement.cpus} | ({"GPU": 1} if placement.on_gpus else {}),
        placement_strategy="PACK" if placement.on_gpus else "SPREAD",
        elastic_resize_monitor_interval_s=resize_seconds,
    )


class _OnFailure(ray.train.UserCallback):
    """Ray Train restarts the workers after any error, until a callback raises.

    An explained error would only recur. Others are counted since the last checkpoint, and not over the whole
    run as Ray would, since a long run on spot nodes has any number of them.
    """

    def __init__(self, events: Queue, checkpoints: Checkpoints, most: int) -> None:
        self.events, self.checkpoints, self.most = events, checkpoints, most
        self._position: str | None = None
        self._failures = 0

    def after_exception(self, run_context: Any, worker_exceptions: dict[int, Exception]) -> None:
        for error in worker_exceptions.values():
            if cause := runtime.explained_cause(error):
                raise cause
        with suppress(OSError):
            if (position := self.checkpoints.position()) != self._position:
                self._position, self._failures = position, 0
        self._failures += 1
        if self._failures > self.most:
            raise ExplainedError(
                self.checkpoints.folder.parent,
                f"its workers failed more often than execution.max_failures={self.most}, "
                f"the last time with: {_reason(worker_exceptions)}",
                "remove that cause, and repeat the command. It resumes from the last checkpoint.",
            )
        self.events.put_nowait(_Notice(logging.WARNING, f"A worker was lost: {_reason(worker_exceptions)}"))


def _reason(errors: dict[int, Exception]) -> str:
    """When one worker dies, the others fail with it, and only its own error says why."""
    if any(hasattr(error, "health_check_failure") for error in errors.values()):
        return "its process or its node ended."
    return (str(next(iter(errors.values()))).strip().splitlines() or ["unknown"])[-1]


def _work(arguments: dict[str, Any]) -> None:
    job: Job = arguments["job"]
    placement: Placement = arguments["placement"]
    context, device = ray.train.get_context(), get_device()
    if device.type == "cpu":  # the workers of a node share all its cores, whatever they reserved
        sharing = context.get_local_world_size() * placement.trainings_per_node
        torch.set_num_threads(max(1, runtime.own_node_cpus() // sharing))
    learner = Learner(ray.get(arguments["network"]), job.recipe, job.class_weights, device)
    keeper = _Keeper(learner, arguments["checkpoints"], arguments["events"])
    within = keeper.resume()
    if is_finished(keeper.history, job.recipe.train.epochs):
        return
    # Each task at once is a process, and even an idle one takes time from a CPU's training.
    tasks = math.ceil(torch.get_num_threads() / 2) if device.type == "cpu" else FEED_TASKS_PER_GPU
    feed = partial(ray_data_feed, cpus=placement.feed_cpus, tasks=tasks)
    done, stretch = len(keeper.history), epochs_per_feed(len(job.data.train) / learner.workers)
    spent = keeper.history[-1].elapsed_seconds if done else 0
    for epoch in train_epochs(
        learner, job.data, done, feed, keeper.on_step, within, keeper.on_update, stretch, spent
    ):
        keeper.on_epoch(epoch)


class _Keeper:
    """Checkpoints and reports to the driver. Every worker has one, and only the first worker's writes."""

    def __init__(self, learner: Learner, checkpoints: Checkpoints, events: Queue) -> None:
        self.learner, self.checkpoints, self.events = learner, checkpoints, events
        self.is_first = ray.train.get_context().get_world_rank() == 0
        self.history: list[Epoch] = []
        self._affordable = 0.0
        self._minutes = learner.recipe.execution.checkpoint_minutes
        self._due, self._reported = (
            time.monotonic() + 60 * min(self._minutes, MINUTES_TO_FIRST_CHECKPOINT),
            0.0,
        )

    def resume(self) -> PartialEpoch | None:
        shared: list[Checkpoint | None] = [self.checkpoints.newest() if self.is_first else None]
        if self.learner.workers > 1:  # a network file system may show each node another newest one
            dist.broadcast_object_list(shared)
        within = None
        if checkpoint := shared[0]:
            checkpoint.restore(self.learner)
            self.history, within = checkpoint.state.history, checkpoint.state.within
            steps = f" and {within.steps} steps" if within else ""
            text = f"Resuming after epoch {len(self.history)}{steps} (workers: {self.learner.workers})"
            self._send(_Notice(logging.INFO, text))
        self._send(self.history)
        return within

    def on_step(self, step: Step) -> None:
        if time.monotonic() - self._reported > SECONDS_BETWEEN_REPORTS or step.done == step.total:
            self._send(step)
            self._reported = time.monotonic()

    def on_update(self, within: PartialEpoch) -> None:
        if time.monotonic() > self._due:
            self._save(within)

    def on_epoch(self, epoch: Epoch) -> None:
        self.history.append(epoch)
        is_last = is_finished(self.history, self.learner.recipe.train.epochs)
        if is_last or time.monotonic() > min(self._due, self._affordable):
            self._save(None)
            self._send(self.history)

    def _save(self, within: PartialEpoch | None) -> None:
        started = time.monotonic()
        if self.is_first:
            self.checkpoints.add(self.learner, self.history, within)
        self._affordable = started + (time.monotonic() - started) / SAVING_SHARE
        self._due = time.monotonic() + 60 * self._minutes

    def _send(self, event: Event | _Notice) -> None:
        if self.is_first:
            self.events.put(event)
