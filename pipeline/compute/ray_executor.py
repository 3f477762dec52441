"""Work on Ray: Ray Data tasks, a pool of Ray Data actors, and Ray Train. Ray starts at first use.

Ray reads some settings as it is imported, so the modules that import it are loaded after `connect`.
"""

import logging
import math
import pickle
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from scenelab.pipeline.compute import connection
from scenelab.pipeline.compute.capacity import Capacity
from scenelab.pipeline.compute.executor import Executor, Images, Item, Model, Result, Training
from scenelab.pipeline.compute.placement import place
from scenelab.pipeline.compute.resources import bounds
from scenelab.pipeline.compute.task_errors import attempt, outcome

log = logging.getLogger(__name__)

TASKS_PER_CORE = 8


@dataclass(frozen=True)
class RayExecutor(Executor):
    is_local = False

    def map(self, function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
        if not items:
            return []

        def apply(row: dict[str, Any]) -> dict[str, Any]:
            results = attempt(list, map(function, pickle.loads(row["items"])))
            return {"start": row["start"], "results": results}

        size = math.ceil(len(items) / (TASKS_PER_CORE * sum(self.read_capacity().cores_by_node())))
        rows = [{"start": n, "items": pickle.dumps(items[n : n + size])} for n in range(0, len(items), size)]
        done = connection.patient_rows(rows).map(apply).iter_rows()
        by_start = {row["start"]: outcome(row["results"]) for row in done}
        return [result for start in sorted(by_start) for result in by_start[start]]

    def map_with_model(
        self, model: Model, function: Callable[[Model, Item], Result], items: Sequence[Item]
    ) -> Iterator[Result]:
        if not items:
            return
        capacity = self.read_capacity()
        from scenelab.pipeline.compute.ray_actors import ActorPool

        workers = bounds(self.resources.workers)[0] if self.resources.workers else None
        yield from ActorPool(capacity, workers, self.on_gpus).map(model, function, items)

    def fit(self, training: Training, on_event: Callable[[Any], None]) -> None:
        capacity = self.read_capacity()
        from scenelab.pipeline.compute import ray_train

        batch_size, jobs = training.batch_size, self.resources.concurrent_jobs
        if self.resources.workers and self.worker_range[1] > batch_size:
            log.warning("This run's batch holds %d images, so only that many workers train", batch_size)
        least, most = (min(count, batch_size) for count in self.worker_range)
        log.info("Starting Ray Train (workers: %s)", most if least == most else f"{least} to {most}")
        ray_train.fit(training, capacity, place(capacity, (least, most), self.on_gpus, jobs), jobs, on_event)

    def in_memory(self, images: Images) -> Images:
        connection.connect()
        from scenelab.pipeline.compute.ray_feed import held_if_small

        return held_if_small(images, self.resources.concurrent_jobs)

    def read_capacity(self) -> Capacity:
        connection.connect()
        return Capacity.read()
