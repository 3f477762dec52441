"""Puts back what libraries change in the calling process: the environment, logging and signal handlers."""

import logging
import os
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from scenelab.pipeline.compute.connection import disconnecting
from scenelab.pipeline.compute.this_computer import thread_policy

_lock = threading.Lock()
_shared = ExitStack()
_calls = 0


@contextmanager
def left_as_found() -> Iterator[None]:
    """Restores the process after a call. If calls from several threads overlap, the last to end does so."""
    global _calls
    with _signals_kept():
        with _lock:
            if not _calls:
                for kept in (_environment_kept(), _logging_kept(), disconnecting()):
                    _shared.enter_context(kept)
                os.environ.update(thread_policy())
                os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
            _calls += 1
        try:
            yield
        finally:
            with _lock:
                _calls -= 1
                if not _calls:
                    _shared.close()


@contextmanager
def _environment_kept() -> Iterator[None]:
    before = dict(os.environ)
    try:
        yield
    finally:
        for name in os.environ.keys() - before.keys():
            del os.environ[name]
        os.environ.update(before)


@contextmanager
def _logging_kept() -> Iterator[None]:
    """Restores the loggers that exist now. A library that is first imported meanwhile keeps its settings."""
    loggers = [logging.root, *logging.root.manager.loggerDict.values()]
    before = [
        (logger, logger.level, logger.handlers[:], logger.propagate, logger.disabled)
        for logger in loggers
        if isinstance(logger, logging.Logger)
    ]
    hook = sys.excepthook
    try:
        yield
    finally:
        sys.excepthook = hook
        for logger, level, handlers, propagate, disabled in before:
            logger.handlers, logger.propagate, logger.disabled = handlers, propagate, disabled
            if logger.level != level:
                logger.setLevel(level)


@contextmanager
def _signals_kept() -> Iterator[None]:
    before = {number: signal.getsignal(number) for number in signal.valid_signals()}
    try:
        yield
    finally:
        if threading.current_thread() is threading.main_thread():  # no other can have changed one
            for number, handler in before.items():
                # Ray sets SIGTERM's beneath Python too, where `getsignal` does not see it.
                if handler is not None and (number == signal.SIGTERM or signal.getsignal(number) != handler):
                    signal.signal(number, handler)
