"""Says what a slow step is waiting for, and for how long."""

import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager

log = logging.getLogger(__name__)

SILENT_SECONDS = 1.5


@contextmanager
def waiting(activity: str) -> Iterator[None]:
    """Logs `activity`, such as "Starting Ray", once the block has run for longer than a moment."""
    timer = threading.Timer(SILENT_SECONDS, log.info, ["%s ...", activity])
    timer.daemon = True
    timer.start()
    try:
        yield
    finally:
        timer.cancel()


def duration(seconds: float) -> str:
    """As people say it, to the precision that an estimate has."""
    if round(seconds) < 90:
        return f"{max(1, round(seconds))} s"
    hours, minutes = divmod(round(seconds / 60), 60)
    return f"{hours} h {minutes:02} min" if hours else f"{minutes} min"
