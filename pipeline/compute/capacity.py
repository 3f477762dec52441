"""What the connected cluster, or this computer alone, can give."""

import logging
import math
import os
from dataclasses import dataclass
from pathlib import Path

from scenelab.models.errors import InputError
from scenelab.pipeline.compute import connection, this_computer
from scenelab.pipeline.compute.gpu_driver import require_gpu
from scenelab.pipeline.compute.task_errors import caught, result_of
from scenelab.pipeline.storage.yaml_files import parse_yaml

log = logging.getLogger(__name__)

GROUPS_VARIABLE = "SCENELAB_NODE_GROUPS"
_AUTOSCALING = f"If an autoscaler can add nodes, list them in {GROUPS_VARIABLE}."
WORK_SHARE = 0.7  # of the memory, as Ray gives its workers
MOST_WORKERS_PER_CORE = 8  # each is a process with PyTorch in it

Node = dict[str, float]


@dataclass(frozen=True)
class Capacity:
    nodes: list[Node]
    """Those that are up."""
    groups: list[tuple[Node, float]]
    """The kinds of node that the autoscaler may start, each with their largest number."""

    @classmethod
    def read(cls) -> "Capacity":
        import ray

        nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
        return cls(nodes, [] if connection.is_private() else declared_groups())

    @classmethod
    def local(cls) -> "Capacity":
        """This computer without Ray."""
        memory = WORK_SHARE * this_computer.own_memory()
        return cls(
            [{"CPU": this_computer.own_cores(), "GPU": this_computer.own_gpus(), "memory": memory}], []
        )

    def now(self, resource: str) -> int:
        return int(sum(node.get(resource, 0) for node in self.nodes))

    def most(self, resource: str) -> float:
        return max(
            self.now(resource), sum(kind[resource] * n for kind, n in self.groups if kind.get(resource))
        )

    def cores_by_node(self, needs: str = "CPU") -> list[float]:
        """Of the nodes that have this resource, or while none is up, of those that may be started."""
        for kinds in (self.nodes, [kind for kind, most in self.groups if most]):
            if cores := [kind["CPU"] for kind in kinds if kind.get("CPU") and kind.get(needs)]:
                return cores
        raise InputError(
            "the Ray cluster",
            f"none of its nodes offers a {needs}.",
            f"add one that does. {_AUTOSCALING}",
        )

    def check(self, workers: int, on_gpus: bool) -> None:
        """Ray would wait for ever for what it cannot get."""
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
    """Ray does not say how far its autoscaler may go. Only `ray up` leaves a file that does."""
    if text := os.environ.get(GROUPS_VARIABLE):
        try:
            groups = [
                {key: float(value) for key, value in g.items()} for g in parse_yaml(text, GROUPS_VARIABLE)
            ]
            return [(group, group.pop("max")) for group in groups]
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            raise InputError(
                GROUPS_VARIABLE, "not a list of kinds of node.", "write it as [{max: 8, CPU: 6, GPU: 1}]."
            ) from error
    path = Path.home() / "ray_bootstrap_config.yaml"
    config = (path.exists() and parse_yaml(path.read_bytes(), path)) or {}
    kinds = config.get("available_node_types", {})
    return [
        (kind.get("resources", {}), kind.get("max_workers", 0) + (name == config["head_node_type"]))
        for name, kind in kinds.items()
    ]


def gpu_memory() -> float:
    """In bytes, of one of the cluster's GPUs. It waits for a free one, as a training would."""
    import ray

    def total() -> float:
        import torch

        require_gpu()
        return torch.cuda.get_device_properties(0).total_memory if torch.cuda.is_available() else math.inf

    log.info("Asking a GPU for its memory")
    task = ray.remote(num_cpus=0, num_gpus=1, max_calls=1)(caught)  # CUDA ends with its process
    return result_of(ray.get(task.remote(total)))
