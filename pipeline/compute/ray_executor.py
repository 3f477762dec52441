"""Work on Ray: Ray Data tasks, a pool of Ray Data actors, and Ray Train. Ray starts at first use.

Ray reads some settings as it is imported, so the modules that import it are loaded after `connect`.
"""

import logging
import math
import pickle
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from scenelab.models.parts import with_parts
from scenelab.pipeline.compute import connection
from scenelab.pipeline.compute.capacity import Capacity
from scenelab.pipeline.compute.executor import Executor, Images, Item, Model, Result, Training
from scenelab.pipeline.compute.failures import caught, result_of
from scenelab.pipeline.compute.gpu_driver import require_gpu
from scenelab.pipeline.compute.placement import place, pool_bounds, reserved_cpus
from scenelab.pipeline.compute.resources import bounds

log = logging.getLogger(__name__)

TASKS_PER_CORE = 8
ROWS_PER_BLOCK = 16
ITEMS_PER_ACTOR_TASK = 8  # for each of the actor's threads

Row = dict[str, Any]
"""A task of Ray Data. Its items and its outcome are pickled, as Ray Data would convert them to Arrow."""


@dataclass(frozen=True)
class RayExecutor(Executor):
    is_local = False

    def map(self, function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
        if not items:
            return []

        def run_task(row: Row) -> Row:
            return _run_row(lambda chunk: [function(item) for item in chunk], row)

        cores = sum(self.read_capacity().cores_by_node())
        tasks = task_rows(items, math.ceil(len(items) / (TASKS_PER_CORE * cores)))
        by_start = {row["start"]: _result_of_row(row) for row in tasks.map(run_task).iter_rows()}
        return [result for start in sorted(by_start) for result in by_start[start]]

    def map_with_model(
        self, model: Model, function: Callable[[Model, Item], Result], items: Sequence[Item]
    ) -> Iterator[Result]:
        if not items:
            return
        capacity = self.read_capacity()
        import ray.data

        from scenelab.models.inference.shared_passes import THREADS_PER_GPU
        from scenelab.models.ops.operators import kernel_warnings

        workers = bounds(self.resources.workers)[0] if self.resources.workers else None
        items_per_task = ITEMS_PER_ACTOR_TASK * (THREADS_PER_GPU if self.on_gpus else 1)
        least, most = pool_bounds(capacity, workers, self.on_gpus, len(items), items_per_task)
        capacity.check(least, self.on_gpus)
        self._announce_wait(capacity, least)
        rows = task_rows(items, min(items_per_task, math.ceil(len(items) / most))).map(
            _ModelActor,
            fn_constructor_args=([ray.put(with_parts((model, function)))],),
            compute=ray.data.ActorPoolStrategy(min_size=least, max_size=most),
            num_cpus=reserved_cpus(sum(capacity.cores_by_node("GPU" if self.on_gpus else "CPU")), most),
            num_gpus=int(self.on_gpus),
        )
        logged: set[str] = set()
        for row in rows.iter_rows():
            results, warnings = _result_of_row(row)
            for text in set(warnings) - logged:
                log.warning("%s", text)
            logged.update(warnings)
            kernel_warnings.extend(logged - set(kernel_warnings))
            yield from results

    def fit(self, training: Training, on_event: Callable[[Any], None]) -> None:
        capacity = self.read_capacity()
        from scenelab.pipeline.compute import ray_train

        least, most = self.workers_for(training)
        log.info("Starting Ray Train (workers: %s)", most if least == most else f"{least} to {most}")
        placement = place(capacity, (least, most), self.on_gpus, self.resources.concurrent_jobs)
        self._announce_wait(capacity, least)
        ray_train.fit(training, capacity, placement, self.resources.concurrent_jobs, on_event)

    def in_memory(self, images: Images) -> Images:
        connection.connect()
        from scenelab.pipeline.compute.ray_feed import held_if_small

        return held_if_small(images, self.resources.concurrent_jobs)

    def read_capacity(self) -> Capacity:
        connection.connect()
        return Capacity.read()

    def gpu_memory(self) -> float:
        """Waits for a free GPU, as a training would."""
        connection.connect()
        import ray

        log.info("Asking a GPU for its memory")
        task = ray.remote(num_cpus=0, num_gpus=1, max_calls=1)(caught)  # CUDA ends with its process
        return result_of(ray.get(task.remote(_memory_of_assigned_gpu)))

    def _announce_wait(self, capacity: Capacity, workers: int) -> None:
        if self.on_gpus and capacity.now("GPU") < workers:
            log.info("Waiting for the autoscaler. GPUs needed: %d, up: %d", workers, capacity.now("GPU"))


def task_rows(items: Sequence[Any], items_per_task: int) -> Any:
    """Returns a Ray Data set with one row, and one block, for each task."""
    import ray.data

    rows = [
        {"start": start, "items": pickle.dumps(items[start : start + items_per_task])}
        for start in range(0, len(items), items_per_task)
    ]
    dataset = ray.data.from_items(rows, override_num_blocks=len(rows))
    dataset.context.execution_no_progress_timeout_s = -1  # spot nodes may stay away beyond Ray's 30 minutes
    return dataset


def lazy_rows(row_of: Callable[[int], Row], count: int) -> Any:
    """Returns a Ray Data set for the user, whose tasks make its rows when it is read."""
    connection.connect()
    import ray.data

    numbers = ray.data.range(count, override_num_blocks=math.ceil(count / ROWS_PER_BLOCK))
    return numbers.map(lambda row: row_of(int(row["id"])))


def _run_row(work: Callable[[Sequence[Any]], Any], row: Row) -> Row:
    return {"start": row["start"], "outcome": pickle.dumps(caught(work, pickle.loads(row["items"])))}


def _result_of_row(row: Row) -> Any:
    return result_of(pickle.loads(row["outcome"]))


class _ModelActor:
    """Holds the model on its device, and applies the function to each task's items."""

    def __init__(self, shared: list[Any]) -> None:
        import ray
        import torch

        torch.set_num_threads(1)
        self.model, self.function = ray.get(shared[0])
        self.on_gpu = bool(ray.get_gpu_ids())

    def __call__(self, row: Row) -> Row:
        return _run_row(self._results_and_warnings, row)

    @cached_property
    def _threads(self) -> int:
        """Places the network at first use, as an error in the constructor would only restart the actor."""
        from scenelab.pipeline.compute.model_threads import place_network

        return place_network(self.model.network, self.on_gpu, 1)

    def _results_and_warnings(self, items: Sequence[Any]) -> tuple[list[Any], list[str]]:
        from scenelab.models.ops.operators import kernel_warnings
        from scenelab.pipeline.compute.model_threads import on_threads

        return list(on_threads(self.model, self.function, items, self._threads, self.on_gpu)), kernel_warnings


def _memory_of_assigned_gpu() -> float:
    import torch

    require_gpu()
    return torch.cuda.get_device_properties(0).total_memory if torch.cuda.is_available() else math.inf
