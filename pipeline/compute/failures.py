"""How often a training is started again after a failure."""

from contextlib import suppress
from typing import Protocol

from scenelab.models.errors import ExplainedError
from scenelab.pipeline.storage.buckets import Location


class Checkpointed(Protocol):
    @property
    def folder(self) -> Location: ...

    def position(self) -> str | None:
        """Returns the name of the newest whole checkpoint."""


class FailureCount:
    """Counts since the last checkpoint and not over the whole run, which on spot nodes has any number."""

    def __init__(self, checkpoints: Checkpointed, most: int) -> None:
        self.checkpoints, self.most = checkpoints, most
        self._position: str | None = None
        self._failures = 0

    def add(self, reason: str) -> None:
        """Raises for one too many."""
        with suppress(OSError):
            if (position := self.checkpoints.position()) != self._position:
                self._position, self._failures = position, 0
        self._failures += 1
        if self._failures > self.most:
            raise ExplainedError(
                self.checkpoints.folder.parent,
                f"its workers failed more often than execution.max_failures={self.most}, "
                f"the last time with: {reason}",
                "remove that cause, and repeat the command. It resumes from the last checkpoint.",
            )
