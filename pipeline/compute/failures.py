"""Failures in workers: how an error reaches the driver as itself, and how often a training restarts."""

import pickle
import traceback
from collections.abc import Callable
from contextlib import suppress
from typing import Any, Protocol

from scenelab.models.errors import ExplainedError, is_full_disk
from scenelab.pipeline.storage.buckets import Location

Outcome = tuple[Any, Exception | None]
"""A task's result, or its error. Ray would wrap an error that a task raises."""


def caught(function: Callable[..., Any], *arguments: Any) -> Outcome:
    """Calls the function inside a task, and returns its outcome for `result_of`."""
    try:
        return function(*arguments), None
    except Exception as error:
        return None, _portable(error)


def result_of(outcome: Outcome) -> Any:
    """Returns a task's result in the driver, or raises its error."""
    result, error = outcome
    if error is not None:
        raise error
    return result


def _portable(error: Exception) -> Exception:
    """Returns a copy that can be sent to the driver, with its traceback as a note."""
    try:
        copy: Exception = pickle.loads(pickle.dumps(error))
    except Exception:  # a class whose arguments are not those of its constructor, for one
        copy = RuntimeError(f"{type(error).__name__}: {error}")
    copy.add_note(f"In a Ray worker:\n{''.join(traceback.format_exception(error))}")
    return copy


def fatal_cause(error: BaseException) -> BaseException | None:
    """Searches Ray Train's wrappers for a worker's error that no restart would mend."""
    from ray.exceptions import RayTaskError

    pending: list[BaseException | None] = [error]
    while pending:
        inner = pending.pop()
        if inner is None:
            continue
        is_wrapper = isinstance(inner, RayTaskError)  # which inherits from the class of its cause
        if (isinstance(inner, ExplainedError) or is_full_disk(inner)) and not is_wrapper:
            return inner
        pending += [
            inner.__cause__,
            getattr(inner, "cause", None) if is_wrapper else None,
            getattr(inner, "controller_failure", None),
            *getattr(inner, "worker_failures", {}).values(),
        ]
    return None


class Checkpointed(Protocol):
    @property
    def folder(self) -> Location: ...

    def position(self) -> str | None:
        """Returns the name of the newest whole checkpoint."""


class FailureCount:
    """A training's failures since its last checkpoint. On spot nodes, a whole run may have any number."""

    def __init__(self, checkpoints: Checkpointed, max_failures: int) -> None:
        self.checkpoints = checkpoints
        self.max_failures = max_failures
        self._position: str | None = None
        self._failures = 0

    def add(self, reason: str) -> None:
        """Counts a failure, and raises if it is one too many."""
        with suppress(OSError):
            position = self.checkpoints.position()
            if position != self._position:
                self._position = position
                self._failures = 0
        self._failures += 1
        if self._failures > self.max_failures:
            raise ExplainedError(
                self.checkpoints.folder.parent,
                f"its workers failed more often than execution.max_failures={self.max_failures}, "
                f"the last time with: {reason}",
                "remove that cause, and repeat the command. It resumes from the last checkpoint.",
            )
