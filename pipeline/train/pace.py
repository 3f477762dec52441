"""How far a training is through its schedule: by its steps, or by `train.max_minutes` if that is further."""

from time import monotonic

import torch

from scenelab.pipeline.train.learner import Learner, rank_and_workers, summed_over_workers
from scenelab.pipeline.train.optimizer import learning_rate


class Pace:
    def __init__(self, learner: Learner, steps_per_epoch: int, spent: float) -> None:
        """`spent` are the seconds that the training had taken when it was last saved."""
        self._config, self._device = learner.recipe.train, learner.device
        self._steps_per_epoch, self._steps = steps_per_epoch, self._config.epochs * steps_per_epoch
        self._started, self._used = monotonic() - spent, 0.0
        self.look()

    def seconds(self) -> float:
        return monotonic() - self._started

    def look(self) -> None:
        """Every worker calls this at the same steps. All go by the first one's clock, or they would part."""
        if minutes := self._config.max_minutes:
            own = 0.0 if rank_and_workers()[0] else self.seconds()
            self._used = float(summed_over_workers(torch.tensor(own, device=self._device))) / (60 * minutes)

    def is_out_of_time(self) -> bool:
        return self._used >= 1

    def epochs(self, done: int) -> int:
        """The schedule's place in whole epochs, when so many have been trained."""
        return max(done, int(self._used * self._config.epochs))

    def rate(self, step: int) -> float:
        by_time = min(int(self._used * self._steps), self._steps - 1)
        return learning_rate(self._config, max(step, by_time), self._steps_per_epoch)

    def forecast(self, done: int) -> int:
        """The steps that the whole training will have."""
        if self.is_out_of_time():
            return done
        return min(self._steps, max(done + 1, round(done / self._used))) if self._used else self._steps
