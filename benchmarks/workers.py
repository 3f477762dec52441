"""Two workers of one core each against one of two cores, and the figures that size a larger cluster."""

import statistics
import tempfile
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import psutil
from sources import copies
from timing import Row, in_new_process, medians

from scenelab.jobs.recipes import load_recipe
from scenelab.models.nn.network import LabelingNetwork
from scenelab.pipeline.compute.resources import Resources
from scenelab.pipeline.context import Context
from scenelab.pipeline.data.datasets import Dataset
from scenelab.pipeline.ingest.stage import ingest
from scenelab.pipeline.storage.workspace import Workspace
from scenelab.pipeline.tracking.history import Step
from scenelab.pipeline.train.augmentation.batches import Augmenter
from scenelab.pipeline.train.stage import TrainOptions, train

RECIPE = load_recipe("resnet18", ["model.pretrained=false", "train.epochs=1", "execution.engine=ray"])
IMAGES, WARMING_UP = 112, 4  # steps
REPEATS = 3


def training(source: Path, workers: int) -> tuple[float, float]:
    """Images a second, and the bytes of a step on the loopback interface."""
    marks: dict[int, tuple[float, int]] = {}

    def mark(step: Step) -> None:
        marks[step.done] = time.perf_counter(), psutil.net_io_counters(pernic=True)["lo"].bytes_sent

    with tempfile.TemporaryDirectory() as folder:
        ingest(Context(workspace := Workspace.at(folder)), source, "few")
        train(
            Context(workspace, Resources(workers=workers)),
            Dataset.open(workspace, "few"),
            RECIPE,
            "bench",
            TrainOptions(on_step=mark),
        )
    first, last = min(done for done in marks if done >= WARMING_UP), max(marks)
    seconds, sent = (
        (end - start) / (last - first) for start, end in zip(marks[first], marks[last], strict=True)
    )
    return RECIPE.train.batch_size / seconds, sent


def feed(source: Path) -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as folder:
        in_new_process(ingest, workspace := Workspace.at(folder), source, "few")
        dataset = Dataset.open(workspace, "few")
        augment, started = Augmenter(dataset.images(["train"]), RECIPE.data, 0, 0), time.perf_counter()
        sizes = [sum(part.nbytes for part in augment(index)) for index in range(IMAGES)]
        rate = IMAGES / (time.perf_counter() - started)
    yield Row("images a second that one core reads and augments", f"{rate:.0f}")
    yield Row("an augmented image", f"{statistics.mean(sizes) / 1e6:.2f} MB")
    gradients = sum(
        p.nbytes for p in LabelingNetwork(RECIPE.model, len(dataset.manifest.classes)).parameters()
    )
    yield Row("the gradients", f"{gradients / 1e6:.1f} MB")


def rows(source: Path) -> Iterator[Row]:
    sent: dict[int, float] = {}
    with tempfile.TemporaryDirectory() as scratch:
        few = copies(source, Path(scratch, "few"), IMAGES, 1)

        def rate(workers: int) -> float:
            images, sent[workers] = in_new_process(training, few, workers)
            return images

        one, two = medians([partial(rate, 1), partial(rate, 2)], REPEATS)
        yield Row("two workers, images a second", f"{two:.2f}", f"one, {one:.2f}", f"{two / one:.2f}×")
        yield Row("what both send in a step", f"{sent[2] / 1e6:.1f} MB", f"one, {sent[1] / 1e6:.1f} MB")
        yield from feed(few)
