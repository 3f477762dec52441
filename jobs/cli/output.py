"""A command's output: results on stdout, progress on stderr, and what Ray and MLflow say in a log file."""

import logging
import os
import signal
import sys
import threading
import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import typer

from scenelab.api.terminal import Terminal
from scenelab.models.errors import ExplainedError, InputError, is_full_disk
from scenelab.pipeline.storage.credentials import redacted
from scenelab.pipeline.storage.workspace import Workspace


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
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that a run is marked as stopped
    sys.unraisablehook = _interrupt_again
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
        if isinstance(error, OSError) and is_full_disk(error):
            terminal.err.print(
                f"Error: {error.filename or workspace.root}: {error.strerror}.\n"
                "Fix: make room there, and repeat the command."
            )
        else:
            reason = redacted((str(error).strip().splitlines() or [""])[-1])
            where = _published(workspace, log)
            terminal.err.print(f"Error: {type(error).__name__}: {reason}\nThe traceback is in {where}")
        raise typer.Exit(1) from None


def _interrupt_again(ignored: "sys.UnraisableHookArgs") -> None:
    """Python drops an interruption that falls into a finaliser, and the command would go on."""
    if ignored.exc_type is KeyboardInterrupt:
        threading.Timer(0.05, os.kill, [os.getpid(), signal.SIGTERM]).start()
    else:
        sys.__unraisablehook__(ignored)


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
