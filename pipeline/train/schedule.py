"""The learning rate, and a training's place: by its steps, or by `train.max_minutes` if that is further."""

import math
from time import monotonic

import torch

from scenelab.pipeline.recipe import TrainConfig
from scenelab.pipeline.train import distributed

WARM_UP_SHARE = 0.03


class Schedule:
    """It follows from the step and the clock, so no checkpoint holds its state. All counts start at 0."""

    def __init__(self, config: TrainConfig, images: int, seconds_spent: float, device: torch.device) -> None:
        self.config = config
        self.steps_per_epoch = math.ceil(images / config.batch_size)
        self.total_steps = config.epochs * self.steps_per_epoch
        self._device = device
        self._started = monotonic() - seconds_spent
        self._time_used = 0.0  # as a share of the budget
        self.read_clock()

    def elapsed_seconds(self) -> float:
        return monotonic() - self._started

    def read_clock(self) -> None:
        """Updates the time used. All workers take the first one's clock, so that they stop together."""
        if self.config.max_minutes:
            seconds = self.elapsed_seconds() if distributed.rank() == 0 else 0.0
            self._time_used = distributed.all_max(seconds, self._device) / (60 * self.config.max_minutes)

    def is_out_of_time(self) -> bool:
        return self._time_used >= 1

    def share_done(self, steps_done: int) -> float:
        return max(steps_done / self.total_steps, self._time_used)

    def steps_of(self, epoch: int) -> range:
        return range(epoch * self.steps_per_epoch, (epoch + 1) * self.steps_per_epoch)

    def learning_rate(self, step: int) -> float:
        step = max(step, min(int(self._time_used * self.total_steps), self.total_steps - 1))
        peak = self.config.lr * (self.config.lr_scale or 1)
        if self.config.schedule == "exponential":
            return peak * 0.9 ** max(0, step // self.steps_per_epoch - 9)
        return peak * min((step + 1) / max(1, WARM_UP_SHARE * self.total_steps), 1 - step / self.total_steps)

    def validations_due(self, epochs_done: int) -> int:
        """Counts the validations up to here. Under a time budget they keep their places in the schedule."""
        return max(epochs_done, int(self._time_used * self.config.epochs)) // self.config.validate_every

    def expected_steps(self, steps_done: int) -> int:
        """Returns the steps that the whole training will have, at the pace so far."""
        if self.is_out_of_time():
            return steps_done
        if not self._time_used:
            return self.total_steps
        return min(self.total_steps, max(steps_done + 1, round(steps_done / self._time_used)))
