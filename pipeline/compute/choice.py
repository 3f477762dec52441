"""Chooses where a stage runs: in the calling process, which starts at once, or on Ray."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Protocol

from scenelab.pipeline.compute import connection, nodes, this_computer
from scenelab.pipeline.compute.executor import Executor
from scenelab.pipeline.compute.local_executor import LocalExecutor
from scenelab.pipeline.compute.ray_executor import RayExecutor
from scenelab.pipeline.compute.resources import Resources
from scenelab.pipeline.storage.workspace import Workspace

log = logging.getLogger(__name__)

FEW_IMAGES = 200  # are done here before a cluster's tasks have started
IMAGES_FOR_PROCESSES = 1000  # fewer are read on threads before processes have started
LARGE_IMAGES, LARGE_BYTES = 10_000, 4 << 30  # past either, a private Ray's start is a small part of the work


class Workload(Protocol):
    """Some images, stored or not."""

    def __len__(self) -> int: ...

    def stored_bytes(self) -> int: ...


@dataclass(frozen=True)
class Files:
    """Images on this computer's disk."""

    paths: Sequence[Path]
    per_image: int = 1
    for_network: bool = False
    """Whether a network will run on them."""

    @classmethod
    def labelled(cls, folder: Path) -> "Files":
        """Lists no more of a folder of photos and labels than it takes to know that it is large."""
        return cls(list(islice(folder.rglob("*"), 2 * (LARGE_IMAGES + 1))), per_image=2)

    def __len__(self) -> int:
        return len(self.paths) // self.per_image

    def stored_bytes(self) -> int:
        return sum(path.stat().st_size for path in self.paths if path.is_file())


def is_large(images: Workload | None) -> bool:
    return images is not None and (len(images) > LARGE_IMAGES or images.stored_bytes() > LARGE_BYTES)


def uses_ray(resources: Resources, for_network: bool, is_worth_ray: Callable[[], bool]) -> bool:
    """`auto` takes Ray for a cluster, for a network on several workers or GPUs, and if it `is_worth_ray`."""
    if resources.engine != "auto":
        return resources.engine == "ray"
    return connection.has_cluster() or (for_network and _needs_processes(resources)) or is_worth_ray()


def executor_for_network(workspace: Workspace, resources: Resources, images: Workload | None) -> Executor:
    return in_workspace(workspace, resources, uses_ray(resources, True, lambda: is_large(images)))


def executor_for_tasks(workspace: Workspace, resources: Resources, images: Workload) -> Executor:
    return in_workspace(workspace, resources, uses_ray(resources, False, lambda: is_large(images)))


def in_workspace(workspace: Workspace, resources: Resources, on_ray: bool) -> Executor:
    """Refuses a workspace that some node of a cluster cannot read."""
    if not on_ray:
        return LocalExecutor(resources)
    if connection.has_cluster():
        nodes.check_shared(workspace)
    return RayExecutor(resources)


def executor_for_files(
    workspace: Workspace, resources: Resources, files: Files, folders: Sequence[Path]
) -> Executor:
    """A cluster works on this computer's files only if all its nodes see the `folders`."""
    is_quick = resources.engine == "auto" and not resources.workers and len(files) <= FEW_IMAGES
    if not is_quick and uses_ray(resources, files.for_network, lambda: is_large(files)):
        if not connection.has_cluster() or nodes.is_seen_everywhere(workspace, folders):
            return RayExecutor(resources)
        log.info("Other nodes may not see these files, so this one works on them alone")
    return LocalExecutor(resources, in_processes=len(files) > IMAGES_FOR_PROCESSES)


def _needs_processes(resources: Resources) -> bool:
    if resources.workers or resources.device == "cpu":
        return resources.has_several_workers()
    return this_computer.own_gpus() > 1
