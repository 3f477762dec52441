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
from typing import TextIO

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


def plain_terminal() -> Terminal:
    """Returns the terminal of a command that has no workspace, and so no log."""
    return _showing_messages(Terminal(sys.stdout, sys.stderr))


@contextmanager
def logged_command(
    location: str | Path | None, name: str, as_json: bool = False
) -> Iterator[tuple[Workspace, Terminal]]:
    """Opens the workspace and a log in it, and turns any failure into a message and an exit status."""
    with explained():
        workspace = Workspace.at(location)
    log = workspace.root / "logs" / f"{time.strftime('%Y%m%d-%H%M%S')}-{name}-{os.getpid()}.log"
    new_folders = [folder for folder in log.parents if not folder.exists()]
    terminal = _showing_messages(Terminal(*_redirect_output(log), as_json))
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that a run is marked as stopped
    sys.unraisablehook = _interrupt_again
    try:
        try:
            yield workspace, terminal
        finally:
            terminal.end_progress()
        if not log.stat().st_size:
            _remove_log(log, new_folders)
    except ExplainedError as error:
        _log_traceback()
        terminal.err.print(redacted(f"Error: {error}"))
        if isinstance(error, InputError):
            _remove_log(log, new_folders)
        raise typer.Exit(error.exit_status) from None
    except (KeyboardInterrupt, SystemExit):
        terminal.err.print("Interrupted. The same command resumes a training or a prediction.")
        raise typer.Exit(1) from None
    except Exception as error:
        _log_traceback()
        terminal.err.print(_describe_failure(error, workspace, log))
        raise typer.Exit(1) from None


def _showing_messages(terminal: Terminal) -> Terminal:
    logger = logging.getLogger("scenelab")
    logger.addHandler(terminal)
    logger.setLevel(logging.INFO)
    return terminal


def _redirect_output(log: Path) -> tuple[TextIO, TextIO]:
    """Sends what this process and its children print to the log, and returns the real stdout and stderr.

    It is never undone, because Ray still prints as the process exits.
    """
    log.parent.mkdir(parents=True, exist_ok=True)
    stdout, stderr = (os.fdopen(os.dup(fd), "w", 1, errors="backslashreplace") for fd in (1, 2))
    with log.open("ab") as file:
        for fd in (1, 2):
            os.dup2(file.fileno(), fd)
    return stdout, stderr


def _describe_failure(error: Exception, workspace: Workspace, log: Path) -> str:
    if isinstance(error, OSError) and is_full_disk(error):
        return (
            f"Error: {error.filename or workspace.root}: {error.strerror}.\n"
            "Fix: make room there, and repeat the command."
        )
    reason = redacted((str(error).strip().splitlines() or [""])[-1])
    return f"Error: {type(error).__name__}: {reason}\nThe traceback is in {_publish_log(workspace, log)}"


def _interrupt_again(ignored: "sys.UnraisableHookArgs") -> None:
    """Python drops an interruption that falls into a finaliser, and the command would go on."""
    if ignored.exc_type is KeyboardInterrupt:
        threading.Timer(0.05, os.kill, [os.getpid(), signal.SIGTERM]).start()
    else:
        sys.__unraisablehook__(ignored)


def _log_traceback() -> None:
    with suppress(OSError):  # the disk may be full
        os.write(2, redacted(traceback.format_exc()).encode(errors="backslashreplace"))


def _publish_log(workspace: Workspace, log: Path) -> str:
    """Copies the log to the bucket, if any, as a cluster's disks may go. Returns where to find it."""
    with suppress(OSError):
        if workspace.bucket:
            workspace.stored(log).write_bytes(redacted(log.read_text(errors="replace")).encode())
            return str(workspace.stored(log))
    return str(log)


def _remove_log(log: Path, new_folders: list[Path]) -> None:
    log.unlink(missing_ok=True)
    for folder in new_folders:
        if not any(folder.iterdir()):
            folder.rmdir()
