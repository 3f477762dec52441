"""Shows results, messages and progress, in a terminal, a pipe or a notebook."""

import json
import logging
import math
import os
from contextlib import suppress
from dataclasses import dataclass
from time import monotonic
from typing import TYPE_CHECKING, Any, TextIO

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn

from scenelab.models.waiting import duration
from scenelab.pipeline.storage.credentials import redacted

if TYPE_CHECKING:
    from scenelab.pipeline.reports.result import Result

SECONDS_BETWEEN_LINES = 20  # of progress, when stderr is a file or a pipe


@dataclass
class _Pace:
    """How fast a stage advances. It counts from the first result, as the wait for that is start-up."""

    stage: str
    start_time: float
    start_done: int
    last_printed: float = -math.inf

    def seconds_left(self, now: float, done: int, total: int) -> float | None:
        if self.start_done == 0:
            self.start_time, self.start_done = now, done
        if not self.start_done < done < total:
            return None
        return (now - self.start_time) * (total - done) / (done - self.start_done)


class Terminal(logging.Handler):
    """Writes results to `out`, and messages and progress to `err`."""

    def __init__(self, stdout: TextIO, stderr: TextIO, as_json: bool = False) -> None:
        super().__init__()
        self.out, self.err = _plain_console(stdout), _plain_console(stderr)
        self.as_json = as_json
        self._bar: Progress | None = None
        self._pace: _Pace | None = None

    def emit(self, record: logging.LogRecord) -> None:
        prefix = "Warning: " if record.levelno >= logging.WARNING else ""
        self.err.print(prefix + redacted(record.getMessage()))

    def json(self, content: dict[str, Any]) -> None:
        print(json.dumps(content, allow_nan=False), file=self.out.file, flush=True)

    def show(self, result: "Result") -> None:
        self.end_progress()
        if self.as_json:
            self.json(result.model_dump())
        else:
            result.print_to(self.out)

    def progress(self, stage: str, done: int, total: int, detail: str) -> None:
        """Draws a bar in a terminal, and elsewhere prints a line now and then."""
        now = monotonic()
        if self._pace is None or self._pace.stage != stage:
            self.end_progress()
            self._pace = _Pace(stage, now, done)
        left = self._pace.seconds_left(now, done, total)
        if left is not None:
            detail += f"  {duration(left)} left"
        if self.err.is_terminal:
            self._draw_bar(stage, done, total, detail)
        elif done == total or now - self._pace.last_printed > SECONDS_BETWEEN_LINES:
            self.err.print(f"{stage}  {detail}")
            self._pace.last_printed = now
        if done == total:
            self.end_progress()

    def end_progress(self) -> None:
        if self._bar is not None:
            self._bar.stop()
        self._bar = self._pace = None

    def _draw_bar(self, stage: str, done: int, total: int, detail: str) -> None:
        with suppress(OSError):  # rich would ask stdout and stderr, which lead to the log
            self.err.width = os.get_terminal_size(self.err.file.fileno()).columns or self.err.width
        if self._bar is None:
            columns = TextColumn(stage), BarColumn(None), TextColumn("{task.description}", markup=False)
            self._bar = Progress(
                *columns, console=self.err, refresh_per_second=2, redirect_stdout=False, redirect_stderr=False
            )
            self._bar.add_task(detail, total=total)
            self._bar.start()
        self._bar.update(self._bar.task_ids[0], completed=done, total=total, description=detail)


def _plain_console(file: TextIO) -> Console:
    return Console(file=file, markup=False, highlight=False, emoji=False, soft_wrap=True, force_jupyter=False)
