"""Scheduled retrainings, each in a new process, with a time limit and retries."""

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
    """When a schedule will next retrain. If that time passes, the schedule has died."""

    KIND = "schedule"
    expression: str
    next: datetime
    hours: float
    """The time limit of one try."""


@dataclass(frozen=True)
class Schedule:
    folder: Location
    """The registered model's folder."""
    expression: str
    hours: float
    retries: int
    webhook: str | None
    command: Callable[[float], None]
    """Runs one retraining, for at most so many seconds."""
    sleep: Callable[[float], object] = time.sleep

    def keep(self) -> None:
        """Retrains at each of the expression's times, until the process ends."""
        run_on_schedule(self.expression, self.retrain, sleep=self.sleep, on_due=self._announce)

    def retrain(self) -> None:
        """Runs one retraining, and again after a failure. A hold is not repeated: it waits for a person."""
        for retries_left in range(self.retries, -1, -1):
            started = now()
            try:
                return self.command(3600 * self.hours)
            except CommandError as error:
                if error.status == HELD_STATUS:
                    return None
                self._record_failure(started, error)
                if not retries_left:
                    raise
                log.warning("This retraining failed (%s). Trying again in %d minutes", error, RETRY_MINUTES)
            self._announce(time.time() + 60 * RETRY_MINUTES)
            self.sleep(60 * RETRY_MINUTES)

    def _record_failure(self, started: datetime, error: CommandError) -> None:
        """Records the end of a process that could not do so, or did not know why it was stopped."""
        attempt = Attempt(model=self.folder.name, started=started)
        with suppress(OSError):
            attempt = next((found for found in attempts_in(self.folder) if found.started >= started), attempt)
        if attempt.ended is None or error.is_out_of_time:
            attempt.fail(f"{error}.")
            finish(self.folder, attempt, self.webhook)

    def _announce(self, due: float) -> None:
        appointment = Appointment(
            expression=self.expression, next=datetime.fromtimestamp(due, UTC), hours=self.hours
        )
        with suppress(OSError):  # a full disk or an absent bucket must not end the schedule
            appointment.write(self.folder / SCHEDULE_FILE)
