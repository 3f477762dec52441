"""What one worker does, under Ray Train or in the calling process: resume, train, checkpoint and report."""

import logging
import math
import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import dataclass

import torch
import torch.distributed as dist

from scenelab.models.device_errors import TRAINING_FIX, device_errors_explained
from scenelab.models.nn.network import LabelingNetwork
from scenelab.models.ops.operators import kernel_warnings
from scenelab.pipeline.compute.executor import Notice
from scenelab.pipeline.recipe import ExecutionConfig, Recipe
from scenelab.pipeline.tracking.history import Epoch, PartialEpoch, Step, is_finished
from scenelab.pipeline.train.augmentation.batches import Feed
from scenelab.pipeline.train.checkpoint import Checkpoint, Checkpoints
from scenelab.pipeline.train.learner import Learner, rank_and_workers
from scenelab.pipeline.train.loop import TrainingData, train_epochs

SECONDS_BETWEEN_REPORTS = 0.5
MINUTES_TO_FIRST_CHECKPOINT = 1  # or workers that change more often than the interval would save nothing
SAVING_SHARE = 0.02  # of the time, at most, for epochs' checkpoints: an epoch may last only seconds
IMAGES_PER_FEED = 16_384  # a feed takes a moment to start, which is much of a short epoch on a GPU


Event = Step | Notice | list[Epoch]
"""A step, a line for the log, or all finished epochs."""


@dataclass(frozen=True)
class Job:
    """One phase of a run, as an executor's workers get it."""

    recipe: Recipe
    data: TrainingData
    class_weights: list[float]
    network: LabelingNetwork
    """What it starts from, if it has no checkpoint."""
    checkpoints: Checkpoints

    @property
    def execution(self) -> ExecutionConfig:
        return self.recipe.execution

    @property
    def batch_size(self) -> int:
        return self.recipe.train.batch_size

    def run(self, device: torch.device, feed: Feed, send: Callable[[Event], None]) -> None:
        """Trains to the end, from the newest checkpoint or else from `network`."""
        with device_errors_explained("training", TRAINING_FIX), _exact(self.execution.deterministic):
            learner = Learner(deepcopy(self.network), self.recipe, self.class_weights, device)
            keeper = _Keeper(learner, self.checkpoints, send)
            within = keeper.resume()
            if is_finished(keeper.history, self.recipe.train.epochs):
                return
            done, stretch = len(keeper.history), epochs_per_feed(len(self.data.train) / learner.workers)
            spent = keeper.history[-1].elapsed_seconds if done else 0
            for epoch in train_epochs(
                learner, self.data, done, feed, keeper.on_step, within, keeper.on_update, stretch, spent
            ):
                keeper.on_epoch(epoch)


@contextmanager
def _exact(is_asked: bool) -> Iterator[None]:
    if not is_asked or torch.are_deterministic_algorithms_enabled():
        yield
        return
    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")  # cuBLAS reads it at its first use
    torch.use_deterministic_algorithms(True)
    try:
        yield
    finally:
        torch.use_deterministic_algorithms(False)


def epochs_per_feed(images: float) -> int:
    """For a worker with this many images in each epoch."""
    return math.ceil(IMAGES_PER_FEED / max(images, 1))


class _Keeper:
    """Checkpoints and reports to the driver. Every worker has one, and only the first worker's writes."""

    def __init__(self, learner: Learner, checkpoints: Checkpoints, send: Callable[[Event], None]) -> None:
        self.learner, self.checkpoints, self.send = learner, checkpoints, send
        self.is_first = rank_and_workers()[0] == 0
        self.history: list[Epoch] = []
        self._affordable, self._warned = 0.0, 0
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
            self._send(Notice(logging.INFO, text))
        self._send(self.history)
        return within

    def on_step(self, step: Step) -> None:
        for text in kernel_warnings[self._warned :]:  # from every worker, as their GPUs may differ
            self.send(Notice(logging.WARNING, text))
        self._warned = len(kernel_warnings)
        if time.monotonic() - self._reported > SECONDS_BETWEEN_REPORTS or step.done == step.total:
            self._send(step)
            self._reported = time.monotonic()

    def on_update(self, within: PartialEpoch) -> None:
        if time.monotonic() > self._due:
            self._save(within)

    def on_epoch(self, epoch: Epoch) -> None:
        self.history.append(epoch)
        if "mean_iou" in epoch.validation:
            text = f"Validation after epoch {epoch.number}: mean IoU {epoch.validation['mean_iou']:.1%}"
            self._send(Notice(logging.INFO, text))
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

    def _send(self, event: Event) -> None:
        if self.is_first:
            self.send(event)
