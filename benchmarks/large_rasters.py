"""A synthetic GeoTIFF of 20,000 × 20,000 pixels is ingested and labelled: `large_rasters.py memory [SIDE]`.

The accuracy at the tiles' seams, on a mosaic of test tiles: `large_rasters.py seams RUN DATASET`.
"""

import math
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import rasterio
from timing import in_new_process, peak_megabytes

from scenelab import api
from scenelab.models.images.labels import VOID
from scenelab.pipeline.data.datasets import Dataset
from scenelab.pipeline.formats.windows import windows
from scenelab.pipeline.storage.workspace import Workspace

SEAM = 64  # pixels from the line at which a tile's part begins


def write_source(folder: Path, side: int) -> None:
    rng, place = np.random.default_rng(0), rasterio.transform.from_origin(500_000, 4_300_000, 0.5, 0.5)
    profile = {"height": side, "width": side, "crs": "EPSG:32617", "transform": place, "tiled": True}
    (folder / "classes.txt").write_text("background\ncrop")
    with (
        rasterio.open(folder / "ortho.tif", "w", count=4, dtype="uint16", **profile) as photo,
        rasterio.open(folder / "ortho_mask.tif", "w", count=1, dtype="uint8", **profile) as mask,
    ):
        for window in windows(side, side):
            rows, columns = (np.sin(np.arange(*span) / 40) for span in window.spans())
            labels = (rows[:, None] + columns > 0.5).astype(np.uint8)
            values = rng.integers(800, 2000, (4, *labels.shape), np.uint16)
            values[3] += 2000 * labels.astype(np.uint16)
            photo.write(values, window=window.spans())
            mask.write(labels, 1, window=window.spans())


def measured(function: Callable[..., Any], arguments: tuple[Any, ...], options: dict[str, Any]) -> str:
    started = time.perf_counter()
    function(*arguments, **options, progress=False)
    return f"| {function.__name__} | {time.perf_counter() - started:.0f} s | {peak_megabytes():.0f} MB |"


def memory(side: str = "20000") -> None:
    """The network trains on a small image of the same kind."""
    with tempfile.TemporaryDirectory() as scratch:
        large, small, options = Path(scratch, "large"), Path(scratch, "small"), {"workspace": f"{scratch}/ws"}
        for folder, pixels in ((large, int(side)), (small, 1280)):
            folder.mkdir()
            in_new_process(write_source, folder, pixels)
        settings = {"model.context": "none", "data.crop": 64, "train.epochs": 20, "train.validate_every": 20}
        in_new_process(measured, api.run, (small, "tiny"), options | {"recipe": "demo", "settings": settings})
        print(in_new_process(measured, api.ingest, (large, "large"), options), flush=True)
        labelling = "tiny", large / "ortho.tif", f"{scratch}/out"
        print(in_new_process(measured, api.predict, labelling, options | {"objects": True}))
        with (
            rasterio.open(large / "ortho_mask.tif") as truth,
            rasterio.open(f"{scratch}/out/ortho.tif") as out,
        ):
            right = np.mean(
                [
                    (truth.read(window=w.spans()) == out.read(window=w.spans())).mean()
                    for w in windows(*out.shape)
                ]
            )
            print(f"The same place: {(truth.crs, truth.bounds) == (out.crs, out.bounds)}. Right: {right:.1%}")


def seams(run: str, data: str) -> None:
    """Accuracy depends on what lies at a seam, so the mosaic is shifted, and the same pixels are compared."""
    model, images = api.load_model(run), Dataset.open(Workspace.at(), data).images(["test"])
    count, images = math.isqrt(len(images)), images.seen_with(model.card.levels)
    samples = [[images[count * row + column] for column in range(count)] for row in range(count)]
    mosaic = np.vstack([np.hstack([np.asarray(sample.picture) for sample in row]) for row in samples])
    truth, passes = np.block([[sample.labels for sample in row] for row in samples]), []
    for shift in (0, 160):
        shown, right, near = mosaic[shift:, shift:], np.zeros(truth.shape), np.zeros(truth.shape, bool)
        predictor = model.predictor(model.training_scale)
        for part, labels, *_ in predictor.label_tiles(shown.__getitem__, shown.shape):
            right[shift:, shift:][part] = labels == truth[shift:, shift:][part]
            for axis, span in enumerate(part):
                np.moveaxis(near, axis, 0)[shift + span.start :][: SEAM * bool(span.start)] = True
        passes.append((right[160:, 160:], near[160:, 160:], truth[160:, 160:] != VOID))
    at, away = [], []
    for (right, near, labelled), (other, other_near, _) in (passes, passes[::-1]):
        at.append(right[near & ~other_near & labelled])
        away.append(other[near & ~other_near & labelled])
    near_seams, elsewhere = np.concatenate(at).mean(), np.concatenate(away).mean()
    print(f"The same pixels at a seam: {near_seams:.2%}, and elsewhere: {elsewhere:.2%}")


if __name__ == "__main__":
    {"memory": memory, "seams": seams}[sys.argv[1]](*sys.argv[2:])
