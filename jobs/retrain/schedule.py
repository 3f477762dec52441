"""Scheduled retrainings, each in a process of its own, with a time limit and retries."""

import logging
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime

from scenelab.jobs.retrain.attempts import HELD_STATUS, Attempt, attempts_in, finish, now
from scenelab.jobs.retrain.cron import CommandError, run_on_schedule
from scenelab.models.saved.documents import Document
from scenelab.pipeline.storage.buckets import Location

log = logging.getLogger(__name__)

SCHEDULE_FILE = "notes/schedule.json"
RETRY_MINUTES = 10


class Appointment(Document):
    """What a schedule last promised. If it is not kept, the schedule has died."""

    KIND = "schedule"
    expression: str
    next: datetime
    hours: float
    """The time limit of one try."""


@dataclass(frozen=True)
class Schedule:
    folder: Location
    """The model's."""
    expression: str
    hours: float
    retries: int
    webhook: str | None
    command: Callable[[float], None]
    """Runs one retraining, for at most so many seconds."""
    sleep: Callable[[float], object] = time.sleep

    def keep(self) -> None:
        run_on_schedule(self.expression, self.retrain, sleep=self.sleep, on_due=self._promise)

    def retrain(self) -> None:
        """A hold waits for a person, so only a failure is tried again."""
        for left in range(self.retries, -1, -1):
            started = now()
            try:
                return self.command(3600 * self.hours)
            except CommandError as error:
                if error.status == HELD_STATUS:
                    return None
                self._account_for(started, error)
                if not left:
                    raise
                log.warning("This retraining failed (%s). Trying again in %d minutes", error, RETRY_MINUTES)
            self._promise(time.time() + 60 * RETRY_MINUTES)
            self.sleep(60 * RETRY_MINUTES)

    def _account_for(self, started: datetime, error: CommandError) -> None:
        """For a process that could not tell of its own end, or did not know why it was stopped."""
        attempt = Attempt(model=self.folder.name, started=started)
        with suppress(OSError):
            attempt = next((own for own in attempts_in(self.folder) if own.started >= started), attempt)
        if attempt.ended is None or error.is_out_of_time:
            attempt.outcome, attempt.reason = "failed", f"{error}."
            finish(self.folder, attempt, self.webhook)

    def _promise(self, due: float) -> None:
        promise = Appointment(
            expression=self.expression, next=datetime.fromtimestamp(due, UTC), hours=self.hours
        )
        with suppress(OSError):  # a full disk or an absent bucket must not end the schedule
            promise.write(self.folder / SCHEDULE_FILE)
