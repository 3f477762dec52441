"""What every function of the API does around its stage: it opens the workspace, and reports progress."""

import logging
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING

from scenelab.api import options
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


@dataclass(frozen=True)
class Session:
    """One call of the API. `gc` and `rm` leave the data sets and runs that it opens alone until it ends."""

    workspace: Workspace
    progress: OnProgress
    _stack: ExitStack

    def context(self, resources: Resources | None = None) -> Context:
        return Context(self.workspace, resources or Resources(), self.progress)

    def dataset(self, reference: str) -> "Dataset":
        """Opens the ingested data set NAME or NAME@VERSION."""
        from scenelab.pipeline.data.datasets import Dataset

        self._protect(Dataset.open(self.workspace, reference).folder)
        return Dataset.open(self.workspace, reference)  # again, as it may have been removed in between

    def check_model(self, model: str | Path) -> None:
        """Refuses a run or a folder that is not there. Asking MLflow is left to the stage."""
        from scenelab.pipeline.tracking.model_lookup import find_model

        if not str(model).startswith("models:/"):
            folder = find_model(self.workspace, model)
            if folder.parent.parent == self.workspace.root / "runs":
                self._protect(self.workspace.run(folder.parent.name))

    def _protect(self, folder: Location) -> None:
        with suppress(OSError):  # a workspace may be read-only to this user
            self._stack.enter_context(in_use(folder))


@contextmanager
def open_session(workspace: options.Workspace, progress: options.Progress) -> Iterator[Session]:
    """Opens the workspace. Import stages inside the block: PyTorch reads its thread policy on import."""
    with left_as_found(), ExitStack() as stack:
        if progress is True:
            progress = stack.enter_context(_stderr_terminal()).progress
        opened = workspace if isinstance(workspace, Workspace) else Workspace.at(workspace)
        yield Session(opened, progress or silent, stack)


def load_torch() -> None:
    """Imports PyTorch, and tells the user of the wait. Refuse wrong arguments before calling it."""
    with waiting("Loading PyTorch"):
        import_module("scenelab.models.model")


@contextmanager
def _stderr_terminal() -> Iterator[Terminal]:
    """Shows the progress, and also the messages unless the program has configured logging."""
    terminal = Terminal(sys.stdout, sys.stderr)
    logger = logging.getLogger("scenelab")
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
