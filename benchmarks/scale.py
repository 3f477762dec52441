"""Every stage at SIFT Flow's size and at ten times that, with an object store that is too small for it.

The network is tiny and sees a quarter of each side, so that the time is the pipeline's. It is evaluated on
the training images, as the test split is too small to time.
"""

import statistics
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from sources import barcelona_shaped, copies
from timing import Row, at_most, cap_object_store, in_new_process, peak_megabytes, rate_after, seconds

from scenelab.jobs.recipes import load_recipe
from scenelab.pipeline.compute.resources import Resources
from scenelab.pipeline.context import Context
from scenelab.pipeline.data.datasets import Dataset
from scenelab.pipeline.evaluate.stage import EvaluateOptions, evaluate
from scenelab.pipeline.ingest.stage import ingest
from scenelab.pipeline.ingest.stats import class_statistics
from scenelab.pipeline.storage.workspace import Workspace
from scenelab.pipeline.train.stage import TrainOptions, train

TRAIN, TEST = 2488, 200
OBJECT_STORE_BYTES = 400 << 20  # SIFT Flow is then held in it, and ten times that is streamed
RECIPE = load_recipe(
    "demo", ["data.scale=0.25", "train.epochs=2", "train.batch_size=32", "execution.engine=ray"]
)


class Measured(NamedTuple):
    seconds: dict[str, float]
    """By stage. Ray is up, but the evaluation's time holds the start of its actors."""
    driver_megabytes: float
    data_megabytes: float
    store_megabytes: float
    classes: int


def stages(source: Path, warming_up: Path) -> Measured:
    cap_object_store(OBJECT_STORE_BYTES)
    with tempfile.TemporaryDirectory() as folder:
        workspace, rates, ends = Workspace.at(folder), {}, {}
        ingest(Context(workspace, Resources(engine="ray")), warming_up, "warm-up")
        class_statistics(Dataset.open(workspace, "warm-up"), engine="ray")
        times = {
            "ingest": seconds(lambda: ingest(Context(workspace, Resources(engine="ray")), source, "bench"))
        }
        dataset = Dataset.open(workspace, "bench")
        times["statistics"] = seconds(lambda: class_statistics(dataset, engine="ray"))
        train(
            Context(workspace, Resources(workers=1)),
            dataset,
            RECIPE,
            "bench",
            TrainOptions(on_step=lambda s: rates.update({s.epoch: s.images_per_second})),
        )
        images = dataset.sizes()["train"]
        times["an epoch"] = statistics.mean(images / rate for rate in rates.values())
        result = evaluate(
            Context(workspace, Resources(engine="ray")),
            "bench",
            dataset,
            EvaluateOptions("train", on_image=lambda n, _: ends.update({n: time.perf_counter()})),
        )
        times["evaluation"] = images / rate_after(min(ends), ends)
        import ray

        stored = sum(path.stat().st_size for path in dataset.images(["train", "test"]).paths)
        store = ray.cluster_resources()["object_store_memory"]
        return Measured(times, peak_megabytes(), stored / 1e6, store / 1e6, len(result.confusion))


def rows(source: Path) -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as scratch:
        few, once = (
            copies(source, Path(scratch, "few"), 300, 8),
            copies(source, Path(scratch, "1"), TRAIN, TEST),
        )
        tenfold = copies(source, Path(scratch, "10"), 10 * TRAIN, 10 * TEST)
        before, large, after = (in_new_process(stages, folder, few) for folder in (once, tenfold, once))
        for stage, own in large.seconds.items():
            small = statistics.mean(run.seconds[stage] for run in (before, after))
            yield Row(
                f"{stage}, 10 × SIFT Flow", f"{own:.1f} s", f"1 ×, {small:.1f} s", *at_most(own / small, 11)
            )
        own, small = large.driver_megabytes, statistics.mean(run.driver_megabytes for run in (before, after))
        yield Row("the driver's peak memory", f"{own:.0f} MB", f"1 ×, {small:.0f} MB", f"{own / small:.2f}×")
        yield Row(
            "the shards", f"{large.data_megabytes:.0f} MB", f"object store, {large.store_megabytes:.0f} MB"
        )
        mixed = in_new_process(stages, barcelona_shaped(source, Path(scratch, "mixed"), 480, 40), few)
        yield Row(
            f"all four, on 520 images of many sizes and {mixed.classes} classes",
            f"{sum(mixed.seconds.values()):.0f} s",
        )
