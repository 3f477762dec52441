"""Warns of a training that spends its time waiting for examples."""

import logging

from scenelab.pipeline.tracking.history import Step

log = logging.getLogger(__name__)

MOST_SHARE = 0.2
LEAST_SECONDS = 60  # longer than it takes to start the feed's processes


class WaitWatch:
    def __init__(self) -> None:
        self._since: float | None = None
        self._has_warned = False

    def on_step(self, step: Step, now: float) -> None:
        if step.data_wait <= MOST_SHARE:
            self._since = None
        elif self._since is None:
            self._since = now
        elif now - self._since >= LEAST_SECONDS and not self._has_warned:
            self._has_warned = True
            log.warning(
                "The training waits for its images %.0f%% of the time. Add cores or nodes without a GPU, or "
                "for large photos raise data.crops_per_decode",
                100 * step.data_wait,
            )
