"""How many workers a training gets, and what each reserves."""

import math
from dataclasses import dataclass

from scenelab.pipeline.compute.capacity import Capacity, gpu_memory
from scenelab.pipeline.compute.resources import Workers, bounds
from scenelab.pipeline.recipe import Device

FEED_CPUS = 0.5
MOST_DEFAULT_WORKERS = 64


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


def uses_gpus(capacity: Capacity, device: Device) -> bool:
    return device == "gpu" or (device == "auto" and capacity.most("GPU") > 0)


def default_workers(capacity: Capacity, on_gpus: bool) -> Workers:
    """One for each GPU. Where an autoscaler may add more, the training starts on any, and grows."""
    if not on_gpus:
        return 1
    now, most = capacity.now("GPU"), int(min(capacity.most("GPU"), MOST_DEFAULT_WORKERS))
    return (1, most) if most > now else max(1, now)


def place(capacity: Capacity, workers: Workers, on_gpus: bool, concurrent_jobs: int = 1) -> Placement:
    """Workers leave CPUs unreserved on every node, for the tasks that feed them."""
    least, most = bounds(workers)
    capacity.check(least, on_gpus)
    nodes = capacity.cores_by_node("GPU" if on_gpus else "CPU")
    cores = min(nodes)
    if on_gpus:
        per_node = max(kind.get("GPU", 0) for kind in (*capacity.nodes, *(g[0] for g in capacity.groups)))
        return Placement(least, most, True, _half(cores, min(most * concurrent_jobs, int(per_node))))
    sharing = math.ceil(concurrent_jobs / len(nodes))
    if least == most or concurrent_jobs > 1:
        return Placement(least, most, False, _half(cores, most * concurrent_jobs), trainings_per_node=sharing)
    # Ray Train runs as many workers as fit. So each reserves just enough that a node holds its share and no
    # more, and their number then follows the nodes.
    share = max(math.ceil(least / len(nodes)), min(math.ceil(most / len(nodes)), int(cores) // 2))
    cpus = math.floor(100 * cores / (share + 1) + 1) / 100
    return Placement(least, most, False, cpus, min(FEED_CPUS, math.floor(100 * (cores - share * cpus)) / 100))


def memory_per_worker(capacity: Capacity, workers: int, on_gpus: bool, concurrent_jobs: int = 1) -> float:
    """In bytes: a GPU's, or a worker's share of the smallest node's."""
    if on_gpus:
        return gpu_memory()
    nodes = [node["memory"] for node in capacity.nodes if node.get("CPU")] or [capacity.nodes[0]["memory"]]
    return min(nodes) / math.ceil(workers * concurrent_jobs / len(nodes))


def pool_bounds(
    capacity: Capacity, workers: int | None, on_gpus: bool, items: int, task: int
) -> tuple[int, int]:
    """Returns the least and the most actors for `items` in tasks of `task` each.

    By default an actor gets at least eight tasks, and GPUs that are not up yet join as they come.
    """
    if workers:
        return min(workers, items), min(workers, items)
    resource = "GPU" if on_gpus else "CPU"
    useful = math.ceil(items / task / 8)
    present = min(max(1, capacity.now(resource)), useful)
    return present, int(min(capacity.most(resource), useful)) if on_gpus else present


def _half(cores: float, workers: int) -> float:
    return min(1, math.floor(100 * cores / 2 / workers) / 100)
