"""Loads examples a wave at a time, one wave ahead of the training."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

from scenelab.pipeline.training.batches import Example

FIRST_WAVE, GROWTH = 32, 4  # the first step waits for the first wave, which also shows the examples' size


def in_waves(
    load: Callable[[Sequence[int]], list[Example]], indices: Sequence[int], most_bytes: float
) -> Iterator[Example]:
    """The wave in use and the next one hold about `most_bytes` together."""
    with ThreadPoolExecutor(1) as pool:
        wave, start = load(indices[:FIRST_WAVE]) if indices else [], FIRST_WAVE
        while start < len(indices):
            each = sum(part.nbytes for example in wave for part in example) / len(wave)
            size = max(1, min(GROWTH * len(wave), int(most_bytes / 2 / each)))
            following = pool.submit(load, indices[start : start + size])
            yield from wave
            wave, start = following.result(), start + size
    yield from wave
