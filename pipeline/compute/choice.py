"""Chooses where a stage runs: in the calling process, which starts at once, or on Ray."""

import logging
from collections.abc import Sequence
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
    """Images whose number and size decide where they are worked on."""

    def __len__(self) -> int: ...

    def stored_bytes(self) -> int: ...


@dataclass(frozen=True)
class Files:
    """Images on this computer's disk."""

    paths: Sequence[Path]
    per_image: int = 1
    """The number of files that make one image."""
    for_network: bool = False
    """Whether a network will run on them."""

    @classmethod
    def labelled(cls, folder: Path) -> "Files":
        """Lists a folder of photos and labels, but no further than it takes to know that it is large."""
        return cls(list(islice(folder.rglob("*"), 2 * (LARGE_IMAGES + 1))), per_image=2)

    def __len__(self) -> int:
        return len(self.paths) // self.per_image

    def stored_bytes(self) -> int:
        return sum(path.stat().st_size for path in self.paths if path.is_file())


def uses_ray(resources: Resources, images: Workload | None = None, *, for_network: bool) -> bool:
    """Settles the engine. `auto` takes Ray for a cluster, a network on several devices, and large data."""
    if resources.engine != "auto":
        return resources.engine == "ray"
    if connection.has_cluster() or (for_network and _needs_processes(resources)):
        return True
    return images is not None and (len(images) > LARGE_IMAGES or images.stored_bytes() > LARGE_BYTES)


def executor_for_stored(
    workspace: Workspace, resources: Resources, images: Workload | None, *, for_network: bool
) -> Executor:
    """Returns the executor for work in the workspace. Refuses a workspace that some node cannot read."""
    if not uses_ray(resources, images, for_network=for_network):
        return LocalExecutor(resources)
    if connection.has_cluster():
        nodes.check_shared(workspace)
    return RayExecutor(resources)


def executor_for_files(
    workspace: Workspace, resources: Resources, files: Files, folders: Sequence[Path]
) -> Executor:
    """Returns the executor for this computer's files. A cluster takes them only if it sees the `folders`."""
    if not _is_quick(resources, len(files)) and uses_ray(resources, files, for_network=files.for_network):
        if not connection.has_cluster() or nodes.is_seen_everywhere(workspace, folders):
            return RayExecutor(resources)
        log.info("Other nodes may not see these files, so this one works on them alone")
    return LocalExecutor(resources, in_processes=len(files) > IMAGES_FOR_PROCESSES)


def uses_nodes(workspace: Workspace, resources: Resources, images: int) -> bool:
    """Whether a cluster's nodes take on so many images in a bucket. They must see the workspace too."""
    if not connection.has_cluster() or resources.engine == "local" or _is_quick(resources, images):
        return False
    return bool(workspace.bucket) or nodes.is_seen_everywhere(workspace, [workspace.root])


def _is_quick(resources: Resources, images: int) -> bool:
    return resources.engine == "auto" and not resources.workers and images <= FEW_IMAGES


def _needs_processes(resources: Resources) -> bool:
    """Unless the user says how many, there is a worker for each GPU."""
    if resources.workers or resources.device == "cpu":
        return resources.has_several_workers()
    return this_computer.gpu_count() > 1
