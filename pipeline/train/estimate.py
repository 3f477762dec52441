"""Says once how long a training will take, from the pace of its first steps, where none was rehearsed."""

import logging

from scenelab.models.waiting import duration
from scenelab.pipeline.recipe import TrainConfig
from scenelab.pipeline.tracking.history import Step

log = logging.getLogger(__name__)

WARMING_UP_SECONDS, TIMED_SECONDS = 5, 20


class Estimate:
    def __init__(self, config: TrainConfig, images: int) -> None:
        self._minutes, self._steps = config.max_minutes, config.epochs * -(-images // config.batch_size)
        self._first: float | None = None
        self._start: tuple[float, int] | None = None
        self._is_said = False

    def on_step(self, step: Step, now: float) -> None:
        self._first = now if self._first is None else self._first
        if self._start is None and now - self._first >= WARMING_UP_SECONDS:
            self._start = now, step.done
        if (
            self._is_said
            or not self._start
            or now - self._start[0] < TIMED_SECONDS
            or step.done <= self._start[1]
        ):
            return
        self._is_said, minutes_per_step = True, (now - self._start[0]) / 60 / (step.done - self._start[1])
        whole = self._steps * minutes_per_step
        if self._minutes and self._minutes < whole:
            log.info(
                "The full training would take about %s. It is shortened to %s, as train.max_minutes asks",
                duration(60 * whole),
                duration(60 * self._minutes),
            )
        else:
            left = (self._steps - step.done) * minutes_per_step
            what = "training time left" if step.stage == "Training" else f"time left for {step.stage.lower()}"
            log.info("Estimated %s: %s, not counting validation", what, duration(60 * left))
