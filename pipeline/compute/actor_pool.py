"""A model applied to many images: on this process's threads, or by a pool of Ray Data actors.

Either way one thread labels an image. Sums then run in one order, so labels depend neither on the engine nor
on the number of workers.
"""

import math
import pickle
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, Protocol, TypeVar

import torch

from scenelab.models.network import LabelingNetwork
from scenelab.pipeline.compute import connection, this_computer
from scenelab.pipeline.compute.capacity import Capacity
from scenelab.pipeline.compute.engine import SettledEngine, choose_engine
from scenelab.pipeline.compute.task_errors import attempt, outcome
from scenelab.pipeline.recipe import Engine

ITEMS_PER_TASK = 8
BYTES_PER_IMAGE = 3 << 30  # the most that labelling takes, as larger images are tiled


class HasNetwork(Protocol):
    @property
    def network(self) -> LabelingNetwork: ...


Model = TypeVar("Model", bound=HasNetwork)
Item = TypeVar("Item")
Result = TypeVar("Result")


def engine_for_model(requested: Engine, workers: int | None, is_large: Callable[[], bool]) -> SettledEngine:
    """Without a number of workers there is one for each GPU, and several need Ray."""
    return choose_engine(
        requested, workers, lambda: (not workers and this_computer.own_gpus() > 1) or is_large()
    )


def map_with_model(
    model: Model,
    function: Callable[[Model, Item], Result],
    items: Sequence[Item],
    workers: int | None,
    engine: SettledEngine = "ray",
    on_cpus: bool = False,
) -> Iterator[Result]:
    """The results in any order. `workers` is by default one for each GPU, or else for each core.

    With `on_cpus`, it leaves any GPUs alone.
    """
    if engine == "ray":
        return _on_actors(model, function, items, workers, on_cpus)
    return _here(model, function, items, on_cpus)


def _here(
    model: Model, function: Callable[[Model, Item], Result], items: Sequence[Item], on_cpus: bool
) -> Iterator[Result]:
    on_gpu = not on_cpus and this_computer.own_gpus() > 0
    model.network.to("cuda" if on_gpu else "cpu")
    fitting = max(1, this_computer.own_memory() // BYTES_PER_IMAGE)
    threads = 1 if on_gpu else min(this_computer.usable_threads(), fitting)
    with (
        this_computer.torch_threads(1),
        this_computer.memory_reused(),
        ThreadPoolExecutor(threads, initializer=torch.set_num_threads, initargs=(1,)) as pool,
    ):
        yield from pool.map(partial(function, model), items)


class _ModelActor:
    def __init__(self, shared: list[Any]) -> None:
        import ray

        torch.set_num_threads(1)
        self.model, self.function = ray.get(shared[0])
        self.model.network.to("cuda" if ray.get_gpu_ids() else "cpu")

    def __call__(self, row: dict[str, Any]) -> dict[str, bytes]:
        return {"result": attempt(self.function, self.model, pickle.loads(row["item"]))}


def _on_actors(
    model: Model,
    function: Callable[[Model, Item], Result],
    items: Sequence[Item],
    workers: int | None,
    on_cpus: bool,
) -> Iterator[Result]:
    connection.connect()
    import ray
    import ray.data

    capacity, tasks = Capacity.read(), math.ceil(len(items) / ITEMS_PER_TASK)
    on_gpus = not on_cpus and capacity.most("GPU") > 0
    cpus = sum(capacity.cores_by_node("GPU" if on_gpus else "CPU"))
    present = max(1, capacity.now("GPU" if on_gpus else "CPU"))
    workers = min(workers or min(present, math.ceil(tasks / 8)), len(items))
    capacity.check(workers, on_gpus)
    rows = ray.data.from_items(list(map(pickle.dumps, items)), override_num_blocks=max(tasks, workers)).map(
        _ModelActor,
        fn_constructor_args=([ray.put((model, function))],),
        compute=ray.data.ActorPoolStrategy(size=workers),
        num_cpus=min(1, math.floor(100 * cpus / 2 / workers) / 100),
        num_gpus=int(on_gpus),
    )
    for row in rows.iter_rows():
        yield outcome(row["result"])
