"""What a training measures as it goes, and what its workers tell the driver."""

import logging
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from time import monotonic

import torch

from scenelab.models.ops.operators import kernel_warnings
from scenelab.models.waiting import duration
from scenelab.pipeline.compute.executor import Notice
from scenelab.pipeline.tracking.history import Epoch, PartialEpoch, Pause, Step
from scenelab.pipeline.train import distributed
from scenelab.pipeline.train.schedule import Schedule

SECONDS_BETWEEN_REPORTS = 0.5
SECONDS_TO_STEADY_PACE = 25
MAX_DATA_WAIT = 0.2  # as a share of the time
SECONDS_OF_DATA_WAIT = 60  # longer than it takes to start the feed's processes

Event = Step | Notice | Pause | list[Epoch]
"""A step, a line for the log, a pause, or all epochs that are saved."""


class EpochMeter:
    """Adds one epoch's steps to its `sums`, which a checkpoint inside the epoch keeps."""

    def __init__(self, sums: PartialEpoch, device: torch.device) -> None:
        self.sums = sums
        self._device = device
        self._started = monotonic() - sums.seconds
        self._waited_seconds = 0.0

    @contextmanager
    def waiting_for_data(self) -> Iterator[None]:
        started = monotonic()
        yield
        self._waited_seconds += monotonic() - started

    def add(self, outcomes: Sequence[tuple[float, int]]) -> None:
        """Takes the loss and the labelled pixels of each step since the last call."""
        sums = self.sums
        for loss, pixels in outcomes:
            sums.steps += 1
            sums.pixels += pixels
            sums.summed_loss += loss * pixels
        sums.waited_seconds += distributed.all_max(self._waited_seconds, self._device)  # the slowest counts
        sums.seconds = monotonic() - self._started
        self._waited_seconds = 0

    def epoch(self, number: int, lr: float, out_of_time: bool) -> Epoch:
        return Epoch(
            number=number,
            loss=self.sums.loss,
            lr=lr,
            images_per_second=self.sums.images_per_second,
            workers=distributed.world_size(),
            images=self.sums.images,
            out_of_time=out_of_time,
            data_wait=self.sums.data_wait,
            kernel_warnings=list(kernel_warnings),
        )


class Reporter:
    """Sends events to the driver. Every worker has one, and the first worker's speaks for all."""

    def __init__(self, send: Callable[[Event], None]) -> None:
        self._send = send
        self._last_report = -math.inf
        self._kernel_warnings_sent = 0
        self._waiting_since: float | None = None
        self._has_warned_of_wait = False
        self._first_report: tuple[float, int] | None = None
        self._has_checked_budget = False

    def send(self, event: Event) -> None:
        if distributed.rank() == 0:
            self._send(event)

    def log(self, text: str, level: int = logging.INFO) -> None:
        self.send(Notice(level, text))

    def step(self, epoch: int, sums: PartialEpoch, schedule: Schedule) -> None:
        """Reports the progress twice a second, and anything that the user should know of it once."""
        for text in kernel_warnings[self._kernel_warnings_sent :]:
            self._send(Notice(logging.WARNING, text))  # from every worker, as their GPUs may differ
        self._kernel_warnings_sent = len(kernel_warnings)

        done = epoch * schedule.steps_per_epoch + sums.steps
        total = schedule.expected_steps(done)
        if done == total or monotonic() - self._last_report >= SECONDS_BETWEEN_REPORTS:
            epochs = math.ceil(total / schedule.steps_per_epoch)
            self.send(Step(done, total, epoch + 1, epochs, sums.loss, sums.images_per_second))
            self._last_report = monotonic()
        self._warn_of_data_wait(sums.data_wait)
        self._tell_of_shortening(schedule, done)

    def validation(self, epoch: Epoch) -> None:
        if "mean_iou" in epoch.validation:
            self.log(f"Validation after epoch {epoch.number}: mean IoU {epoch.validation['mean_iou']:.1%}")

    def _warn_of_data_wait(self, data_wait: float) -> None:
        if data_wait <= MAX_DATA_WAIT:
            self._waiting_since = None
        elif self._waiting_since is None:
            self._waiting_since = monotonic()
        elif monotonic() - self._waiting_since >= SECONDS_OF_DATA_WAIT and not self._has_warned_of_wait:
            self._has_warned_of_wait = True
            self.log(
                f"The training waits for its images {data_wait:.0%} of the time. Add cores or nodes without "
                "a GPU, or for large photos raise data.crops_per_decode",
                logging.WARNING,
            )

    def _tell_of_shortening(self, schedule: Schedule, steps_done: int) -> None:
        """The pace counts from the first report, as the first steps also start feeds and build kernels."""
        minutes = schedule.config.max_minutes
        now = schedule.elapsed_seconds()
        self._first_report = self._first_report or (now, steps_done)
        first_time, first_done = self._first_report
        if not minutes or self._has_checked_budget or now - first_time < SECONDS_TO_STEADY_PACE:
            return
        self._has_checked_budget = True
        seconds_per_step = (now - first_time) / (steps_done - first_done)
        full_seconds = now + (schedule.total_steps - steps_done) * seconds_per_step
        if full_seconds > 60 * minutes:
            self.log(
                f"The full training would take about {duration(full_seconds)}. "
                f"It is shortened to {duration(60 * minutes)}, as train.max_minutes asks"
            )
