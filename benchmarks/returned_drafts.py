"""How well drafts that come back are told from people's labels, on a folder of masks with class indices.

    pip install opencv-python-headless
    python benchmarks/returned_drafts.py camvid/testannot 11

The second argument is the value on which nothing is drawn. No model runs: a draft is the people's mask as a
network that is never wrong would give it on cells of 8 pixels.
"""

import sys
from collections import defaultdict
from pathlib import Path

import cv2
import numpy as np
from PIL import Image
from pycocotools import mask as rle
from scipy import ndimage

from scenelab.models.images.labels import VOID, LabelMap
from scenelab.pipeline.ingest.returned_drafts import is_redrawn

CELL = 8
PATCH = 10


def through_polygons(labels: LabelMap) -> LabelMap:
    """As CVAT's import: OpenCV finds the outlines, called as by Datumaro, and pycocotools draws them."""
    drawn = np.full_like(labels, VOID)
    for index in np.setdiff1d(labels, [VOID]):
        numbers, count = ndimage.label(labels == index, np.ones((3, 3)))
        for number in range(1, count + 1):
            region = (numbers == number).astype(np.uint8)
            (outline,), _ = cv2.findContours(region, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_TC89_KCOS)
            if len(outline) > 2:
                drawn[rle.decode(rle.frPyObjects([outline.ravel().tolist()], *labels.shape))[..., 0] > 0] = (
                    index
                )
    return drawn


def on_cells(labels: LabelMap) -> LabelMap:
    classes, (height, width) = np.unique(labels), labels.shape
    cells = (width // CELL, height // CELL)
    shares = [
        cv2.resize(np.float32(labels == index), cells, interpolation=cv2.INTER_AREA) for index in classes
    ]
    return classes[np.argmax([cv2.resize(share, (width, height)) for share in shares], axis=0)]


def with_patch(labels: LabelMap, rng: np.random.Generator) -> LabelMap:
    """With a square of another class, anywhere."""
    top, left = rng.integers(np.array(labels.shape) - PATCH)
    patched = labels.copy()
    others = np.setdiff1d(np.arange(VOID, labels.max() + 2), [labels[top + PATCH // 2, left + PATCH // 2]])
    patched[top : top + PATCH, left : left + PATCH] = rng.choice(others)
    return patched


def main(folder: Path, undrawn: int) -> None:
    rng, cases = np.random.default_rng(0), defaultdict(list)
    for path in sorted(folder.glob("*.png")):
        truth = np.array(Image.open(path), np.int16)
        truth[truth == undrawn] = VOID
        if not np.ptp(draft := on_cells(truth)):
            continue
        for name, (given, returned) in {
            "the people's mask as a draft, through polygons": (truth, through_polygons(truth)),
            "a draft, through polygons": (draft, through_polygons(draft)),
            "a draft with one square corrected": (draft, with_patch(draft, rng)),
            "the same, through polygons": (draft, with_patch(through_polygons(draft), rng)),
            "the people's mask, against the draft": (draft, truth),
        }.items():
            cases[name].append((is_redrawn(given, returned), np.mean(given != returned)))
    for name, results in cases.items():
        recognised, changed = zip(*results, strict=True)
        print(f"{name}: {np.mean(changed):.2%} of pixels differ; drafts: {sum(recognised)} of {len(results)}")


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]))
