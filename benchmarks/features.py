"""Storing features, and an epoch on them, at SIFT Flow's size and at ten times that, on Ray.

The network is tiny and sees a quarter of each side, so that the time is the pipeline's.
"""

import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from scale import OBJECT_STORE_BYTES, TRAIN
from sources import copies
from timing import Row, at_most, cap_object_store, in_new_process, peak_megabytes

from scenelab.jobs.recipes import load_recipe
from scenelab.pipeline.compute.resources import Resources
from scenelab.pipeline.context import Context
from scenelab.pipeline.data.datasets import Dataset
from scenelab.pipeline.ingest.stage import ingest
from scenelab.pipeline.storage.workspace import Workspace
from scenelab.pipeline.train.stage import TrainOptions, train

SETTINGS = {"data.scale": 0.25, "data.views": 1, "train.epochs": 1, "train.batch_size": 32}
SETTINGS |= {"train.freeze": "encoder", "train.frozen_features": "stored", "execution.engine": "ray"}


def measured(source: Path) -> tuple[dict[str, float], float]:
    """The seconds of each stage, with the start of its actors, and the driver's peak memory."""
    cap_object_store(OBJECT_STORE_BYTES)
    with tempfile.TemporaryDirectory() as folder:
        ingest(Context(workspace := Workspace.at(folder), Resources(engine="local")), source, "bench")
        dataset, rates, times = Dataset.open(workspace, "bench"), [], []
        train(
            Context(workspace),
            dataset,
            load_recipe("demo", changes=SETTINGS),
            "bench",
            TrainOptions(
                on_step=lambda step: rates.append(step.images_per_second),
                on_embedded=lambda done, total: times.append(time.perf_counter()),
            ),
        )
        images = dataset.sizes()["train"]
        if len(list(dataset.folder.glob("features/*/*/*.arrow"))) != images:
            raise RuntimeError("equal photos shared their features, which would flatter the larger size")
        return {
            "storing features": times[-1] - times[0],
            "an epoch on them": images / rates[-1],
        }, peak_megabytes()


def rows(source: Path) -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as scratch:
        (small, least), (large, most) = (
            in_new_process(measured, copies(source, Path(scratch, str(n)), n * TRAIN, 8, distinct=True))
            for n in (1, 10)
        )
    for stage, own in large.items():
        yield Row(
            f"{stage}, 10 × SIFT Flow",
            f"{own:.1f} s",
            f"1 ×, {small[stage]:.1f} s",
            *at_most(own / small[stage], 11),
        )
    yield Row("the driver's peak memory", f"{most:.0f} MB", f"1 ×, {least:.0f} MB", f"{most / least:.2f}×")
