"""Two workers of one core each against one of two cores, and the figures that size a larger cluster."""

import statistics
import tempfile
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import psutil
from sources import copies, ingested
from timing import Row, in_new_process, medians

from scenelab import api
from scenelab.models.nn.network import LabelingNetwork
from scenelab.pipeline.storage.workspace import Workspace
from scenelab.pipeline.train.augmentation.augmenter import Augmenter

RECIPE = api.load_recipe("resnet18", {"model.pretrained": False, "train.epochs": 1}, engine="ray")
IMAGES = 112
WARMING_UP = 4  # steps
REPEATS = 3


def training(source: Path, workers: int) -> tuple[float, float]:
    """Returns the images a second, and the bytes of a step on the loopback interface."""
    marks: dict[int, tuple[float, int]] = {}

    def mark(stage: str, done: int, total: int, detail: str) -> None:
        if stage == "Training":
            marks[done] = time.perf_counter(), psutil.net_io_counters(pernic=True)["lo"].bytes_sent

    with tempfile.TemporaryDirectory() as folder:
        api.ingest(source, "few", workspace=folder, progress=False)
        api.train("few", "bench", recipe=RECIPE, workers=workers, workspace=folder, progress=mark)
    first, last = min(done for done in marks if done >= WARMING_UP), max(marks)
    seconds, sent = (
        (end - start) / (last - first) for start, end in zip(marks[first], marks[last], strict=True)
    )
    return RECIPE.train.batch_size / seconds, sent


def feed(source: Path) -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as folder:
        dataset = ingested(Workspace.at(folder), source, "few")
        augmenter = Augmenter(dataset.images(["train"]), RECIPE.provisional().data, seed=0)
        started = time.perf_counter()
        examples = (augmenter.examples([index])[0] for index in range(IMAGES))
        sizes = [example.images.nbytes + example.labels.nbytes for example in examples]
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
