"""The workers of one training: their engine, their number and their devices."""

import logging
from collections.abc import Callable
from dataclasses import dataclass

import torch

from scenelab.models.errors import ExplainedError
from scenelab.models.network import LabelingNetwork
from scenelab.pipeline.compute import connection, local_train, nodes
from scenelab.pipeline.compute.actor_pool import BYTES_PER_IMAGE, engine_for_model
from scenelab.pipeline.compute.capacity import Capacity
from scenelab.pipeline.compute.engine import SettledEngine
from scenelab.pipeline.compute.gpu_driver import gpu_trouble
from scenelab.pipeline.compute.placement import Workers, bounds, default_workers, memory_per_worker, uses_gpus
from scenelab.pipeline.recipe import ExecutionConfig
from scenelab.pipeline.store.buckets import Location
from scenelab.pipeline.training.progress import Epoch, Step
from scenelab.pipeline.training.worker import Job
from scenelab.pipeline.workspace import Workspace

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Trainers:
    engine: SettledEngine
    capacity: Capacity
    least: int
    most: int
    on_gpus: bool
    side_by_side: int = 1
    """This many trainings, this one among them, share the capacity."""
    is_asked: bool = True
    """Whether the user gave their number."""

    @classmethod
    def choose(
        cls,
        workspace: Workspace,
        execution: ExecutionConfig,
        workers: Workers | None,
        is_large: Callable[[], bool] = lambda: False,
        side_by_side: int = 1,
    ) -> "Trainers":
        """Connects if it takes Ray. Refuses a workspace or a number of workers that cannot be served."""
        if execution.device == "cpu":
            workers = workers or 1
        engine = engine_for_model(execution.engine, bounds(workers)[1] if workers else None, is_large)
        if engine == "ray":
            nodes.check_shared(workspace)
        capacity = Capacity.read() if engine == "ray" else Capacity.local()
        on_gpus = uses_gpus(capacity, execution.device)
        least, most = bounds(workers or default_workers(capacity, on_gpus and engine == "ray"))
        capacity.check(least, on_gpus)
        if execution.device == "auto" and (trouble := gpu_trouble()):
            if on_gpus and connection.is_private():
                raise ExplainedError("this computer's GPU", *trouble)
            log.warning("This computer's GPU stays idle: %s Fix: %s", *trouble)
        return cls(engine, capacity, least, most, on_gpus, side_by_side, workers is not None)

    def has_own_cpus(self) -> bool:
        """Whether it trains in this process, and on all of this computer's cores."""
        return self.engine == "local" and not self.on_gpus and self.side_by_side == 1

    def in_a_batch(self) -> int:
        """How many get an image of each batch. GPUs that are neither up nor asked for change no run."""
        return self.most if self.is_asked else max(1, min(self.most, self.capacity.now("GPU")))

    def grows_on_gpus(self) -> bool:
        """Whether it is alone, and may take every GPU that the autoscaler has yet to start."""
        return (
            self.on_gpus
            and self.side_by_side == 1
            and self.most >= self.capacity.most("GPU") > self.capacity.now("GPU")
        )

    def pool_size(self) -> int:
        """For a pool that works before they do: this training's share of the GPUs, or else of the cores."""
        present = self.capacity.now("GPU" if self.on_gpus else "CPU")
        fitting = present if self.on_gpus else int(self.capacity.now("memory") // BYTES_PER_IMAGE)
        return max(self.least, min(present, fitting) // self.side_by_side)

    def memory(self) -> float:
        """In bytes, for each worker."""
        if self.engine == "local" and self.on_gpus:
            return torch.cuda.get_device_properties(0).total_memory
        return memory_per_worker(self.capacity, self.least, self.on_gpus, self.side_by_side)

    def fit(
        self,
        job: Job,
        network: LabelingNetwork,
        folder: Location,
        on_event: Callable[[Step | list[Epoch]], None],
    ) -> Location:
        """Trains from the last checkpoint in `folder`, or else from `network`. Returns the final one."""
        name, images, batch = folder.parent.name, len(job.data.train), job.recipe.train.batch_size
        if self.engine == "local":
            log.info("Training %s on %d images, in this process", name, images)
            return local_train.fit(job, network, self.on_gpus, folder, on_event, self.side_by_side)
        from scenelab.pipeline.compute import ray_train  # it imports Ray, so only once that is connected

        if self.most > batch and self.is_asked:
            log.warning("This run's batch holds %d images, so only that many workers train", batch)
        least, most = min(self.least, batch), min(self.most, batch)
        count = most if least == most else f"{least} to {most}"
        log.info("Training %s on %d images, on Ray Train (workers: %s)", name, images, count)
        return ray_train.fit(job, network, (least, most), folder, on_event, self.side_by_side)
