"""A training in the calling process."""

import logging
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from copy import deepcopy
from dataclasses import replace

import torch

from scenelab.models.network import LabelingNetwork
from scenelab.pipeline.compute import this_computer
from scenelab.pipeline.store.buckets import BucketPath, Location
from scenelab.pipeline.training.checkpoint import Checkpoints
from scenelab.pipeline.training.decoded import MOST_BYTES, DecodedImages
from scenelab.pipeline.training.failures import FailureCount
from scenelab.pipeline.training.initialization import own_random_state
from scenelab.pipeline.training.prefetch import Item, Loaded, load_within, streamed
from scenelab.pipeline.training.progress import Epoch, Step
from scenelab.pipeline.training.worker import Event, Job, Notice, work

log = logging.getLogger(__name__)

SECONDS_BETWEEN_TRIES = 15.0


def fit(
    job: Job,
    network: LabelingNetwork,
    on_gpu: bool,
    folder: Location,
    on_event: Callable[[Step | list[Epoch]], None],
    side_by_side: int = 1,
) -> Location:
    """As `ray_train.fit`. It starts again from the last checkpoint if the workspace's bucket was away."""

    def send(event: Event) -> None:
        log.log(event.level, "%s", event.text) if isinstance(event, Notice) else on_event(event)

    if job.data.features:
        room = min(MOST_BYTES, this_computer.own_memory() / 16) / side_by_side
        job = replace(job, data=replace(job.data, train=DecodedImages(job.data.train, room)))
    checkpoints, in_bucket = Checkpoints(folder), isinstance(folder, BucketPath)
    failures = FailureCount(checkpoints, job.recipe.execution.max_failures)
    with (
        own_random_state([0] if on_gpu else []),
        this_computer.torch_threads(max(1, this_computer.usable_threads() // side_by_side)),
        this_computer.memory_reused(),
    ):
        while True:
            try:
                work(
                    job,
                    deepcopy(network),
                    torch.device("cuda" if on_gpu else "cpu"),
                    checkpoints,
                    threaded_feed,
                    send,
                )
                return folder / str(checkpoints.position())
            except OSError as error:
                if not in_bucket or error.errno is not None:
                    raise
                failures.add(str(error))
                log.warning("The bucket does not answer (%s). Trying again", error)
                time.sleep(SECONDS_BETWEEN_TRIES)
            finally:
                torch.cuda.empty_cache()


def threaded_feed(load: Callable[[Item], Loaded], items: Sequence[Item]) -> Iterator[Loaded]:
    threads = this_computer.usable_threads()
    pool = ThreadPoolExecutor(threads)
    try:
        yield from streamed(lambda *task: pool.submit(load_within, load, *task).result, items, 2 * threads)
    finally:
        pool.shutdown(cancel_futures=True)
