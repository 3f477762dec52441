"""What the connected cluster, or this computer alone, can give."""

import math
import os
from dataclasses import dataclass
from pathlib import Path

from scenelab.models.errors import InputError
from scenelab.pipeline.compute import connection, this_computer
from scenelab.pipeline.compute.gpu_driver import require_gpu
from scenelab.pipeline.recipe import Device
from scenelab.pipeline.storage.yaml_files import parse_yaml

GROUPS_VARIABLE = "SCENELAB_NODE_GROUPS"
_AUTOSCALING = f"If an autoscaler can add nodes, list them in {GROUPS_VARIABLE}."
WORK_SHARE = 0.7  # of the memory, as Ray gives its workers
MOST_WORKERS_PER_CORE = 8  # each is a process with PyTorch in it

Node = dict[str, float]
"""A node's resources by Ray's names, such as CPU, GPU and memory."""


@dataclass(frozen=True)
class Capacity:
    nodes: list[Node]
    """Those that are up."""
    groups: list[tuple[Node, float]]
    """The kinds of node that the autoscaler may start, each with their largest number."""

    @classmethod
    def read(cls) -> "Capacity":
        """Returns the capacity of the connected Ray."""
        import ray

        nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
        return cls(nodes, [] if connection.is_private() else declared_groups())

    @classmethod
    def local(cls) -> "Capacity":
        """Returns the capacity of this computer, without starting Ray."""
        memory = WORK_SHARE * this_computer.memory_limit()
        node = {"CPU": this_computer.core_count(), "GPU": this_computer.gpu_count(), "memory": memory}
        return cls([node], [])

    def now(self, resource: str) -> int:
        """Returns how much of a resource is up."""
        return int(sum(node.get(resource, 0) for node in self.nodes))

    def most(self, resource: str) -> float:
        """Returns how much of a resource there is once the autoscaler has started all that it may."""
        declared = sum(kind[resource] * count for kind, count in self.groups if kind.get(resource))
        return max(self.now(resource), declared)

    def uses_gpus(self, device: Device) -> bool:
        """Settles the device: `auto` takes GPUs if any are up or can be started."""
        return device == "gpu" or (device == "auto" and self.most("GPU") > 0)

    def memory_per_cpu_worker(self, workers: int) -> float:
        """Returns a worker's share of the smallest node's memory, in bytes."""
        nodes = [node for node in self.nodes if node.get("CPU")] or self.nodes[:1]
        return min(node["memory"] for node in nodes) / math.ceil(workers / len(nodes))

    def cores_by_node(self, needs: str = "CPU") -> list[float]:
        """Returns the cores of each node with this resource, or while none is up, of each that may start."""
        for kinds in (self.nodes, [kind for kind, most in self.groups if most]):
            if cores := [kind["CPU"] for kind in kinds if kind.get("CPU") and kind.get(needs)]:
                return cores
        raise InputError(
            "the Ray cluster",
            f"none of its nodes offers a {needs}.",
            f"add one that does. {_AUTOSCALING}",
        )

    def check(self, workers: int, on_gpus: bool) -> None:
        """Refuses workers that can never be had, for which Ray would wait for ever."""
        if on_gpus and not self.most("GPU"):
            require_gpu()
            raise InputError(
                "the device gpu",
                "this computer or cluster has no GPU, and can start none.",
                f"leave execution.device or --device out, to work on CPUs. {_AUTOSCALING}",
            )
        if on_gpus and workers > self.most("GPU"):
            raise InputError(
                "--workers",
                f"each worker takes a GPU, and there are at most {self.most('GPU'):.0f}.",
                "ask for no more, or for a range such as 1:8.",
            )
        if not on_gpus and workers > MOST_WORKERS_PER_CORE * self.most("CPU"):
            raise InputError(
                "--workers",
                f"{workers} workers do not fit on {self.most('CPU'):.0f} cores.",
                f"ask for at most one for each core. {_AUTOSCALING}",
            )


def declared_groups() -> list[tuple[Node, float]]:
    """Returns the kinds of node that the autoscaler may start, each with their largest number.

    Ray does not tell them. They come from a variable, or else from the file that `ray up` leaves.
    """
    if text := os.environ.get(GROUPS_VARIABLE):
        try:
            listed = parse_yaml(text, GROUPS_VARIABLE)
            groups = [{key: float(value) for key, value in group.items()} for group in listed]
            return [(group, group.pop("max")) for group in groups]
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            raise InputError(
                GROUPS_VARIABLE, "not a list of kinds of node.", "write it as [{max: 8, CPU: 6, GPU: 1}]."
            ) from error
    path = Path.home() / "ray_bootstrap_config.yaml"
    if not path.exists():
        return []
    config = parse_yaml(path.read_bytes(), path) or {}
    declared = []
    for name, kind in config.get("available_node_types", {}).items():
        heads = 1 if name == config["head_node_type"] else 0
        declared.append((kind.get("resources", {}), heads + kind.get("max_workers", 0)))
    return declared
