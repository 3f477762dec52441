"""The machines that the user asks for."""

from dataclasses import dataclass, replace

from scenelab.models.errors import InputError
from scenelab.pipeline.recipe import Device, Engine, ExecutionConfig

Workers = int | tuple[int, int]
"""A number, or the least and the most of an elastic training."""


def bounds(workers: Workers) -> tuple[int, int]:
    """Returns the least and the most workers."""
    return (workers, workers) if isinstance(workers, int) else (workers[0], workers[1])


@dataclass(frozen=True)
class Resources:
    engine: Engine = "auto"
    workers: Workers | None = None
    """By default one for each GPU that is useful. On CPUs a training gets one, and labelling one a core."""
    device: Device = "auto"
    concurrent_jobs: int = 1
    """This many jobs, this one among them, share the machines."""

    def __post_init__(self) -> None:
        if self.engine == "local" and self.has_several_workers():
            raise InputError(
                "--workers",
                "several workers need Ray, and the engine is `local`.",
                "leave one of the two out.",
            )

    @classmethod
    def of(cls, execution: ExecutionConfig, workers: Workers | None = None) -> "Resources":
        """Returns the resources that a recipe asks for."""
        return cls(execution.engine, workers, execution.device)

    def has_several_workers(self) -> bool:
        return self.workers is not None and bounds(self.workers)[1] > 1

    def preferring(self, local: bool) -> "Resources":
        """Settles the engine, unless the user has."""
        return replace(self, engine="local" if local else "ray") if self.engine == "auto" else self
