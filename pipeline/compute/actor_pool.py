"""A model applied to many images: on this process's threads, or by a pool of Ray Data actors.

On CPUs one thread labels an image. Sums then run in one order, so labels depend neither on the engine nor on
the number of workers. A GPU is served by several threads, which decode and score while it works.
"""

import logging
import math
import pickle
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from functools import cached_property, partial
from typing import Any, Protocol, TypeVar

import torch

from scenelab.models.device_errors import LABELLING_FIX, device_errors_explained
from scenelab.models.network import LabelingNetwork
from scenelab.models.operators import kernel_warnings
from scenelab.models.shared_passes import THREADS_PER_GPU, passes_shared
from scenelab.pipeline.compute import connection, this_computer
from scenelab.pipeline.compute.capacity import Capacity
from scenelab.pipeline.compute.engine import SettledEngine, choose_engine
from scenelab.pipeline.compute.gpu_driver import require_gpu
from scenelab.pipeline.compute.placement import uses_gpus
from scenelab.pipeline.compute.task_errors import attempt, outcome
from scenelab.pipeline.recipe import Device, Engine

log = logging.getLogger(__name__)

ITEMS_PER_TASK = 8  # for each thread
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


def labels_on_cpus(device: Device, engine: SettledEngine) -> bool:
    """It refuses `gpu` where there is none."""
    capacity = Capacity.read() if engine == "ray" else Capacity.local()
    on_gpus = uses_gpus(capacity, device)
    capacity.check(0, on_gpus)
    return not on_gpus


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


def on_threads(
    model: Model,
    function: Callable[[Model, Item], Result],
    items: Sequence[Item],
    threads: int,
    batched: bool,
) -> Iterator[Result]:
    """In order, wherever the network is. With `batched`, images of one size share its passes."""
    with (
        device_errors_explained("labelling", LABELLING_FIX),
        passes_shared(model.network) if batched else nullcontext(),
        ThreadPoolExecutor(threads, initializer=torch.set_num_threads, initargs=(1,)) as pool,
    ):
        yield from pool.map(partial(function, model), items)


def placed(network: LabelingNetwork, on_gpu: bool, cpu_threads: int) -> int:
    """Moves it to its device, and returns the number of threads for it."""
    if on_gpu:
        require_gpu()
    with device_errors_explained("labelling", LABELLING_FIX):
        network.to("cuda" if on_gpu else "cpu")
    memory = this_computer.own_memory()
    if on_gpu:
        memory = min(memory, torch.cuda.get_device_properties(0).total_memory)
    return max(1, min(THREADS_PER_GPU if on_gpu else cpu_threads, memory // BYTES_PER_IMAGE))


def _here(
    model: Model, function: Callable[[Model, Item], Result], items: Sequence[Item], on_cpus: bool
) -> Iterator[Result]:
    on_gpu = not on_cpus and this_computer.own_gpus() > 0
    threads, said = placed(model.network, on_gpu, this_computer.usable_threads()), len(kernel_warnings)
    with this_computer.torch_threads(1), this_computer.memory_reused():
        yield from on_threads(model, function, items, threads, on_gpu)
    for text in kernel_warnings[said:]:
        log.warning("%s", text)


class _ModelActor:
    def __init__(self, shared: list[Any]) -> None:
        import ray

        torch.set_num_threads(1)
        self.model, self.function = ray.get(shared[0])
        self.on_gpu = bool(ray.get_gpu_ids())

    def __call__(self, row: dict[str, Any]) -> dict[str, bytes]:
        return {"results": attempt(self._results, pickle.loads(row["items"]))}

    @cached_property
    def _threads(self) -> int:
        """Not in the constructor, whose error would only restart the actor."""
        return placed(self.model.network, self.on_gpu, 1)

    def _results(self, items: list[Any]) -> tuple[list[Any], list[str]]:
        return list(on_threads(self.model, self.function, items, self._threads, self.on_gpu)), kernel_warnings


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

    capacity = Capacity.read()
    on_gpus = not on_cpus and capacity.most("GPU") > 0
    size = ITEMS_PER_TASK * (THREADS_PER_GPU if on_gpus else 1)
    least, most = pool_bounds(capacity, workers, on_gpus, len(items), size)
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


def pool_bounds(
    capacity: Capacity, workers: int | None, on_gpus: bool, items: int, task: int
) -> tuple[int, int]:
    """By default an actor gets at least eight tasks, and GPUs that are not up yet join as they come."""
    if workers:
        return min(workers, items), min(workers, items)
    resource, useful = "GPU" if on_gpus else "CPU", math.ceil(items / task / 8)
    present = min(max(1, capacity.now(resource)), useful)
    return present, int(min(capacity.most(resource), useful)) if on_gpus else present
