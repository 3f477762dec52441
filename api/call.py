"""What every function of the API does around its stage: it opens the workspace, and reports progress."""

import logging
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING

from scenelab.api.process import left_as_found
from scenelab.api.terminal import Terminal
from scenelab.models.waiting import waiting
from scenelab.pipeline.compute.resources import Resources
from scenelab.pipeline.context import Context, OnProgress, silent
from scenelab.pipeline.storage.buckets import Location
from scenelab.pipeline.storage.users import in_use
from scenelab.pipeline.storage.workspace import Workspace

if TYPE_CHECKING:
    from scenelab.pipeline.data.datasets import Dataset

Place = str | Path | Workspace | None
Progress = bool | OnProgress


@dataclass(frozen=True)
class Call:
    workspace: Workspace
    progress: OnProgress
    _stack: ExitStack

    def context(self, resources: Resources | None = None) -> Context:
        return Context(self.workspace, resources or Resources(), self.progress)

    def use(self, subject: Location) -> None:
        """Keeps `gc` and `rm` off a data set or a run until the call ends."""
        with suppress(OSError):  # a workspace may be read-only to this user
            self._stack.enter_context(in_use(subject))

    def dataset(self, reference: str) -> "Dataset":
        from scenelab.pipeline.data.datasets import Dataset

        self.use(Dataset.open(self.workspace, reference).folder)
        return Dataset.open(self.workspace, reference)  # which a removal may have come before

    def check_model(self, model: str | Path) -> None:
        """Refuses a run or a folder that is not there. Asking MLflow is left to the stage."""
        from scenelab.pipeline.tracking.model_lookup import find_model

        if not str(model).startswith("models:/"):
            folder = find_model(self.workspace, model)
            if folder.parent.parent == self.workspace.root / "runs":
                self.use(self.workspace.run(folder.parent.name))


@contextmanager
def call(workspace: Place, progress: Progress) -> Iterator[Call]:
    """Stages are imported inside this block, as PyTorch reads its thread policy when it is imported."""
    with left_as_found(), ExitStack() as stack:
        if progress is True:
            progress = stack.enter_context(_on_stderr()).progress
        opened = workspace if isinstance(workspace, Workspace) else Workspace.at(workspace)
        yield Call(opened, progress or silent, stack)


def load_torch() -> None:
    """Before a stage that needs it is imported, so that the wait has a name. Check the arguments first."""
    with waiting("Loading PyTorch"):
        import_module("scenelab.models.model")


@contextmanager
def _on_stderr() -> Iterator[Terminal]:
    """A program that has configured logging gets the messages there, and only the progress here."""
    terminal, logger = Terminal(sys.stdout, sys.stderr), logging.getLogger("scenelab")
    level = logger.level
    if not logger.hasHandlers():
        logger.addHandler(terminal)
        logger.setLevel(logging.INFO)
    try:
        yield terminal
    finally:
        terminal.end_progress()
        logger.removeHandler(terminal)
        logger.setLevel(level)
