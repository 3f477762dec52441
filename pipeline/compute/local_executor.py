"""Work in the calling process. PyTorch is imported only by the operations that run a network."""

import logging
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

from scenelab.pipeline.compute import this_computer
from scenelab.pipeline.compute.capacity import Capacity
from scenelab.pipeline.compute.executor import Executor, Item, Model, Result, Training, relay
from scenelab.pipeline.compute.failures import FailureCount
from scenelab.pipeline.storage.buckets import BucketPath

log = logging.getLogger(__name__)

CHUNKS_PER_PROCESS = 32
IDLE_SECONDS = 10  # after which a process ends, as when the driver was killed
ONE_THREAD = {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
SECONDS_BETWEEN_TRIES = 15.0


@dataclass(frozen=True)
class LocalExecutor(Executor):
    in_processes: bool = False
    """For `map` over many small images, where much of the work holds Python's lock."""
    is_local = True

    def map(self, function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
        threads = this_computer.usable_threads()
        if self.in_processes and threads > 1:
            chunk = max(1, len(items) // (CHUNKS_PER_PROCESS * threads))
            return list(self._processes.map(function, items, chunksize=chunk))
        return threaded_map(function, items)

    def map_with_model(
        self, model: Model, function: Callable[[Model, Item], Result], items: Sequence[Item]
    ) -> Iterator[Result]:
        from scenelab.models.ops.operators import kernel_warnings
        from scenelab.pipeline.compute.model_threads import on_threads, place_network

        threads = place_network(model.network, self.on_gpus, this_computer.usable_threads())
        earlier_warnings = len(kernel_warnings)
        with this_computer.torch_threads(1), this_computer.memory_reused():
            yield from on_threads(model, function, items, threads, self.on_gpus)
        for text in kernel_warnings[earlier_warnings:]:
            log.warning("%s", text)

    def fit(self, training: Training, on_event: Callable[[Any], None]) -> None:
        """Starts again from the last checkpoint if the workspace's bucket was away."""
        import torch

        device = torch.device("cuda" if self.on_gpus else "cpu")
        threads = max(1, this_computer.usable_threads() // self.resources.concurrent_jobs)
        failures = FailureCount(training.checkpoints, training.execution.max_failures)
        with (
            this_computer.forked_rng([0] if self.on_gpus else []),
            this_computer.torch_threads(threads),
            this_computer.memory_reused(),
        ):
            while True:
                try:
                    return training.run(device, threaded_feed, partial(relay, on_event=on_event))
                except OSError as error:
                    is_outage = isinstance(training.checkpoints.folder, BucketPath) and error.errno is None
                    if not is_outage:
                        raise
                    failures.add(str(error))
                    log.warning("The bucket does not answer (%s). Trying again", error)
                    time.sleep(SECONDS_BETWEEN_TRIES)
                finally:
                    torch.cuda.empty_cache()

    def read_capacity(self) -> Capacity:
        return Capacity.local()

    def gpu_memory(self) -> float:
        import torch

        return torch.cuda.get_device_properties(0).total_memory

    @cached_property
    def _processes(self) -> Any:
        """A pool that starts at first use, ends with this executor, and imports no script of the caller's."""
        from joblib.externals.loky import ProcessPoolExecutor

        return ProcessPoolExecutor(this_computer.usable_threads(), timeout=IDLE_SECONDS, env=ONE_THREAD)


def threaded_map(function: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """Maps on threads, which speed up decoding and hashing as these release Python's lock."""
    with ThreadPoolExecutor(this_computer.usable_threads()) as pool:
        return list(pool.map(function, items))


def threaded_feed(load: Callable[[Item], Result], items: Sequence[Item]) -> Iterator[Result]:
    """Yields `load(item)` for each item in order, while threads load the next ones."""
    from scenelab.pipeline.compute.prefetch import load_within, streamed

    threads = this_computer.usable_threads()
    pool = ThreadPoolExecutor(threads)

    def submit(chunk: Sequence[Item], allowance: float) -> Callable[[], Any]:
        return pool.submit(load_within, load, chunk, allowance).result

    try:
        yield from streamed(submit, items, 2 * threads)
    finally:
        pool.shutdown(cancel_futures=True)
