"""A training's images through Ray Data: from the object store if they fit there, or else from storage."""

import math
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial

import numpy as np
import pyarrow as pa
import ray
import ray.data

from scenelab.pipeline.compute.placement import FEED_CPUS
from scenelab.pipeline.compute.task_errors import attempt, outcome
from scenelab.pipeline.data.datasets import Images
from scenelab.pipeline.store.folders import STREAMS
from scenelab.pipeline.training.batches import Example
from scenelab.pipeline.training.prefetch import PREFETCH_BYTES, prefetched

IMAGES_PER_TASK = 32
HELD_SHARE = 0.25  # of the smallest node's object store, as each node that reads the shards keeps a copy
PREFETCH_SHARE = 0.25  # of it, for examples that wait for a worker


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


def ray_data_feed(
    load: Callable[[int], Example], indices: Sequence[int], cpus: float = FEED_CPUS, tasks: int | None = None
) -> Iterator[Example]:
    """Reads and augments in at most `tasks` Ray Data tasks at once, anywhere in the cluster.

    Each worker streams its own images. Ray Train's split of one stream would drop the remainder, and
    would make the batches depend on the number of workers.
    """
    ahead = min(PREFETCH_BYTES, PREFETCH_SHARE * _smallest_store())
    return prefetched(partial(_load_chunk, load, cpus, tasks), indices, ahead)


def _load_chunk(
    load: Callable[[int], Example], cpus: float, tasks: int | None, indices: Sequence[int]
) -> list[Example]:
    """Read to its end at once: while a slow reader holds Ray Data back, its executor spins on a core."""
    blocks = max(math.ceil(len(indices) / IMAGES_PER_TASK), min(tasks or 1, len(indices)))
    rows = ray.data.from_items(list(indices), override_num_blocks=blocks)
    rows.context.execution_options.preserve_order = True
    examples = rows.map(
        lambda row: {"example": attempt(load, int(row["item"]))},
        num_cpus=cpus,
        compute=ray.data.TaskPoolStrategy(size=tasks),
    )
    return [outcome(row["example"]) for row in examples.iter_rows()]


def _smallest_store() -> float:
    return min(node["Resources"]["object_store_memory"] for node in ray.nodes() if node["Alive"])
