"""A command's output: results on stdout, progress on stderr, and what Ray and MLflow say in a log file."""

import errno
import json
import logging
import os
import sys
import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, TextIO

import typer
from rich import box
from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn
from rich.table import Table as RichTable

from scenelab.models.errors import ExplainedError, InputError
from scenelab.pipeline.credentials import redacted
from scenelab.pipeline.workspace import Workspace

if TYPE_CHECKING:
    from scenelab.pipeline.reports.tables import Table
    from scenelab.pipeline.training.progress import Step

SECONDS_BETWEEN_LINES = 20  # of progress, when stderr is a file or a pipe


class Terminal(logging.Handler):
    def __init__(self, stdout: TextIO, stderr: TextIO) -> None:
        super().__init__()
        self.out, self.err = (
            Console(file=stream, markup=False, highlight=False, emoji=False, soft_wrap=True)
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

    def table(self, table: "Table") -> None:
        from scenelab.pipeline.reports.tables import shown

        drawn = RichTable(box=box.HORIZONTALS)
        for heading, numeric in zip(table.header, table.numeric(), strict=True):
            drawn.add_column(heading, justify="right" if numeric else "left", overflow="fold")
        for section in table.sections:
            for row in section:
                drawn.add_row(*map(shown, row))
            drawn.add_section()
        self.out.print(drawn, soft_wrap=False)

    def on_step(self, step: "Step") -> None:
        detail = (
            f"epoch {step.epoch}/{step.epochs}  loss {step.loss:.3f}  {step.images_per_second:.1f} images/s"
        )
        self.progress("Training", step.done, step.total, detail)

    def on_image(self, done: int, total: int) -> None:
        self.progress("Evaluating", done, total, f"{done}/{total} images")

    def progress(self, stage: str, done: int, total: int, detail: str) -> None:
        now = time.monotonic()
        if stage != self._stage:
            self.end_progress()
            self._stage, self._start, self._printed = stage, (now, done), 0.0
        if self._start[1] == 0:  # the pace counts from the first result, as the wait for it is start-up
            self._start = now, done
        if self._start[1] < done < total:
            left = round((now - self._start[0]) * (total - done) / (done - self._start[1]))
            detail += f"  {left // 60}:{left % 60:02} left"
        if self.err.is_terminal:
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


@contextmanager
def explained() -> Iterator[None]:
    """Turns an explained error into its message and exit status."""
    try:
        yield
    except ExplainedError as error:
        print(redacted(f"Error: {error}"), file=sys.stderr)
        raise typer.Exit(error.exit_status) from None


@contextmanager
def plain_command() -> Iterator[Terminal]:
    """For a command that has no workspace, and so no log."""
    terminal, logger = Terminal(sys.stdout, sys.stderr), logging.getLogger("scenelab")
    logger.addHandler(terminal)
    logger.setLevel(logging.INFO)
    with explained():
        yield terminal


@contextmanager
def command(location: str | None, name: str) -> Iterator[tuple[Workspace, Terminal]]:
    """Sends this process's and its children's output to a log, for good: Ray still prints as it exits."""
    with explained():
        workspace = Workspace.at(location)
    log = workspace.root / "logs" / f"{time.strftime('%Y%m%d-%H%M%S')}-{name}-{os.getpid()}.log"
    made = [folder for folder in log.parents if not folder.exists()]
    log.parent.mkdir(parents=True, exist_ok=True)
    stdout, stderr = (os.fdopen(os.dup(fd), "w", 1, errors="backslashreplace") for fd in (1, 2))
    with log.open("ab") as file:
        for fd in (1, 2):
            os.dup2(file.fileno(), fd)
    terminal, logger = Terminal(stdout, stderr), logging.getLogger("scenelab")
    logger.addHandler(terminal)
    logger.setLevel(logging.INFO)
    try:
        try:
            yield workspace, terminal
        finally:
            terminal.end_progress()
        if not log.stat().st_size:
            _remove(log, made)
    except ExplainedError as error:
        _log_traceback()
        terminal.err.print(redacted(f"Error: {error}"))
        if isinstance(error, InputError):
            _remove(log, made)
        raise typer.Exit(error.exit_status) from None
    except (KeyboardInterrupt, SystemExit):
        terminal.err.print("Interrupted. The same command resumes a training or a prediction.")
        raise typer.Exit(1) from None
    except Exception as error:
        _log_traceback()
        if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
            terminal.err.print(
                f"Error: {error.filename or workspace.root}: {error.strerror}.\n"
                "Fix: make room there, and repeat the command."
            )
        else:
            reason = redacted((str(error).strip().splitlines() or [""])[-1])
            where = _published(workspace, log)
            terminal.err.print(f"Error: {type(error).__name__}: {reason}\nThe traceback is in {where}")
        raise typer.Exit(1) from None


def _log_traceback() -> None:
    with suppress(OSError):  # the disk may be full
        os.write(2, redacted(traceback.format_exc()).encode(errors="backslashreplace"))


def _published(workspace: Workspace, log: Path) -> str:
    """A cluster's disks may be gone by the time that someone looks."""
    with suppress(OSError):
        if workspace.bucket:
            workspace.stored(log).write_bytes(redacted(log.read_text(errors="replace")).encode())
            return str(workspace.stored(log))
    return str(log)


def _remove(log: Path, made: list[Path]) -> None:
    log.unlink(missing_ok=True)
    for folder in made:
        if not any(folder.iterdir()):
            folder.rmdir()
