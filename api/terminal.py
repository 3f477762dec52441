"""Shows results, messages and progress, in a terminal, a pipe or a notebook."""

import json
import logging
import math
import os
from contextlib import suppress
from time import monotonic
from typing import TYPE_CHECKING, Any, TextIO

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn

from scenelab.models.waiting import duration
from scenelab.pipeline.storage.credentials import redacted

if TYPE_CHECKING:
    from scenelab.pipeline.reports.result import Result

SECONDS_BETWEEN_LINES = 20  # of progress, when stderr is a file or a pipe


class Terminal(logging.Handler):
    def __init__(self, stdout: TextIO, stderr: TextIO) -> None:
        super().__init__()
        self.out, self.err = (
            Console(
                file=stream, markup=False, highlight=False, emoji=False, soft_wrap=True, force_jupyter=False
            )
            for stream in (stdout, stderr)
        )
        self._bar: Progress | None = None
        self._stage, self._start, self._printed = "", (0.0, 0), 0.0

    def emit(self, record: logging.LogRecord) -> None:
        self.err.print(
            ("Warning: " if record.levelno >= logging.WARNING else "") + redacted(record.getMessage())
        )

    def json(self, content: dict[str, Any]) -> None:
        print(json.dumps(content, allow_nan=False), file=self.out.file, flush=True)

    def show(self, result: "Result", as_json: bool) -> None:
        self.end_progress()
        self.json(result.model_dump()) if as_json else result.print_to(self.out)

    def progress(self, stage: str, done: int, total: int, detail: str) -> None:
        now = monotonic()
        if stage != self._stage:
            self.end_progress()
            self._stage, self._start, self._printed = stage, (now, done), -math.inf
        if self._start[1] == 0:  # the pace counts from the first result, as the wait for it is start-up
            self._start = now, done
        if self._start[1] < done < total:
            left = (now - self._start[0]) * (total - done) / (done - self._start[1])
            detail += f"  {duration(left)} left"
        if self.err.is_terminal:
            with suppress(OSError):  # rich would ask stdout and stderr, which lead to the log
                self.err.width = os.get_terminal_size(self.err.file.fileno()).columns or self.err.width
            if self._bar is None:
                columns = TextColumn(stage), BarColumn(None), TextColumn("{task.description}", markup=False)
                self._bar = Progress(
                    *columns,
                    console=self.err,
                    refresh_per_second=2,
                    redirect_stdout=False,
                    redirect_stderr=False,
                )
                self._bar.add_task(detail, total=total)
                self._bar.start()
            self._bar.update(self._bar.task_ids[0], completed=done, total=total, description=detail)
        elif done == total or now - self._printed > SECONDS_BETWEEN_LINES:
            self.err.print(f"{stage}  {detail}")
            self._printed = now
        if done == total:
            self.end_progress()

    def end_progress(self) -> None:
        if self._bar is not None:
            self._bar.stop()
        self._bar, self._stage = None, ""
