"""Every stage at SIFT Flow's size and at ten times that, with an object store that is too small for it.

The network is tiny and sees a quarter of each side, so that the time is the pipeline's. It is evaluated on
the training images, as the test split is too small to time.
"""

import statistics
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from peak_memory import PeakMemory
from sources import barcelona_shaped, copies
from timing import (
    ProgressClock,
    Row,
    at_most,
    cap_object_store,
    in_new_process,
    rate_after,
    seconds,
)

from scenelab import api
from scenelab.pipeline.compute import connection
from scenelab.pipeline.data.datasets import Dataset
from scenelab.pipeline.storage.workspace import Workspace
from scenelab.pipeline.tracking.run_folder import RunFolder, RunRecord

TRAIN, TEST = 2488, 200
OBJECT_STORE_BYTES = 400 << 20  # SIFT Flow is then held in it, and ten times that is streamed
RECIPE = api.load_recipe("demo", {"data.scale": 0.25, "train.epochs": 2, "train.batch_size": 32})


class Measured(NamedTuple):
    seconds: dict[str, float]
    """By stage. Ray is up, but the evaluation's time holds the start of its actors."""
    peak_megabytes: float
    """Of all processes together."""
    data_megabytes: float
    store_megabytes: float
    classes: int


def epoch_seconds(workspace: Workspace, run: str) -> float:
    """Returns the mean time of a finished run's epochs, without its start and its validations."""
    history = RunRecord.read(RunFolder(workspace.run(run)).record).history
    return statistics.mean(epoch.images / epoch.images_per_second for epoch in history)


def stages(source: Path, warming_up: Path) -> Measured:
    cap_object_store(OBJECT_STORE_BYTES)
    connection.connect()  # for all the stages
    import ray

    with tempfile.TemporaryDirectory() as folder, PeakMemory() as memory:
        workspace = Workspace.at(folder)
        clock = ProgressClock()
        on_ray: dict[str, Any] = {"engine": "ray", "workspace": workspace, "progress": clock}
        api.ingest(warming_up, "warm-up", **on_ray)
        api.stats("warm-up", **on_ray)
        times = {
            "ingest": seconds(lambda: api.ingest(source, "bench", **on_ray)),
            "statistics": seconds(lambda: api.stats("bench", **on_ray)),
        }
        api.train("bench", "bench", recipe=RECIPE, workers=1, **on_ray)
        times["an epoch"] = epoch_seconds(workspace, "bench")
        api.evaluate("bench", "bench", split="train", **on_ray)
        dataset = Dataset.open(workspace, "bench")
        times["evaluation"] = dataset.sizes()["train"] / rate_after(0, clock.times["Evaluating"])

        stored = dataset.images(["train", "test"]).stored_bytes()
        store = ray.cluster_resources()["object_store_memory"]
        return Measured(times, memory.bytes / 1e6, stored / 1e6, store / 1e6, len(dataset.manifest.classes))


def rows(source: Path) -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as scratch:
        few = copies(source, Path(scratch, "few"), 300, 8)
        once = copies(source, Path(scratch, "1"), TRAIN, TEST)
        tenfold = copies(source, Path(scratch, "10"), 10 * TRAIN, 10 * TEST)
        before, large, after = (in_new_process(stages, folder, few) for folder in (once, tenfold, once))
        for stage, larger in large.seconds.items():
            small = statistics.mean(run.seconds[stage] for run in (before, after))
            yield Row(
                f"{stage}, 10 × SIFT Flow",
                f"{larger:.1f} s",
                f"1 ×, {small:.1f} s",
                *at_most(larger / small, 11),
            )
        larger, small = (
            large.peak_megabytes,
            statistics.mean(run.peak_megabytes for run in (before, after)),
        )
        yield Row(
            "the peak memory of all processes",
            f"{larger:.0f} MB",
            f"1 ×, {small:.0f} MB",
            f"{larger / small:.2f}×",
        )
        yield Row(
            "the shards", f"{large.data_megabytes:.0f} MB", f"object store, {large.store_megabytes:.0f} MB"
        )
        mixed = in_new_process(stages, barcelona_shaped(source, Path(scratch, "mixed"), 480, 40), few)
        yield Row(
            f"all four, on 520 images of many sizes and {mixed.classes} classes",
            f"{sum(mixed.seconds.values()):.0f} s",
        )
