"""Loads examples ahead of the training, in many small tasks and within a bound on memory."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import numpy as np

PREFETCH_BYTES = 512 << 20
ITEMS_PER_TASK = 32

Item = TypeVar("Item")
Loaded = TypeVar("Loaded")
Submit = Callable[[Sequence[Item], float], Callable[[], tuple[list[Loaded], int]]]
"""Starts `load_within` on some items and an allowance, and returns the function that waits for it."""


def streamed(
    submit: Submit[Item, Loaded],
    items: Sequence[Item],
    tasks: int,
    most_bytes: float = PREFETCH_BYTES,
    most_items: int = ITEMS_PER_TASK,
) -> Iterator[Loaded]:
    """In order, from up to `tasks` at once. A task is replaced as soon as its result is taken.

    The results in use and those ahead hold `most_bytes` together, and one item more for each task. A task
    takes up to `most_items`, but leaves some for each of the others.
    """
    allowance, ahead = most_bytes / (tasks + 1), deque([(items[:1], submit(items[:1], 0))] if items else [])
    start, count, each = 1, 1, 1.0  # the first item shows their size
    most_items = min(most_items, len(items) // max(1, tasks))
    while ahead:
        asked, wait = ahead.popleft()
        loaded, size = wait()
        each = max(each, size / len(loaded))
        if rest := asked[len(loaded) :]:
            ahead.appendleft((rest, submit(rest, allowance)))
        while start < len(items) and len(ahead) < max(1, min(tasks, most_bytes // each - 1)):
            count = max(1, min(2 * count, most_items, int(allowance / each)))  # the first steps wait less
            some, start = items[start : start + count], start + count
            ahead.append((some, submit(some, allowance)))
        yield from loaded


def load_within(
    load: Callable[[Item], Loaded], items: Sequence[Item], allowance: float
) -> tuple[list[Loaded], int]:
    """The first items, until they pass `allowance`, and their bytes."""
    loaded, size = [], 0
    for item in items:
        loaded.append(load(item))
        if (size := size + _bytes(loaded[-1])) > allowance:
            break
    return loaded, size


def _bytes(value: Any) -> int:
    """Of an array, an example or a list of them."""
    if value is None or isinstance(value, np.ndarray):
        return 0 if value is None else value.nbytes
    return sum(map(_bytes, (*value, getattr(value, "soft", None), *getattr(value, "features", ()))))
