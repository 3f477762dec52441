"""COCO's polygons, run lengths and panoptic PNGs as label maps."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from pycocotools import mask as rle

from scenelab.models.labels import VOID, LabelMap
from scenelab.pipeline.formats.decoding import MOST_PIXELS, open_mask, too_large
from scenelab.pipeline.formats.problems import BadAnnotation, UnknownValue

BACKGROUND = 0


@dataclass(frozen=True)
class Outline:
    id: int | str
    label: int
    crowd: bool
    segmentation: Any


def draw_instances(path: Path, outlines: list[Outline], size: tuple[int, int]) -> LabelMap:
    """Crowds lie under single objects, and larger objects under smaller ones, whatever their order."""
    if size[0] * size[1] > MOST_PIXELS:
        raise too_large(path)
    masks = []
    for outline in outlines:
        try:
            masks.append((outline, _run_lengths(outline.segmentation, size)))
        except (ValueError, TypeError, KeyError, OverflowError) as error:
            raise BadAnnotation(
                path,
                f"the annotation {outline.id} has no usable segmentation ({error}).",
                "export polygons or masks, not boxes alone, or remove that annotation.",
            ) from error
    labels = np.full(size, BACKGROUND, np.int16)
    for outline, mask in sorted(masks, key=lambda m: (not m[0].crowd, -int(rle.area(m[1])), m[0].label)):
        labels[rle.decode(mask).astype(bool)] = outline.label
    return labels


def _run_lengths(segmentation: Any, size: tuple[int, int]) -> dict[str, Any]:
    """pycocotools trusts its input, so everything is checked on the way."""
    if not segmentation:
        raise ValueError("it is empty")
    if isinstance(segmentation, list):
        polygons = [np.array(polygon, float) for polygon in segmentation]
        if any(p.ndim != 1 or p.size % 2 or not (abs(p) < 10 * max(size)).all() for p in polygons):
            raise ValueError("a polygon is no list of x, y near the image")
        if len(polygons) > 2 and all(polygon.size == 2 for polygon in polygons):
            raise ValueError("its points are pairs, and not one flat list")
        points = np.concatenate(polygons)
        if points.size and np.ptp(points) > 0 and points.max() <= 1:
            raise ValueError("its points are fractions of the image, and not pixels")
        # Fewer than three points enclose nothing, and pycocotools would read two as a box.
        enclosing = [polygon.tolist() for polygon in polygons if polygon.size >= 6] or [[0.0] * 6]
        return rle.merge(rle.frPyObjects(enclosing, *size))
    if tuple(segmentation["size"]) != size:
        raise ValueError(f"its size is {segmentation['size']}, and the image's is {list(size)}")
    mask = segmentation if isinstance(segmentation["counts"], str) else rle.frPyObjects(segmentation, *size)
    if rle.encode(rle.decode(mask))["counts"] != rle.merge([mask, mask])["counts"]:
        raise ValueError("its run lengths do not fill the image")
    return mask


def read_panoptic(path: Path, segments: dict[str, int]) -> LabelMap:
    """A pixel's segment is red + 256·green + 256²·blue, and 0 is unlabelled."""
    ids = np.asarray(open_mask(path).convert("RGB")).astype(np.int32) @ np.array([1, 1 << 8, 1 << 16])
    present, places = np.unique(ids, return_inverse=True)
    table = {"0": VOID} | segments
    if unlisted := [id for id in present if str(id) not in table]:
        raise UnknownValue(
            path,
            f"it has the segment {unlisted[0]}, which its JSON file does not list.",
            "take both from the same export.",
        )
    return np.array([table[str(id)] for id in present], np.int16)[places].reshape(ids.shape)
