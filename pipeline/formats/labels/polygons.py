"""Polygons, run lengths and panoptic PNGs as label maps, each drawn as its own tool draws it."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageDraw
from pycocotools import mask as rle

from scenelab.models.images.labels import VOID, LabelMap
from scenelab.models.images.rasters import MOST_PIXELS
from scenelab.pipeline.formats.decoding import too_large
from scenelab.pipeline.formats.labels.mask_values import DEEP, Mask
from scenelab.pipeline.formats.problems import BadAnnotation, TwoReadings, UnknownValue, remark

BACKGROUND = 0
NOTABLE_OVERLAP = 0.1  # of the smaller object


@dataclass(frozen=True)
class Outline:
    id: int | str
    label: int
    crowd: bool
    segmentation: Any


def draw_instances(
    path: Path, outlines: list[Outline], size: tuple[int, int], on_top: str | None, usual: str = "single"
) -> LabelMap:
    """Draws them into one label map. `on_top` is dataset.yaml's, and `usual` is the labelling tool's."""
    if size[0] * size[1] > MOST_PIXELS:
        raise too_large(path)
    masks = []
    for outline in outlines:
        try:
            masks.append((outline, _run_lengths(outline.segmentation, size)))
        except (ValueError, TypeError, KeyError, OverflowError) as error:
            cause = f"the annotation {outline.id} has no usable segmentation ({error})."
            fix = "export polygons or masks, not boxes alone, or remove that annotation."
            raise BadAnnotation(path, cause, fix) from error
    if on_top is None and _has_covered_crowd(masks):
        taken = "under it, as COCO's crowds do" if usual == "single" else "on top, as CVAT's brush masks do"
        cause = f"a mask with `iscrowd` overlaps a larger object of another class, and lies {taken}."
        fix = "in dataset.yaml, write `on_top: smaller` for brush masks, or `on_top: single` for true crowds."
        remark(TwoReadings(path, cause, fix))
    if (order := on_top or usual) != "later":
        masks.sort(key=lambda m: (order == "single" and not m[0].crowd, -int(rle.area(m[1])), m[0].label))
    labels = np.full(size, BACKGROUND, np.int16)
    for outline, mask in masks:
        labels[rle.decode(mask).astype(bool)] = outline.label
    return labels


def _has_covered_crowd(masks: list[tuple[Outline, Any]]) -> bool:
    """Whether it matters if a crowd lies over or under a larger object."""
    return any(
        rle.area(rle.merge([inner, outer], intersect=True)) > NOTABLE_OVERLAP * rle.area(inner)
        for crowd, inner in masks
        if crowd.crowd
        for other, outer in masks
        if not other.crowd and other.label != crowd.label and rle.area(outer) > rle.area(inner)
    )


def fill_through_pixels(points: np.ndarray, size: tuple[int, int]) -> dict[str, Any]:
    """Fills a polygon as OpenCV and Ultralytics do: corners are pixels, and the edge is inside."""
    corners = (points + 0.01).astype(int).ravel().tolist()  # as six decimals may fall just short of a pixel
    canvas = Image.new("L", size[::-1])
    ImageDraw.Draw(canvas).polygon(corners, 1)
    ImageDraw.Draw(canvas).line(corners + corners[:2], 1)
    encoded = rle.encode(np.asfortranarray(canvas))
    return encoded | {"counts": encoded["counts"].decode()}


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
    """Reads a panoptic PNG. A pixel's segment is red + 256·green + 256²·blue, and 0 is unlabelled."""
    mask = Mask.open(path)
    ids = mask.stored if mask.colours is None or mask.mode == DEEP else mask.colours @ (1, 1 << 8, 1 << 16)
    present = np.asarray(ids, np.int64)
    table = {"0": VOID} | segments
    if unlisted := [id for id in present if str(id) not in table]:
        cause = f"it has the segment {unlisted[0]}, which its JSON file does not list."
        raise UnknownValue(path, cause, "take both from the same export.")
    return np.array([table[str(id)] for id in present], np.int16)[mask.places]
