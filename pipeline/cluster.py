"""What the connected cluster can give, and which of its nodes see a folder."""

import logging
import math
import os
import uuid
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from scenelab.models.errors import InputError
from scenelab.models.stored import write_whole
from scenelab.pipeline import runtime
from scenelab.pipeline.buckets import BucketPath
from scenelab.pipeline.workspace import Workspace
from scenelab.pipeline.yaml_files import parse_yaml

log = logging.getLogger(__name__)

GROUPS_VARIABLE = "SCENELAB_NODE_GROUPS"
_AUTOSCALING = f"If an autoscaler can add nodes, list them in {GROUPS_VARIABLE}."
NODE_LABEL = "ray.io/node-id"
MOST_WORKERS_PER_CORE = 8  # each is a process with PyTorch in it

Resources = dict[str, float]


@dataclass(frozen=True)
class Capacity:
    nodes: list[Resources]
    """Those that are up."""
    groups: list[tuple[Resources, float]]
    """The kinds of node that the autoscaler may start, each with their largest number."""

    @classmethod
    def read(cls) -> "Capacity":
        import ray

        nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
        return cls(nodes, [] if runtime.is_private() else declared_groups())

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
            raise InputError(
                "execution.device=gpu",
                "this cluster has no GPU, and can start none.",
                f"leave the key out to train on CPUs. {_AUTOSCALING}",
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


def declared_groups() -> list[tuple[Resources, float]]:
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


def own_cores() -> int:
    """Of this computer, within a container's limit."""
    from ray._private.utils import get_num_cpus

    return max(1, int(get_num_cpus()))


def gpu_memory() -> float:
    """In bytes, of one of the cluster's GPUs. It waits for a free one, as a training would."""
    import ray

    def total() -> float:
        import torch

        return torch.cuda.get_device_properties(0).total_memory if torch.cuda.is_available() else math.inf

    log.info("Asking a GPU for its memory")
    return ray.get(
        ray.remote(num_cpus=0, num_gpus=1, max_calls=1)(total).remote()
    )  # CUDA ends with its process


def this_node() -> dict[str, str]:
    """A label selector for the driver's node."""
    import ray

    return {NODE_LABEL: ray.get_runtime_context().get_node_id()}


def check_shared(workspace: Workspace) -> None:
    """Connects, and refuses a workspace that some node cannot read."""
    runtime.connect()
    if not (others := _other_nodes(workspace)):
        return
    marker = workspace.store / f".probe-{uuid.uuid4().hex}"
    write_whole(marker, b"")
    try:
        blind = [node for node, sees in _ask(others, lambda: marker.exists()).items() if sees is not True]
    finally:
        marker.unlink()
    if blind and isinstance(marker, BucketPath):
        raise InputError(
            workspace.store,
            f"{blind[0]} cannot read this bucket.",
            "give every node credentials of its own, by an instance role or in its environment.",
        )
    if blind:
        raise InputError(
            workspace.store,
            f"this workspace lies on one node's disk, and {blind[0]} does not see it.",
            "use --workspace s3://BUCKET/FOLDER, or a folder that every node mounts at the same path.",
        )


def is_seen_everywhere(workspace: Workspace, paths: list[Path]) -> bool:
    """Whether a task may use these local paths on any node. With a bucket, no disk is taken to be shared."""
    runtime.connect()
    if runtime.is_private():
        return True
    if workspace.bucket:
        return False
    stamps = [os.stat(path).st_mtime_ns for path in paths]
    answers = _ask(_other_nodes(workspace), lambda: [os.stat(path).st_mtime_ns for path in paths])
    return all(answer == stamps for answer in answers.values())


def _other_nodes(workspace: Workspace) -> dict[str, dict[str, Any]]:
    """Each one's name, and the options of a task that runs there."""
    import ray

    if runtime.is_private():
        return {}
    others: dict[str, dict[str, Any]] = {
        f"the node {node['NodeID'][:8]} at {node['NodeManagerAddress']}": {
            "num_cpus": 0,
            "label_selector": {NODE_LABEL: node["NodeID"]},
        }
        for node in ray.nodes()
        if node["Alive"] and node["NodeID"] != this_node()[NODE_LABEL]
    }
    capacity = Capacity.read()
    absent = [
        resource for resource in ("CPU", "GPU") if capacity.most(resource) and not capacity.now(resource)
    ]
    if absent and not others and not workspace.bucket:
        log.info("Waiting for the cluster's first worker, to learn whether it sees the workspace")
        others["a new node"] = {"num_cpus": 0, f"num_{absent[0].lower()}s": 0.01}
    return others


def _ask(nodes: dict[str, dict[str, Any]], question: Any) -> dict[str, Any]:
    """Each node's answer, or its error. A node that vanishes meanwhile is left out."""
    import ray

    def answer() -> Any:
        try:
            return question()
        except (OSError, ValueError) as error:
            return error

    pending = {name: ray.remote(answer).options(max_retries=0, **how).remote() for name, how in nodes.items()}
    answers = {}
    for name, reference in pending.items():
        with suppress(ray.exceptions.NodeDiedError, ray.exceptions.TaskUnschedulableError):
            answers[name] = ray.get(reference)
    return answers
