"""What every stage is given: where state is stored, where work runs, and who hears of its progress."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

from scenelab.pipeline.compute import choice
from scenelab.pipeline.compute.executor import Executor
from scenelab.pipeline.compute.resources import Resources
from scenelab.pipeline.storage.workspace import Workspace

OnProgress = Callable[[str, int, int, str], None]
"""Takes the stage's name, the work done, the total and a line of detail."""

Item = TypeVar("Item")


def silent(stage: str, done: int, total: int, detail: str) -> None:
    """Ignores progress."""


@dataclass(frozen=True)
class Context:
    """Made once for a command. Stages take the engine and the device from here, and not from a recipe."""

    workspace: Workspace
    resources: Resources = field(default_factory=Resources)
    progress: OnProgress = silent

    def executor(self, images: choice.Workload | None = None) -> Executor:
        """Returns the executor that runs a network on these stored images."""
        return choice.executor_for_stored(self.workspace, self.resources, images, for_network=True)

    def task_executor(self, images: choice.Workload) -> Executor:
        """Returns the executor for plain tasks on these stored images, which need no workers or GPUs."""
        return choice.executor_for_stored(self.workspace, self.resources, images, for_network=False)

    def file_executor(self, files: choice.Files, folders: Sequence[Path]) -> Executor:
        """Returns the executor for this computer's `files`, whose tasks also open `folders`."""
        return choice.executor_for_files(self.workspace, self.resources, files, folders)

    def report(self, stage: str, done: int, total: int, unit: str = "images") -> None:
        """Reports that `done` of `total` units are finished."""
        self.progress(stage, done, total, f"{done}/{total} {unit}")

    def counted(self, stage: str, results: Iterable[Item], total: int) -> Iterator[Item]:
        """Yields the result of each image, and reports how many of the `total` are done."""
        if total:
            self.report(stage, 0, total)
        for done, result in enumerate(results, 1):
            yield result
            self.report(stage, done, total)
