"""A training's images through Ray tasks: from the object store if they fit there, or else from storage."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
import ray

from scenelab.pipeline.compute.placement import FEED_CPUS
from scenelab.pipeline.compute.task_errors import caught, result_of
from scenelab.pipeline.data.datasets import Images
from scenelab.pipeline.store.folders import STREAMS
from scenelab.pipeline.training.prefetch import PREFETCH_BYTES, Item, Loaded, load_within, streamed

HELD_SHARE = 0.25  # of the smallest node's object store, as each node that reads the shards keeps a copy
PREFETCH_SHARE = 0.25  # of it, for examples that wait for a worker
LEAST_TASKS, MOST_TASKS = 2, 128  # for a GPU

_task = ray.remote(max_retries=-1, scheduling_strategy="DEFAULT")(caught)  # outside the workers' reservation


def held_if_small(images: Images, side_by_side: int = 1) -> Images:
    """Shards that fit in the object store are read once. They stay on this node, so they outlast others."""
    # The feed will explain a failure to read, or outlast it.
    with ThreadPoolExecutor(STREAMS // 4) as pool, suppress(OSError):
        if images.stored_bytes() <= HELD_SHARE * _smallest_store() / side_by_side:
            shards = list(
                pool.map(lambda path: ray.put(np.frombuffer(path.read_bytes(), np.uint8)), images.paths)
            )
            return images.held(lambda shard: pa.py_buffer(ray.get(shards[shard])))
    return images


def feed_tasks(cores: float) -> int:
    """For a GPU: enough to fill its share of the free cores that the cluster has, or may get.

    Those that find no core make the autoscaler add nodes. Any more would take the cores of other workers'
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
    shared, task = ray.put(load), _task.options(num_cpus=cpus)

    def submit(some: Sequence[Item], allowance: float) -> Callable[[], Any]:
        pending = task.remote(load_within, shared, some, allowance)
        return lambda: result_of(ray.get(pending))

    return streamed(submit, items, tasks, min(PREFETCH_BYTES, PREFETCH_SHARE * _smallest_store()))


def _smallest_store() -> float:
    return min(node["Resources"]["object_store_memory"] for node in ray.nodes() if node["Alive"])
