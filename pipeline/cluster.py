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

log = logging.getLogger(__name__)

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

        config = ray._private.state.state.get_cluster_config()  # Ray has no public call for it
        groups = [
            (dict(group.resources), math.inf if group.max_count < 0 else group.max_count)
            for group in (config.node_group_configs if config else [])
        ]
        nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
        # A cluster without an autoscaler lists its nodes here too, each with its own address.
        return cls(nodes, [g for g in groups if not any(_is_address(name) for name in g[0])])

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
        raise InputError("the Ray cluster", f"none of its nodes offers a {needs}.", "add a node that does.")

    def check(self, workers: int, on_gpus: bool) -> None:
        """Ray would wait for ever for what it cannot get."""
        if on_gpus and not self.most("GPU"):
            raise InputError(
                "execution.device=gpu",
                "this cluster has no GPU, and can start none.",
                "use a cluster with GPUs, or leave the key out to train on CPUs.",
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
                "ask for at most one for each core, or add nodes.",
            )


def _is_address(resource: str) -> bool:
    return resource.startswith("node:") and resource != "node:__internal_head__"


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
    if not workspace.bucket and not capacity.now("CPU") and capacity.most("CPU"):
        log.info("Waiting for the cluster's first worker")
        others["a new node"] = {"num_cpus": 0.01}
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
