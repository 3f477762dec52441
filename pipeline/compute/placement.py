"""How many workers a training gets, and what each reserves."""

import math
from dataclasses import dataclass

from scenelab.pipeline.compute.capacity import Capacity, gpu_memory
from scenelab.pipeline.recipe import Device

Workers = int | tuple[int, int]
"""A number, or the least and the most of an elastic training."""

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


def bounds(workers: Workers) -> tuple[int, int]:
    least, most = (workers, workers) if isinstance(workers, int) else workers
    return least, most


def uses_gpus(capacity: Capacity, device: Device) -> bool:
    return device == "gpu" or (device == "auto" and capacity.most("GPU") > 0)


def default_workers(capacity: Capacity, on_gpus: bool) -> Workers:
    """One for each GPU. Where an autoscaler may add more, the training starts on any, and grows."""
    if not on_gpus:
        return 1
    now, most = capacity.now("GPU"), int(min(capacity.most("GPU"), MOST_DEFAULT_WORKERS))
    return (1, most) if most > now else max(1, now)


def place(capacity: Capacity, workers: Workers, on_gpus: bool, side_by_side: int = 1) -> Placement:
    """Workers leave CPUs unreserved on every node, for the tasks that feed them."""
    least, most = bounds(workers)
    capacity.check(least, on_gpus)
    nodes = capacity.cores_by_node("GPU" if on_gpus else "CPU")
    cores = min(nodes)
    if on_gpus:
        per_node = max(kind.get("GPU", 0) for kind in (*capacity.nodes, *(g[0] for g in capacity.groups)))
        return Placement(least, most, True, _half(cores, min(most * side_by_side, int(per_node))))
    sharing = math.ceil(side_by_side / len(nodes))
    if least == most or side_by_side > 1:
        return Placement(least, most, False, _half(cores, most * side_by_side), trainings_per_node=sharing)
    # Ray Train runs as many workers as fit. So each reserves just enough that a node holds its share and no
    # more, and their number then follows the nodes.
    share = max(math.ceil(least / len(nodes)), min(math.ceil(most / len(nodes)), int(cores) // 2))
    cpus = math.floor(100 * cores / (share + 1) + 1) / 100
    return Placement(least, most, False, cpus, min(FEED_CPUS, math.floor(100 * (cores - share * cpus)) / 100))


def memory_per_worker(capacity: Capacity, workers: int, on_gpus: bool, side_by_side: int = 1) -> float:
    """In bytes: a GPU's, or a worker's share of the smallest node's."""
    if on_gpus:
        return gpu_memory()
    nodes = [node["memory"] for node in capacity.nodes if node.get("CPU")] or [capacity.nodes[0]["memory"]]
    return min(nodes) / math.ceil(workers * side_by_side / len(nodes))


def _half(cores: float, workers: int) -> float:
    return min(1, math.floor(100 * cores / 2 / workers) / 100)
