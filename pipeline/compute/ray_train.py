"""A training on Ray Train's workers, each fed by Ray tasks. Ray Train replaces those that are lost."""

import logging
import math
import signal
import tempfile
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import timedelta
from functools import partial
from pathlib import Path
from typing import Any

import ray
import ray.train
import torch
import torch.distributed as dist
from ray.train.torch import TorchConfig, TorchTrainer, get_device
from ray.util.queue import Queue

from scenelab.models.device_errors import TRAINING_FIX
from scenelab.models.errors import ExplainedError
from scenelab.models.parts import with_parts
from scenelab.pipeline.compute import connection
from scenelab.pipeline.compute.capacity import Capacity
from scenelab.pipeline.compute.executor import Notice, Training
from scenelab.pipeline.compute.failures import FailureCount, caught, fatal_cause
from scenelab.pipeline.compute.gpu_driver import require_gpu
from scenelab.pipeline.compute.placement import Placement
from scenelab.pipeline.compute.ray_events import event_queue
from scenelab.pipeline.compute.ray_feed import feed_tasks, ray_feed
from scenelab.pipeline.storage.folders import for_arrow
from scenelab.pipeline.storage.ownership import remove_stored
from scenelab.pipeline.storage.stored_files import RAY_TRAIN


def fit(
    training: Training,
    capacity: Capacity,
    placement: Placement,
    concurrent_jobs: int,
    on_event: Callable[[Any], None],
) -> None:
    """Runs the training on the placement's workers, and relays their events, until it has ended."""
    execution = training.execution
    checkpoints = training.checkpoints
    ray_folder = checkpoints.folder.with_name(".ray-train")
    path, storage = for_arrow(ray_folder)
    with event_queue(on_event) as events, tempfile.TemporaryDirectory() as scratch:
        arguments = {
            "training": ray.put(with_parts(training)),
            "events": events,
            "placement": placement,
            "cores": capacity.most("CPU"),  # only the head knows how far the cluster may grow
            "concurrent_jobs": concurrent_jobs,
        }
        trainer = TorchTrainer(
            _work,
            train_loop_config=arguments,
            torch_config=_Rendezvous(folder=scratch if connection.is_private() else ""),
            scaling_config=_scaling(placement, 60 * execution.resize_minutes),
            run_config=ray.train.RunConfig(
                name=checkpoints.folder.parent.name,
                storage_path=path,
                storage_filesystem=storage,
                failure_config=ray.train.FailureConfig(max_failures=-1),
                callbacks=[_OnFailure(events, FailureCount(checkpoints, execution.max_failures))],
            ),
        )
        try:
            with _aborted_when_interrupted():
                trainer.fit()
        except ray.train.TrainingFailedError as error:
            raise fatal_cause(error) or error from None
        finally:
            remove_stored(ray_folder, RAY_TRAIN)


@contextmanager
def _aborted_when_interrupted() -> Iterator[None]:
    """Ray Train stops its workers only in its own handler of SIGINT, which then exits the process."""
    before = signal.getsignal(signal.SIGINT)
    try:
        yield
    except SystemExit as stop:
        if stop.code:  # the caller's, as Ray Train exits with 0
            raise
        raise KeyboardInterrupt from None
    except KeyboardInterrupt:  # from SIGTERM, or from a lost lock
        if (abort := signal.getsignal(signal.SIGINT)) != before and callable(abort):
            with suppress(SystemExit):
                abort(signal.SIGINT, None)
        raise
    finally:
        if signal.getsignal(signal.SIGINT) != before:
            signal.signal(signal.SIGINT, before)


def _scaling(placement: Placement, resize_seconds: float) -> Any:
    least, most = placement.least, placement.most
    return ray.train.ScalingConfig(
        num_workers=least if least == most else (least, most),
        use_gpu=placement.on_gpus,
        resources_per_worker={"CPU": placement.cpus} | ({"GPU": 1} if placement.on_gpus else {}),
        placement_strategy="PACK" if placement.on_gpus else "SPREAD",
        elastic_resize_monitor_interval_s=resize_seconds,
    )


class _OnFailure(ray.train.UserCallback):
    """Ray Train restarts the workers after any error, until a callback raises."""

    def __init__(self, events: Queue, failures: FailureCount) -> None:
        self.events = events
        self.failures = failures
        self._preemptions: set[str] = set()

    def after_exception(self, run_context: Any, worker_exceptions: dict[int, Exception]) -> None:
        errors = list(worker_exceptions.values())
        for error in errors:
            if cause := fatal_cause(error):
                raise cause
        deaths = [error.health_check_failure for error in errors if hasattr(error, "health_check_failure")]
        if any(isinstance(death, ray.exceptions.OutOfMemoryError) for death in deaths):
            raise ExplainedError("training", "a worker's node ran out of memory.", TRAINING_FIX)
        # A preemption is no fault of the run, and Ray Train keeps reporting it until the node is gone.
        if preempted := {str(death) for death in deaths if getattr(death, "preempted", False)}:
            if not preempted <= self._preemptions:
                self.events.put_nowait(Notice(logging.WARNING, "A worker was lost: its node was preempted."))
            self._preemptions |= preempted
            return
        # When one worker dies, the others fail with it, and only its own error says why.
        lines = str(errors[0]).strip().splitlines() or ["unknown"]
        reason = "its process or its node ended." if deaths else lines[-1]
        self.failures.add(reason)
        self.events.put_nowait(Notice(logging.WARNING, f"A worker was lost: {reason}"))


@dataclass
class _Rendezvous(TorchConfig):
    """How workers meet. A private Ray's use a file, as torch's TCP store would listen on every interface."""

    folder: str = ""
    """Where that file lies. Without a folder, they meet in Ray Train's way."""

    @property
    def backend_cls(self) -> type:
        class Backend(TorchConfig().backend_cls):  # type: ignore[misc]
            def on_start(self, worker_group: Any, backend_config: _Rendezvous) -> None:
                for error in worker_group.execute(_gpu_error):  # NCCL would fail without saying why
                    if error:
                        raise error
                if not backend_config.folder:
                    super().on_start(worker_group, backend_config)
                    return
                store = Path(backend_config.folder, uuid.uuid4().hex)
                worker_group.execute(_join_group, store.as_uri(), timedelta(seconds=backend_config.timeout_s))

        return Backend


def _gpu_error() -> Exception | None:
    return caught(require_gpu)[1] if ray.get_gpu_ids() else None


def _join_group(store: str, timeout: timedelta) -> None:
    context = ray.train.get_context()
    backend = "nccl" if get_device().type == "cuda" else "gloo"
    dist.init_process_group(backend, store, timeout, context.get_world_size(), context.get_world_rank())


def _work(arguments: dict[str, Any]) -> None:
    """Sizes one worker's threads and its feed, and runs the training in it."""
    placement: Placement = arguments["placement"]
    context = ray.train.get_context()
    device = get_device()
    if device.type == "cpu":  # the workers of a node share all its cores, whatever they reserved
        sharing = context.get_local_world_size() * placement.trainings_per_node
        torch.set_num_threads(max(1, connection.node_cpus() // sharing))
        # Each concurrent task is a process, and even an idle one takes time from a training on CPUs.
        tasks = math.ceil(torch.get_num_threads() / 2)
    else:
        cores = max(arguments["cores"], ray.cluster_resources().get("CPU", 0))  # more may have joined since
        tasks = feed_tasks(cores / arguments["concurrent_jobs"] / context.get_world_size() - placement.cpus)
    feed = partial(ray_feed, cpus=placement.feed_cpus, tasks=tasks)
    ray.get(arguments["training"]).run(device, feed, arguments["events"].put)
