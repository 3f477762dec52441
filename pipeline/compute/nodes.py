"""Which of the cluster's nodes see a folder or a bucket."""

import logging
import os
import uuid
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from scenelab.models.errors import InputError
from scenelab.models.saved.documents import write_whole
from scenelab.pipeline.compute import connection
from scenelab.pipeline.compute.capacity import Capacity
from scenelab.pipeline.storage.buckets import BucketPath
from scenelab.pipeline.storage.workspace import Workspace

log = logging.getLogger(__name__)

NODE_LABEL = "ray.io/node-id"


def this_node() -> dict[str, str]:
    """Returns a label selector for the driver's node."""
    import ray

    return {NODE_LABEL: ray.get_runtime_context().get_node_id()}


def node_name(node: dict[str, Any]) -> str:
    """Returns how messages name a node."""
    return f"{node['NodeID'][:8]} at {node['NodeManagerAddress']}"


def check_shared(workspace: Workspace, waits: bool = True) -> None:
    """Connects, and refuses a workspace that some node cannot read.

    With `waits`, a head that is still alone waits for the autoscaler's first worker, and asks that.
    """
    connection.connect()
    others = _other_nodes(workspace, waits)
    if not others:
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


def is_seen_everywhere(workspace: Workspace, paths: Sequence[Path]) -> bool:
    """Whether a task may use these local paths on any node. With a bucket, no disk is taken to be shared."""
    connection.connect()
    if connection.is_private():
        return True
    if workspace.bucket:
        return False
    stamps = [os.stat(path).st_mtime_ns for path in paths]
    answers = _ask(_other_nodes(workspace), lambda: [os.stat(path).st_mtime_ns for path in paths])
    return all(answer == stamps for answer in answers.values())


def _other_nodes(workspace: Workspace, waits: bool = True) -> dict[str, dict[str, Any]]:
    """Returns each node's name, and the options of a task that runs there."""
    import ray

    if connection.is_private():
        return {}
    others: dict[str, dict[str, Any]] = {
        f"the node {node_name(node)}": {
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
    if waits and absent and not others and not workspace.bucket:
        log.info("Waiting for the cluster's first worker, to learn whether it sees the workspace")
        others["a new node"] = {"num_cpus": 0, f"num_{absent[0].lower()}s": 0.01}
    return others


def _ask(nodes: dict[str, dict[str, Any]], question: Callable[[], Any]) -> dict[str, Any]:
    """Returns each node's answer, or its error. A node that vanishes meanwhile is left out."""
    import ray

    def answer() -> Any:
        try:
            return question()
        except (OSError, ValueError) as error:
            return error

    task = ray.remote(max_retries=0)(answer)
    pending = {name: task.options(**options).remote() for name, options in nodes.items()}
    answers = {}
    for name, reference in pending.items():
        with suppress(ray.exceptions.NodeDiedError, ray.exceptions.TaskUnschedulableError):
            answers[name] = ray.get(reference)
    return answers
