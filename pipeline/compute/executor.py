"""The three operations in which stages do parallel work, and what the machines offer for them."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Protocol, Self, TypeVar

from scenelab.models.errors import ExplainedError
from scenelab.pipeline.compute import connection
from scenelab.pipeline.compute.capacity import Capacity
from scenelab.pipeline.compute.failures import Checkpointed
from scenelab.pipeline.compute.gpu_driver import gpu_trouble
from scenelab.pipeline.compute.placement import default_workers, filled_gpus
from scenelab.pipeline.compute.resources import Resources, bounds
from scenelab.pipeline.recipe import ExecutionConfig
from scenelab.pipeline.storage.buckets import BucketPath

if TYPE_CHECKING:
    import torch

    from scenelab.models.nn.network import LabelingNetwork

log = logging.getLogger(__name__)

BYTES_PER_IMAGE = 3 << 30  # the most that labelling takes, as larger images are tiled

Item = TypeVar("Item")
Result = TypeVar("Result")
Feed = Callable[[Callable[[Any], Any], Sequence[Any]], Iterator[Any]]
"""Like `map`, but it works ahead of the training that reads it."""


class HasNetwork(Protocol):
    @property
    def network(self) -> "LabelingNetwork": ...


class Shards(Protocol):
    """Images in files, which can also be read from memory."""

    paths: list[Path | BucketPath]

    def stored_bytes(self) -> int: ...

    def held(self, contents: Callable[[int], Any]) -> Self: ...


Model = TypeVar("Model", bound=HasNetwork)
Images = TypeVar("Images", bound=Shards)


@dataclass(frozen=True)
class Notice:
    """A line for the driver's log."""

    level: int
    text: str


class Training(Protocol):
    """What `Executor.fit` runs in each worker, and runs again after a failure."""

    @property
    def checkpoints(self) -> Checkpointed: ...

    @property
    def execution(self) -> ExecutionConfig: ...

    @property
    def batch_size(self) -> int: ...

    @property
    def example_pixels(self) -> int: ...

    def run(self, device: "torch.device", feed: Feed, send: Callable[[Any], None]) -> None:
        """Trains from the newest checkpoint to the end, and sends events to the driver."""


@dataclass(frozen=True)
class Executor(ABC):
    """Both executors call the same functions, and give the same results."""

    resources: Resources
    is_local: ClassVar[bool]

    @abstractmethod
    def map(self, function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
        """Returns `[function(item) for item in items]`."""

    @abstractmethod
    def map_with_model(
        self, model: Model, function: Callable[[Model, Item], Result], items: Sequence[Item]
    ) -> Iterator[Result]:
        """Yields `function(model, item)` for each item, in any order, with the network on its device."""

    @abstractmethod
    def fit(self, training: Training, on_event: Callable[[Any], None]) -> None:
        """Runs a training to its last checkpoint. `on_event` gets what it sends, apart from notices."""

    @abstractmethod
    def read_capacity(self) -> Capacity:
        """Returns what the machines offer at this moment."""

    @abstractmethod
    def gpu_memory(self) -> float:
        """Returns the bytes of one GPU."""

    def in_memory(self, images: Images) -> Images:
        """Returns the images in the form in which a training's tasks read them fastest."""
        return images

    @cached_property
    def capacity(self) -> Capacity:
        """What the machines offered when this executor first looked."""
        return self.read_capacity()

    @cached_property
    def on_gpus(self) -> bool:
        """Whether networks run on GPUs. It refuses the device `gpu` where there is none."""
        on_gpus = self.capacity.uses_gpus(self.resources.device)
        self.capacity.check(0, on_gpus)
        return on_gpus

    @property
    def worker_range(self) -> tuple[int, int]:
        """The least and the most workers of a training."""
        if self.resources.workers:
            return bounds(self.resources.workers)
        return bounds(1 if self.is_local else default_workers(self.capacity, self.on_gpus))

    @property
    def world_size(self) -> int:
        """The workers that a batch must serve. GPUs that are neither up nor asked for change no run."""
        most = self.worker_range[1]
        return most if self.resources.workers else max(1, min(most, self.capacity.now("GPU")))

    @property
    def spares_gpus(self) -> bool:
        """Whether a training takes only the GPUs that its batch fills, as the user has named no number."""
        return self.on_gpus and not self.resources.workers

    def workers_for(self, training: Training) -> tuple[int, int]:
        """Returns the least and the most workers that this training gets."""
        useful = training.batch_size
        if self.spares_gpus:
            useful = filled_gpus(training.batch_size, training.example_pixels)
        least, most = self.worker_range
        if most > useful and self.spares_gpus:
            log.info("The batch fills %d of %d GPUs. --workers takes more", useful, most)
        elif most > useful:
            log.warning("This run's batch holds %d images, so only that many workers train", useful)
        return min(least, useful), min(most, useful)

    def check_workers(self) -> None:
        """Refuses a training that these machines cannot serve, and warns of a GPU that stays idle."""
        self.capacity.check(self.worker_range[0], self.on_gpus)
        if self.resources.device == "auto" and (trouble := gpu_trouble()):
            if self.on_gpus and not self.is_local and connection.is_private():
                raise ExplainedError("this computer's GPU", *trouble)
            log.warning("This computer's GPU stays idle: %s Fix: %s", *trouble)

    def worker_memory(self) -> float:
        """Returns the bytes that each of a training's workers has."""
        if self.on_gpus:
            return self.gpu_memory()
        return self.capacity.memory_per_cpu_worker(self.worker_range[0] * self.resources.concurrent_jobs)

    def fair_share(self) -> int:
        """Returns this job's share of the GPUs, or else of the cores."""
        present = self.capacity.now("GPU" if self.on_gpus else "CPU")
        fitting = present if self.on_gpus else int(self.capacity.now("memory") // BYTES_PER_IMAGE)
        return max(self.worker_range[0], min(present, fitting) // self.resources.concurrent_jobs)

    def widened(self) -> Self:
        """Returns an executor for the labelling that comes before a training, on its whole `fair_share`."""
        if self.is_local:
            return self
        may_grow = (
            self.on_gpus
            and self.resources.concurrent_jobs == 1
            and self.worker_range[1] >= self.capacity.most("GPU") > self.capacity.now("GPU")
        )
        workers = None if may_grow else self.fair_share()  # without a number, a pool grows with the cluster
        return replace(self, resources=replace(self.resources, workers=workers))


def relay(event: object, on_event: Callable[[Any], None]) -> None:
    """Logs a notice, and passes any other event on."""
    if isinstance(event, Notice):
        log.log(event.level, "%s", event.text)
    else:
        on_event(event)
