"""Loads the next chunk of examples while the training uses the present one."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

from scenelab.pipeline.training.batches import Example, features_of

FIRST_CHUNK, GROWTH = 32, 4  # the first step waits for the first chunk, which also shows the examples' size
PREFETCH_BYTES = 512 << 20


def prefetched(
    load: Callable[[Sequence[int]], list[Example]], indices: Sequence[int], most_bytes: float = PREFETCH_BYTES
) -> Iterator[Example]:
    """The chunk in use and the next one hold about `most_bytes` together."""
    with ThreadPoolExecutor(1) as pool:
        chunk, start = load(indices[:FIRST_CHUNK]) if indices else [], FIRST_CHUNK
        while start < len(indices):
            each = sum(part.nbytes for example in chunk for part in (*example, *features_of(example))) / len(
                chunk
            )
            size = max(1, min(GROWTH * len(chunk), int(most_bytes / 2 / each)))
            following = pool.submit(load, indices[start : start + size])
            yield from chunk
            chunk, start = following.result(), start + size
    yield from chunk
