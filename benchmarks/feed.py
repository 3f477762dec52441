"""The feed of a training whose network only sleeps, as a GPU's host does, on one, two and four Ray nodes."""

import math
import multiprocessing
import os
import sys
import tempfile
import time
from collections.abc import Iterator
from functools import partial
from itertools import count
from pathlib import Path

import numpy as np
from PIL import Image
from sources import copies, ingested
from timing import Row, at_least, at_most, in_new_process, peak_megabytes

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from services import ray_cluster

from scenelab.jobs.recipes import load_recipe
from scenelab.pipeline.compute import connection
from scenelab.pipeline.compute.local_executor import threaded_feed
from scenelab.pipeline.compute.nodes import NODE_LABEL
from scenelab.pipeline.compute.prefetch import PREFETCH_BYTES
from scenelab.pipeline.compute.this_computer import core_count
from scenelab.pipeline.data.datasets import Images
from scenelab.pipeline.storage.workspace import Workspace
from scenelab.pipeline.train.augmentation.augmenter import Augmenter
from scenelab.pipeline.train.augmentation.examples import whole_image
from scenelab.pipeline.train.loader import Loader

RECIPE = load_recipe("resnet18", ["train.batch_size=16", "train.epochs=1000"]).provisional()
STEP_SECONDS = 0.008  # a GPU that trains 2,000 crops a second
IMAGES, NODES = 512, (1, 2, 4)
SECONDS = 20
STEADY_STEPS = 200
STEPS_BETWEEN_MARKS = 16
STORE_BYTES = 4 * PREFETCH_BYTES  # Ray's default on a node with 7 GB of memory
PHOTO, BYTES_PER_PIXEL = (4000, 6000), (5, 12)  # as an example, and while it is decoded


def _augmenter(images: Images, rough: bool) -> Augmenter:
    return Augmenter(images, RECIPE.data, seed=0, rough=rough)


def _train(images: Images, workers: int, meeting: Path) -> tuple[float, float]:
    """Returns the crops a second, and this process's processor seconds for one, while all workers run."""
    from scenelab.pipeline.compute.ray_feed import feed_tasks, ray_feed

    feed = partial(ray_feed, tasks=feed_tasks(core_count() / workers))
    loader = Loader(_augmenter(images, rough=True), RECIPE.train, feed, validates=False)
    marks: list[tuple[float, float, int]] = []
    for step, _ in enumerate(loader.shares(0, 0), 1):
        time.sleep(STEP_SECONDS)
        if step == STEADY_STEPS:
            (meeting / str(os.getpid())).touch()
        if step % STEPS_BETWEEN_MARKS == 0 and len(list(meeting.iterdir())) == workers:
            marks.append((time.perf_counter(), time.process_time(), step))
            if marks[-1][0] - marks[0][0] > SECONDS:
                break
    seconds, processor_seconds, crops = np.subtract(marks[-1], marks[0]) * (1, 1, RECIPE.train.batch_size)
    return crops / seconds, processor_seconds / crops


def _on_nodes(images: Images, environment: dict[str, str]) -> tuple[float, float]:
    os.environ.update(environment, PYTHONPATH=str(Path(__file__).parent))
    connection.connect()
    import ray

    from scenelab.pipeline.compute.ray_feed import held_if_small

    ray.cloudpickle.register_pickle_by_value(sys.modules[__name__])
    images = held_if_small(images)
    nodes = [n["NodeID"] for n in ray.nodes() if n["Resources"].get("CPU")]
    with tempfile.TemporaryDirectory() as meeting:
        tasks = [ray.remote(num_cpus=0, label_selector={NODE_LABEL: node})(_train) for node in nodes]
        rates, cost = zip(
            *ray.get([task.remote(images, len(nodes), Path(meeting)) for task in tasks]), strict=True
        )
    return sum(rates), max(cost)


def _bare_rate(images: Images) -> float:
    augmenter = _augmenter(images, rough=True)
    started = time.perf_counter()
    for done in count(1):
        augmenter.examples([done])
        if (seconds := time.perf_counter() - started) > SECONDS / 2:
            break
    return done / seconds


def _bare(images: Images) -> float:
    with multiprocessing.get_context("fork").Pool(core_count()) as pool:
        return sum(pool.map(_bare_rate, [images] * core_count()))


def _stored(source: Path, scratch: str) -> Images:
    return ingested(Workspace.at(Path(scratch, "workspace")), source, "bench").images(["train"])


def _growth(images: Images, is_whole: bool) -> float:
    """Returns the growth of the peak memory in megabytes, under a training that is slower than its feed."""
    before = peak_megabytes()
    augmenter = _augmenter(images, rough=False)
    load = partial(whole_image, images) if is_whole else lambda index: augmenter.examples([index])
    for number, _ in enumerate(threaded_feed(load, [n % len(images) for n in range(12)])):
        if number == 1:
            time.sleep(3)
    return peak_megabytes() - before


def memory_rows() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as scratch:
        for number in range(2):
            noise = np.random.default_rng(number).integers(0, 256, (40, 60, 3), np.uint8)
            for kind, pixels, suffix in (("images", noise, "jpg"), ("labels", noise[..., 0] // 128, "png")):
                (folder := Path(scratch, "large", kind, "train")).mkdir(parents=True, exist_ok=True)
                Image.fromarray(pixels).resize(PHOTO[::-1], Image.Resampling.NEAREST).save(
                    folder / f"{number}.{suffix}"
                )
        Path(scratch, "large/classes.txt").write_text("dark\nbright")
        images, (kept, decoding) = _stored(Path(scratch, "large"), scratch), BYTES_PER_PIXEL
        for what, is_whole in (("crops", False), ("whole images", True)):
            each = core_count() * decoding + is_whole * (2 * core_count() + 1) * kept
            bound = (PREFETCH_BYTES + each * math.prod(PHOTO)) / 1e6
            found = in_new_process(_growth, images, is_whole)
            yield Row(
                f"memory for {what} of 24 megapixels",
                f"{found:.0f} MB",
                f"the bound, {bound:.0f} MB",
                *at_most(found / bound, 1),
            )


def rows(source: Path) -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as scratch:
        images = _stored(copies(source, Path(scratch, "few"), IMAGES, 1), scratch)
        for nodes in NODES:
            before = _bare(images)
            with ray_cluster(nodes, math.ceil(core_count() / nodes), STORE_BYTES) as cluster:
                rate, cost = in_new_process(_on_nodes, images, cluster.environment)
            bare = (before + _bare(images)) / 2
            yield Row(
                f"crops a second, {nodes} × one worker and its node",
                f"{rate:.0f}",
                f"a bare loop, {bare:.0f}",
                *at_least(rate / bare, 0.8),
            )
            yield Row("what each worker's own process could take", f"{1 / cost:.0f}")
    yield from memory_rows()
