"""How many workers a training or a pool of actors gets on Ray, and what each reserves."""

import math
from dataclasses import dataclass

from scenelab.pipeline.compute.capacity import Capacity
from scenelab.pipeline.compute.resources import Workers, bounds

FEED_CPUS = 0.5
MOST_DEFAULT_WORKERS = 64
GPU_FILLING_PIXELS = 400_000  # an estimate: with fewer in a step, a GPU waits for the host to launch its work
LEAST_TASKS_PER_ACTOR = 8
BYTES_PER_TRAINING = 3 << 30
BYTES_PER_DRIVER = 3 << 29  # its task and Ray Train's controller, both on the driver's node


@dataclass(frozen=True)
class Placement:
    least: int
    most: int
    on_gpus: bool
    cpus: float
    """Reserved by each worker. It still computes on all of its node's cores."""
    feed_cpus: float = FEED_CPUS
    """Reserved by each task that reads and augments."""
    trainings_per_node: int = 1
    """Those that divide a node's cores between them."""


def default_workers(capacity: Capacity, on_gpus: bool) -> Workers:
    """Returns a worker for each GPU. If an autoscaler may add GPUs, a training starts on any, and grows."""
    if not on_gpus:
        return 1
    present = capacity.now("GPU")
    most = int(min(capacity.most("GPU"), MOST_DEFAULT_WORKERS))
    return (1, most) if most > present else max(1, present)


def filled_gpus(batch_size: int, example_pixels: int) -> int:
    """Returns how many GPUs a batch keeps busy. More would make no step shorter, and add their exchanges."""
    return max(1, batch_size // math.ceil(GPU_FILLING_PIXELS / example_pixels))


def place(capacity: Capacity, workers: Workers, on_gpus: bool, concurrent_jobs: int = 1) -> Placement:
    """Returns what a training's workers reserve. They leave CPUs on every node for their feeds."""
    least, most = bounds(workers)
    capacity.check(least, on_gpus)
    nodes = capacity.cores_by_node("GPU" if on_gpus else "CPU")
    cores = min(nodes)
    if on_gpus:
        kinds = [*capacity.nodes, *(kind for kind, _ in capacity.groups)]
        gpus_per_node = int(max(kind.get("GPU", 0) for kind in kinds))
        cpus = reserved_cpus(cores, min(most * concurrent_jobs, gpus_per_node))
        return Placement(least, most, on_gpus, cpus)
    if least == most or concurrent_jobs > 1:
        cpus = reserved_cpus(cores, most * concurrent_jobs)
        return Placement(
            least, most, on_gpus, cpus, trainings_per_node=math.ceil(concurrent_jobs / len(nodes))
        )
    # Ray Train runs as many elastic workers as fit. So each reserves just enough that a node holds its share
    # and no more, and their number then follows the nodes.
    per_node = max(math.ceil(least / len(nodes)), min(math.ceil(most / len(nodes)), int(cores) // 2))
    cpus = math.floor(100 * cores / (per_node + 1) + 1) / 100
    unreserved = math.floor(100 * (cores - per_node * cpus)) / 100
    return Placement(least, most, on_gpus, cpus, min(FEED_CPUS, unreserved))


def concurrent_trainings(capacity: Capacity, on_gpus: bool, workers: int, driver_memory: float) -> int:
    """Returns how many of a study's runs train at once.

    Each worker gets a GPU, or else a core: two trainings on two cores do more than one on both.
    """
    fitting = [capacity.most("GPU" if on_gpus else "CPU") / workers, driver_memory / BYTES_PER_DRIVER]
    if not on_gpus:
        fitting.append(capacity.most("memory") / BYTES_PER_TRAINING / workers)
    return max(1, int(min(fitting)))


def pool_bounds(
    capacity: Capacity, workers: int | None, on_gpus: bool, items: int, items_per_task: int
) -> tuple[int, int]:
    """Returns the least and the most actors of a pool.

    By default each has enough tasks to repay its start, and GPUs that are not up yet join as they come.
    """
    if workers:
        return min(workers, items), min(workers, items)
    resource = "GPU" if on_gpus else "CPU"
    useful = math.ceil(items / items_per_task / LEAST_TASKS_PER_ACTOR)
    least = min(max(1, capacity.now(resource)), useful)
    most = int(min(capacity.most(resource), useful)) if on_gpus else least
    return least, most


def reserved_cpus(cores: float, workers: int) -> float:
    """Returns what each worker reserves: at most one CPU, and all together at most half of the `cores`."""
    return min(1, math.floor(100 * cores / 2 / workers) / 100)
