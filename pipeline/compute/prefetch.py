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
    """Yields the loaded items in order, from up to `tasks` at once. A finished task is replaced at once.

    The results in use and those ahead hold `most_bytes` together, and one item more for each task. A task
    takes up to `most_items`, but leaves some for each of the others.
    """
    if not items:
        return
    allowance = most_bytes / (tasks + 1)
    most_items = min(most_items, len(items) // max(1, tasks))
    pending = deque([(items[:1], submit(items[:1], 0))])  # the first item alone, which shows their size
    submitted = chunk_size = 1
    item_bytes = 1.0
    while pending:
        chunk, wait = pending.popleft()
        loaded, loaded_bytes = wait()
        item_bytes = max(item_bytes, loaded_bytes / len(loaded))
        if rest := chunk[len(loaded) :]:
            pending.appendleft((rest, submit(rest, allowance)))
        most_pending = max(1, min(tasks, most_bytes // item_bytes - 1))
        while submitted < len(items) and len(pending) < most_pending:
            # Chunks start small and double, so that the first steps wait less.
            chunk_size = max(1, min(2 * chunk_size, most_items, int(allowance / item_bytes)))
            chunk = items[submitted : submitted + chunk_size]
            submitted += chunk_size
            pending.append((chunk, submit(chunk, allowance)))
        yield from loaded


def load_within(
    load: Callable[[Item], Loaded], items: Sequence[Item], allowance: float
) -> tuple[list[Loaded], int]:
    """Loads items until their bytes pass `allowance`. Returns them and their bytes."""
    loaded = []
    loaded_bytes = 0
    for item in items:
        loaded.append(load(item))
        loaded_bytes += _bytes(loaded[-1])
        if loaded_bytes > allowance:
            break
    return loaded, loaded_bytes


def _bytes(value: Any) -> int:
    """Returns the size of an array, or of all arrays in nested tuples and lists such as examples."""
    if value is None:
        return 0
    return value.nbytes if isinstance(value, np.ndarray) else sum(map(_bytes, value))
