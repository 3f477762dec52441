"""A training's images through Ray tasks: from the object store if they fit there, or else from storage."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import ray

from scenelab.pipeline.compute.executor import Images
from scenelab.pipeline.compute.failures import caught, result_of
from scenelab.pipeline.compute.placement import FEED_CPUS
from scenelab.pipeline.compute.prefetch import PREFETCH_BYTES, Item, Loaded, load_within, streamed
from scenelab.pipeline.storage.folders import STREAMS

HELD_SHARE = 0.25  # of the smallest node's object store, as each node that reads the shards keeps a copy
PREFETCH_SHARE = 0.25  # of it, for examples that wait for a worker
LEAST_TASKS, MOST_TASKS = 2, 128  # for a GPU
ITEMS_PER_TASK = 128  # as a task costs Ray about as much as three small crops

_task = ray.remote(max_retries=-1, scheduling_strategy="DEFAULT")(caught)  # outside the workers' reservation


class _HeldShards:
    """All shards as one object, as each object that a task reads costs messages to its node and owner."""

    def __init__(self, stored: "ray.ObjectRef[np.ndarray]", starts: list[int]) -> None:
        self.stored = stored
        self.starts = starts

    def __reduce__(self) -> tuple[Any, ...]:
        return _HeldShards, (self.stored, self.starts)  # without the content

    def __call__(self, shard: int) -> pa.Buffer:
        return self._content[self.starts[shard] : self.starts[shard + 1]]

    @cached_property
    def _content(self) -> pa.Buffer:
        return pa.py_buffer(ray.get(self.stored))


def held_if_small(images: Images, concurrent_jobs: int = 1) -> Images:
    """Reads the shards into the object store, if they fit. They stay on this node, so they outlast others."""
    # After a failure to read, the feed reads from storage: it then explains the cause, or outlasts it.
    with ThreadPoolExecutor(STREAMS // 4) as pool, suppress(OSError):
        if images.stored_bytes() <= HELD_SHARE * _smallest_store() / concurrent_jobs:
            content = bytearray()
            starts = [0]
            for shard in pool.map(lambda path: path.read_bytes(), images.paths):
                content += shard
                starts.append(len(content))
            return images.held(_HeldShards(ray.put(np.frombuffer(content, np.uint8)), starts))
    return images


def feed_tasks(cores: float) -> int:
    """Returns how many tasks feed a GPU: enough for its share of the cores that the cluster has, or may get.

    Tasks that find no core make the autoscaler add nodes. Any more would take the cores of other workers'
    nodes, and all would then send their crops over the network.
    """
    return int(min(max(cores / FEED_CPUS, LEAST_TASKS), MOST_TASKS))


def ray_feed(
    load: Callable[[Item], Loaded], items: Sequence[Item], cpus: float = FEED_CPUS, tasks: int = 1
) -> Iterator[Loaded]:
    """Reads and augments in at most `tasks` at once, anywhere in the cluster.

    Each worker submits its own tasks, and maps their arrays from the object store, so no step is shared by
    all workers. A Ray Data stream would pass every row through one executor, and Ray Train's split of it
    would drop the remainder.
    """
    shared_load = ray.put(load)
    task = _task.options(num_cpus=cpus)

    def submit(chunk: Sequence[Item], allowance: float) -> Callable[[], Any]:
        pending = task.remote(load_within, shared_load, chunk, allowance)
        return lambda: result_of(ray.get(pending))

    most_bytes = min(PREFETCH_BYTES, PREFETCH_SHARE * _smallest_store())
    return streamed(submit, items, tasks, most_bytes, ITEMS_PER_TASK)


def _smallest_store() -> float:
    return min(node["Resources"]["object_store_memory"] for node in ray.nodes() if node["Alive"])
