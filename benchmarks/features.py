"""Storing features, and an epoch on them, at SIFT Flow's size and at ten times that, on Ray.

The network is tiny and sees a quarter of each side, so that the time is the pipeline's.
"""

import tempfile
from collections.abc import Iterator
from pathlib import Path

from peak_memory import PeakMemory
from scale import OBJECT_STORE_BYTES, TRAIN, epoch_seconds
from sources import copies
from timing import ProgressClock, Row, at_most, cap_object_store, in_new_process

from scenelab import api
from scenelab.pipeline.storage.workspace import Workspace

SETTINGS = {
    "data.scale": 0.25,
    "data.views": 1,
    "train.epochs": 1,
    "train.batch_size": 32,
    "train.freeze": "encoder",
    "train.frozen_features": "stored",
}


def measured(source: Path) -> tuple[dict[str, float], float]:
    """Returns the seconds of each stage, with the start of its actors, and all processes' peak memory."""
    cap_object_store(OBJECT_STORE_BYTES)
    with tempfile.TemporaryDirectory() as folder, PeakMemory() as memory:
        workspace = Workspace.at(folder)
        images = api.ingest(source, "bench", engine="local", workspace=workspace, progress=False).splits[
            "train"
        ]
        clock = ProgressClock()
        recipe = api.load_recipe("demo", SETTINGS)
        api.train("bench", "bench", recipe=recipe, engine="ray", workspace=workspace, progress=clock)
        if len(list(workspace.dataset("bench").glob("features/*/*/*.arrow"))) != images:
            raise RuntimeError("equal photos shared their features, which would flatter the larger size")
        storing = clock.times["Storing features"].values()
        times = {
            "storing features": max(storing) - min(storing),
            "an epoch on them": epoch_seconds(workspace, "bench"),
        }
        return times, memory.bytes / 1e6


def rows(source: Path) -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as scratch:
        (small, least), (large, most) = (
            in_new_process(measured, copies(source, Path(scratch, str(n)), n * TRAIN, 8, distinct=True))
            for n in (1, 10)
        )
    for stage, taken in large.items():
        yield Row(
            f"{stage}, 10 × SIFT Flow",
            f"{taken:.1f} s",
            f"1 ×, {small[stage]:.1f} s",
            *at_most(taken / small[stage], 11),
        )
    yield Row(
        "the peak memory of all processes", f"{most:.0f} MB", f"1 ×, {least:.0f} MB", f"{most / least:.2f}×"
    )
