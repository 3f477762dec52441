"""An error inside a Ray task or worker is raised in the driver as itself, not as Ray's wrapper around it."""

import pickle
import traceback
from collections.abc import Callable
from typing import Any

from scenelab.models.errors import ExplainedError, is_full_disk


def caught(function: Callable[..., Any], *arguments: Any) -> tuple[Any, Exception | None]:
    """For inside a task: the function's result or its error, for `result_of`."""
    try:
        return function(*arguments), None
    except Exception as error:
        return None, portable(error)


def result_of(ended: tuple[Any, Exception | None]) -> Any:
    result, error = ended
    if error is not None:
        raise error
    return result


def attempt(function: Callable[..., Any], *arguments: Any) -> bytes:
    """As `caught`, for a cell of a Ray Data row."""
    return pickle.dumps(caught(function, *arguments))


def outcome(packed: bytes) -> Any:
    return result_of(pickle.loads(packed))


def portable(error: Exception) -> Exception:
    """A copy that can be sent to the driver, with its traceback as a note."""
    try:
        copy: Exception = pickle.loads(pickle.dumps(error))
    except Exception:  # a class whose arguments are not those of its constructor, for one
        copy = RuntimeError(f"{type(error).__name__}: {error}")
    copy.add_note(f"In a Ray worker:\n{''.join(traceback.format_exception(error))}")
    return copy


def own_error(error: BaseException) -> BaseException | None:
    """From within Ray Train's wrappers, a worker's error that no restart would mend."""
    from ray.exceptions import RayTaskError

    pending: list[BaseException | None] = [error]
    while pending:
        if (inner := pending.pop()) is None:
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
