"""`train` and the bare loop take turns of a few steps, as a shared machine's speed drifts within a minute.

During the bare loop's turn, the training and all of its Ray are paused, so they take nothing from it.
"""

import math
import multiprocessing
import statistics
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import islice
from multiprocessing.connection import Connection

import bare
import psutil
from timing import cap_object_store

from scenelab import api
from scenelab.pipeline.data.datasets import Dataset
from scenelab.pipeline.recipe import Recipe
from scenelab.pipeline.storage.workspace import Workspace

TURN = 6  # steps
WARMING_UP = 6
OBJECT_STORE_BYTES = 200 << 20  # in a larger one, the feed would augment all images before the clock starts


def training_rates(workspace: Workspace, dataset: Dataset, recipe: Recipe) -> tuple[float, float]:
    """Each one's images a second, in the repeat with the median ratio.

    A repeat is as long as an epoch, and so holds one checkpoint. Their number is that of the epochs less one.
    """
    settled = recipe.provisional()
    batch = settled.train.batch_size
    steps = bare.training_steps(dataset, settled)
    epoch = math.ceil(dataset.sizes()["train"] / batch)
    list(islice(steps, WARMING_UP))
    reports, sender = multiprocessing.Pipe(duplex=False)
    process = multiprocessing.get_context("spawn").Process(
        target=_train, args=(workspace, dataset, recipe, sender)
    )
    process.start()
    sender.close()
    done = _wait(reports, WARMING_UP)
    repeats = []
    for end in range(done + epoch, settled.train.epochs * epoch, epoch):
        first = done
        ours = theirs = 0.0
        while done < end:
            before = done
            started = time.perf_counter()
            done = _wait(reports, min(done + TURN, end))
            with _paused(psutil.Process(process.pid)) as paused_at:
                ours += paused_at - started
                started = time.perf_counter()
                list(islice(steps, done - before))
                theirs += time.perf_counter() - started
        repeats.append((batch * (done - first) / ours, batch * (done - first) / theirs))
    process.join()
    middle = statistics.median_low(ours / theirs for ours, theirs in repeats)
    return next((ours, theirs) for ours, theirs in repeats if ours / theirs == middle)


def _train(workspace: Workspace, dataset: Dataset, recipe: Recipe, reports: Connection) -> None:
    cap_object_store(OBJECT_STORE_BYTES)

    def report(stage: str, done: int, total: int, detail: str) -> None:
        if stage == "Training":
            reports.send(done)

    name = recipe.execution.engine
    api.train(dataset.reference, name, recipe=recipe, workers=1, workspace=workspace, progress=report)


def _wait(reports: Connection, step: int) -> int:
    while (done := reports.recv()) < step:
        pass
    return done


@contextmanager
def _paused(root: psutil.Process) -> Iterator[float]:
    family = [root, *root.children(recursive=True)]
    try:
        for process in family:
            with suppress(psutil.NoSuchProcess):
                process.suspend()
        yield time.perf_counter()
    finally:
        for process in family:
            with suppress(psutil.NoSuchProcess):
                process.resume()
