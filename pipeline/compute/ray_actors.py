"""A model applied to many images by a pool of Ray Data actors."""

import logging
import math
import pickle
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import ray
import ray.data
import torch

from scenelab.models.inference.shared_passes import THREADS_PER_GPU
from scenelab.models.ops.operators import kernel_warnings
from scenelab.pipeline.compute import connection
from scenelab.pipeline.compute.capacity import Capacity
from scenelab.pipeline.compute.executor import Item, Model, Result
from scenelab.pipeline.compute.model_threads import on_threads, place_network
from scenelab.pipeline.compute.placement import pool_bounds
from scenelab.pipeline.compute.task_errors import attempt, outcome

log = logging.getLogger(__name__)

ITEMS_PER_TASK = 8  # for each thread


@dataclass(frozen=True)
class ActorPool:
    capacity: Capacity
    workers: int | None
    on_gpus: bool

    def map(
        self, model: Model, function: Callable[[Model, Item], Result], items: Sequence[Item]
    ) -> Iterator[Result]:
        capacity, on_gpus = self.capacity, self.on_gpus
        size = ITEMS_PER_TASK * (THREADS_PER_GPU if on_gpus else 1)
        least, most = pool_bounds(capacity, self.workers, on_gpus, len(items), size)
        capacity.check(least, on_gpus)
        if on_gpus and capacity.now("GPU") < least:
            log.info("Waiting for the autoscaler. GPUs needed: %d, up: %d", least, capacity.now("GPU"))
        size = min(size, math.ceil(len(items) / most))
        tasks = [{"items": pickle.dumps(items[start : start + size])} for start in range(0, len(items), size)]
        cpus = sum(capacity.cores_by_node("GPU" if on_gpus else "CPU"))
        rows = connection.patient_rows(tasks).map(
            _ModelActor,
            fn_constructor_args=([ray.put((model, function))],),
            compute=ray.data.ActorPoolStrategy(min_size=least, max_size=most),
            num_cpus=min(1, math.floor(100 * cpus / 2 / most) / 100),
            num_gpus=int(on_gpus),
        )
        said: set[str] = set()
        for row in rows.iter_rows():
            results, warnings = outcome(row["results"])
            for text in set(warnings) - said:
                log.warning("%s", text)
            said.update(warnings)
            kernel_warnings.extend(said - set(kernel_warnings))
            yield from results


class _ModelActor:
    def __init__(self, shared: list[Any]) -> None:
        torch.set_num_threads(1)
        self.model, self.function = ray.get(shared[0])
        self.on_gpu = bool(ray.get_gpu_ids())

    def __call__(self, row: dict[str, Any]) -> dict[str, bytes]:
        return {"results": attempt(self._results, pickle.loads(row["items"]))}

    @cached_property
    def _threads(self) -> int:
        """Not in the constructor, whose error would only restart the actor."""
        return place_network(self.model.network, self.on_gpu, 1)

    def _results(self, items: list[Any]) -> tuple[list[Any], list[str]]:
        return list(on_threads(self.model, self.function, items, self._threads, self.on_gpu)), kernel_warnings
