"""Runs something at the times of a cron expression, for as long as the process lives."""

import logging
import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from datetime import datetime

from croniter import CroniterError, croniter

from scenelab.models.errors import InputError

log = logging.getLogger(__name__)

LONGEST_SLEEP_SECONDS = 60  # the clock is read again, as a laptop may have slept in between
GRACE_SECONDS = 60


class CommandError(RuntimeError):
    """A command has failed, was killed, or was stopped at its time limit."""

    def __init__(self, status: int, is_out_of_time: bool = False) -> None:
        self.status = status
        self.is_out_of_time = is_out_of_time
        how = f"it was killed by signal {-status}" if status < 0 else f"exit status {status}"
        super().__init__("it was stopped at its time limit" if is_out_of_time else how)


def next_time(expression: str, after: float) -> float:
    """Returns the expression's next time in this computer's zone. Both times are seconds since the epoch."""
    try:
        if len(expression.split()) not in (1, 5):  # croniter would take a sixth field for seconds
            raise CroniterError("it needs five fields")
        moments = croniter(expression, datetime.fromtimestamp(after))
        due = after
        while due <= after:  # more than once only in the hour that comes twice
            due = moments.get_next(datetime).timestamp()
    except CroniterError as error:
        raise InputError(
            f"--cron {expression}",
            f"not a schedule ({str(error).rstrip('.')}).",
            "give minute, hour, day, month and weekday in quotes, such as '0 3 * * MON'.",
        ) from error
    return float(due)


def run_on_schedule(
    expression: str,
    tick: Callable[[], object],
    now: Callable[[], float] = time.time,
    sleep: Callable[[float], object] = time.sleep,
    on_due: Callable[[float], object] = lambda due: None,
) -> None:
    """Calls `tick` at each time. Times that pass meanwhile are skipped, and a failure is only reported."""
    while True:
        due = next_time(expression, now())
        on_due(due)
        log.info(
            "The next retraining is at %s", f"{datetime.fromtimestamp(due).astimezone():%Y-%m-%d %H:%M %Z}"
        )
        while (left := due - now()) > 0:
            sleep(min(left, LONGEST_SLEEP_SECONDS))
        try:
            tick()
        except Exception as error:
            log.warning("This retraining failed (%s). The schedule goes on", error)


def run_command(
    arguments: list[str],
    stdout: int,
    stderr: int,
    seconds: float | None = None,
    environment: Mapping[str, str] | None = None,
) -> None:
    """Runs scenelab in a new process, so that its Ray ends with it and its death spares the schedule."""
    command = [sys.executable, "-P", "-m", "scenelab.jobs", *arguments]
    with subprocess.Popen(
        command, stdout=stdout, stderr=stderr, env={**os.environ, **(environment or {})}
    ) as process:
        try:
            status = process.wait(seconds)
        except subprocess.TimeoutExpired:
            raise CommandError(-signal.SIGTERM, is_out_of_time=True) from None
        finally:
            process.terminate()  # which does nothing to one that has ended
            with suppress(subprocess.TimeoutExpired):
                process.wait(GRACE_SECONDS)
            process.kill()
    if status:
        raise CommandError(status)
