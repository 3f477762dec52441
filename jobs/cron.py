"""Runs something at the times of a cron expression, for as long as the process lives."""

import logging
import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable
from datetime import datetime

from croniter import CroniterError, croniter

from scenelab.models.errors import InputError

log = logging.getLogger(__name__)

LONGEST_SLEEP_SECONDS = 60  # the clock is read again, as a laptop may have slept in between


def next_time(expression: str, after: float) -> float:
    """In this computer's time zone. Both times are seconds since the epoch."""
    try:
        if len(expression.split()) not in (1, 5):  # croniter would take a sixth field for seconds
            raise CroniterError("it needs five fields")
        moments = croniter(expression, datetime.fromtimestamp(after))
        while (due := moments.get_next(datetime).timestamp()) <= after:  # in the hour that comes twice
            pass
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
) -> None:
    """Calls `tick` at each time. Times that pass meanwhile are skipped, and a failure is only reported."""
    while True:
        due = next_time(expression, now())
        log.info(
            "The next retraining is at %s", f"{datetime.fromtimestamp(due).astimezone():%Y-%m-%d %H:%M %Z}"
        )
        while (left := due - now()) > 0:
            sleep(min(left, LONGEST_SLEEP_SECONDS))
        try:
            tick()
        except Exception as error:
            log.warning("This retraining failed (%s). The schedule goes on", error)


def run_command(arguments: list[str], stdout: int, stderr: int) -> None:
    """In a process of its own, so that its Ray ends with it, and its death does not end the schedule."""
    command = [sys.executable, "-P", "-m", "scenelab.jobs", *arguments]
    with subprocess.Popen(command, stdout=stdout, stderr=stderr) as process:
        try:
            status = process.wait()
        except BaseException:
            os.kill(process.pid, signal.SIGTERM)
            raise
    if status:
        raise RuntimeError(f"it was killed by signal {-status}" if status < 0 else f"exit status {status}")
