"""A plain function over a list, as a Ray Data job."""

import math
import pickle
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from scenelab.pipeline import cluster, runtime
from scenelab.pipeline.formats.base import ParallelMap
from scenelab.pipeline.workspace import Workspace

TASKS_PER_CORE = 8


def parallel_map(function: Callable[[Any], Any], items: Sequence[Any], here: bool = False) -> list[Any]:
    """`[function(item) for item in items]`, in Ray Data tasks. With `here`, on the driver's node only."""
    if not items:
        return []
    runtime.connect()
    import ray.data

    def apply(row: dict[str, Any]) -> dict[str, Any]:
        return {
            "start": row["start"],
            "results": pickle.dumps(list(map(function, pickle.loads(row["items"])))),
        }

    options: dict[str, Any] = {}
    if here:  # a head often offers no CPU to Ray, so the tasks ask for none and are counted instead
        cores = cluster.own_cores()
        pool = ray.data.TaskPoolStrategy(size=cores)
        options = {"num_cpus": 0, "label_selector": cluster.this_node(), "compute": pool}
    else:
        cores = int(sum(cluster.Capacity.read().cores_by_node()))
    size = math.ceil(len(items) / (TASKS_PER_CORE * cores))
    rows = [{"start": n, "items": pickle.dumps(items[n : n + size])} for n in range(0, len(items), size)]
    with runtime.unwrapped_errors():
        done = ray.data.from_items(rows, override_num_blocks=len(rows)).map(apply, **options).take_all()
    return [
        result
        for row in sorted(done, key=lambda row: row["start"])
        for result in pickle.loads(row["results"])
    ]


def reading_map(workspace: Workspace, source: Path) -> ParallelMap:
    """For tasks that open a source's files: they run on the nodes that see them. Ray starts at first use."""
    chosen: list[ParallelMap] = []

    def run(function: Callable[[Any], Any], items: Sequence[Any]) -> list[Any]:
        if not chosen:
            cluster.check_shared(workspace)
            chosen.append(partial(parallel_map, here=not cluster.is_seen_everywhere(workspace, [source])))
        return chosen[0](function, items)

    return run
