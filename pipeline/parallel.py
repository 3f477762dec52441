"""A plain function over a list, as a Ray Data job."""

import pickle
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from scenelab.pipeline import cluster, runtime
from scenelab.pipeline.formats.base import ParallelMap
from scenelab.pipeline.workspace import Workspace


def parallel_map(function: Callable[[Any], Any], items: Sequence[Any], here: bool = False) -> list[Any]:
    """`[function(item) for item in items]`, in Ray Data tasks. With `here`, on the driver's node only."""
    if not items:
        return []
    runtime.connect()
    import ray.data

    def apply(row: dict[str, Any]) -> dict[str, Any]:
        return {"index": row["index"], "result": pickle.dumps(function(pickle.loads(row["item"])))}

    options: dict[str, Any] = {}
    if here:  # a head often offers no CPU to Ray, so the tasks ask for none and are counted instead
        cores = cluster.own_cores()
        pool = ray.data.TaskPoolStrategy(size=cores)
        options = {"num_cpus": 0, "label_selector": cluster.this_node(), "compute": pool}
    else:
        cores = int(sum(cluster.Capacity.read().cores_by_node()))
    rows = [{"index": index, "item": pickle.dumps(item)} for index, item in enumerate(items)]
    blocks = ray.data.from_items(rows, override_num_blocks=min(len(rows), 8 * cores))
    with runtime.unwrapped_errors():
        results = blocks.map(apply, **options).take_all()
    return [pickle.loads(row["result"]) for row in sorted(results, key=lambda row: row["index"])]


def reading_map(workspace: Workspace, source: Path) -> ParallelMap:
    """For tasks that open a source's files: they run on the nodes that see them. Ray starts at first use."""
    chosen: list[ParallelMap] = []

    def run(function: Callable[[Any], Any], items: Sequence[Any]) -> list[Any]:
        if not chosen:
            cluster.check_shared(workspace)
            chosen.append(partial(parallel_map, here=not cluster.is_seen_everywhere(workspace, [source])))
        return chosen[0](function, items)

    return run
