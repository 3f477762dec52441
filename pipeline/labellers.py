"""A pool of Ray Data actors that each hold a model, for evaluation and prediction."""

import math
import pickle
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import torch

from scenelab.models.model import Model
from scenelab.pipeline import runtime
from scenelab.pipeline.cluster import Capacity

ITEMS_PER_TASK = 8

Item = TypeVar("Item")
Result = TypeVar("Result")


class _Labeller:
    def __init__(self, shared: list[Any]) -> None:
        import ray

        torch.set_num_threads(1)  # sums then run in one order, so labels do not depend on the worker count
        self.model, self.function = ray.get(shared[0])
        self.model.network.to("cuda" if ray.get_gpu_ids() else "cpu")

    def __call__(self, row: dict[str, Any]) -> dict[str, bytes]:
        return {"result": pickle.dumps(self.function(self.model, pickle.loads(row["item"])))}


def map_with_model(
    model: Model, function: Callable[[Model, Item], Result], items: Sequence[Item], workers: int | None
) -> Iterator[Result]:
    """The results in any order. `workers` is by default one for each GPU, or else for each core."""
    runtime.connect()
    import ray
    import ray.data

    capacity, tasks = Capacity.read(), math.ceil(len(items) / ITEMS_PER_TASK)
    on_gpus = capacity.most("GPU") > 0
    cpus = sum(capacity.cores_by_node("GPU" if on_gpus else "CPU"))
    present = max(1, capacity.now("GPU" if on_gpus else "CPU"))
    workers = min(workers or min(present, math.ceil(tasks / 8)), len(items))
    runtime.check_workers(workers)
    rows = ray.data.from_items(list(map(pickle.dumps, items)), override_num_blocks=max(tasks, workers)).map(
        _Labeller,
        fn_constructor_args=([ray.put((model, function))],),
        compute=ray.data.ActorPoolStrategy(size=workers),
        num_cpus=min(1, math.floor(100 * cpus / 2 / workers) / 100),
        num_gpus=int(on_gpus),
    )
    with runtime.unwrapped_errors():
        for row in rows.iter_rows():
            yield pickle.loads(row["result"])
