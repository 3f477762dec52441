"""A plain function over a list: on this process's threads, in processes, or as a Ray Data job."""

import math
import pickle
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from itertools import islice
from pathlib import Path
from typing import Any

from scenelab.pipeline.compute import connection, nodes
from scenelab.pipeline.compute.capacity import Capacity
from scenelab.pipeline.compute.engine import SettledEngine, are_many_files, choose_engine
from scenelab.pipeline.compute.task_errors import attempt, outcome
from scenelab.pipeline.compute.this_computer import own_cores, usable_threads
from scenelab.pipeline.formats.base import ParallelMap
from scenelab.pipeline.recipe import Engine
from scenelab.pipeline.workspace import Workspace

TASKS_PER_CORE = 8
FILES_FOR_PROCESSES = 2000  # fewer are read before processes have started
IDLE_SECONDS = 10  # after which a process ends, as when the driver was killed
ONE_THREAD = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}


def task_pool(engine: SettledEngine, here: bool = False) -> ParallelMap:
    return partial(parallel_map, here=here) if engine == "ray" else threaded_map


def threaded_map(function: Callable[[Any], Any], items: Sequence[Any]) -> list[Any]:
    """`[function(item) for item in items]`, on threads. Decoding and hashing release Python's lock."""
    with ThreadPoolExecutor(usable_threads()) as pool:
        return list(pool.map(function, items))


def process_map() -> ParallelMap:
    """The same in processes, which start at first use and end with the returned function.

    Much of the work on a small image holds Python's lock. These import no script of the caller's.
    """
    from joblib.externals.loky import ProcessPoolExecutor

    pool = ProcessPoolExecutor(count := usable_threads(), timeout=IDLE_SECONDS, env=ONE_THREAD)

    def apply(function: Callable[[Any], Any], items: Sequence[Any]) -> list[Any]:
        size = max(1, len(items) // (4 * TASKS_PER_CORE * count))
        return list(pool.map(function, items, chunksize=size))

    return apply


def parallel_map(function: Callable[[Any], Any], items: Sequence[Any], here: bool = False) -> list[Any]:
    """The same in Ray Data tasks. With `here`, on the driver's node only."""
    if not items:
        return []
    connection.connect()

    def apply(row: dict[str, Any]) -> dict[str, Any]:
        return {"start": row["start"], "results": attempt(list, map(function, pickle.loads(row["items"])))}

    cores = own_cores() if here else int(sum(Capacity.read().cores_by_node()))
    size = math.ceil(len(items) / (TASKS_PER_CORE * cores))
    rows = [{"start": n, "items": pickle.dumps(items[n : n + size])} for n in range(0, len(items), size)]
    done = _on_this_node(apply, rows, cores) if here else connection.patient_rows(rows).map(apply).iter_rows()
    by_start = {row["start"]: outcome(row["results"]) for row in done}
    return [result for start in sorted(by_start) for result in by_start[start]]


def _on_this_node(function: Callable[[Any], Any], rows: list[Any], cores: int) -> list[Any]:
    """A head often offers no CPU, and Ray Data then runs one task at a time. These are counted instead."""
    import ray

    task = ray.remote(num_cpus=0, label_selector=nodes.this_node())(lambda own, row: own(row))
    shared = ray.put(function)
    with ThreadPoolExecutor(cores) as pool:
        return list(pool.map(lambda row: ray.get(task.remote(shared, row)), rows))


def reading_map(workspace: Workspace, source: Path, engine: Engine = "auto") -> ParallelMap:
    """For work that opens a source's files. Ray starts at first use, and uses the nodes that see them."""

    @cache
    def pool() -> ParallelMap:
        if choose_engine(engine, is_large=lambda: are_many_files(source.rglob("*"), per_image=2)) == "local":
            are_many = next(islice(source.rglob("*"), FILES_FOR_PROCESSES, None), None) is not None
            return process_map() if are_many and usable_threads() > 1 else threaded_map
        nodes.check_shared(workspace)
        return task_pool("ray", here=not nodes.is_seen_everywhere(workspace, [source]))

    return lambda function, items: pool()(function, items)
