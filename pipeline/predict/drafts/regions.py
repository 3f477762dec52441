"""A label map's connected regions, and polygons that redraw them."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import scipy  # which imports each of its parts at first use
from contourpy import contour_generator
from PIL import Image, ImageDraw

from scenelab.models.images.labels import LabelMap

TOLERANCES = (1.5, 0.9, 0.45)  # in pixels, from the fewest points to the most
MOST_ERROR = 0.004  # of a region's area


class Region(NamedTuple):
    label: int
    box: tuple[slice, slice]
    inside: np.ndarray
    """Within its box."""


def regions(labels: LabelMap, diagonal: bool) -> Iterator[Region]:
    """Yields the connected regions. With `diagonal`, pixels that share only a corner belong together."""
    for label in np.unique(labels).tolist():
        numbers, _ = scipy.ndimage.label(labels == label, np.ones((3, 3)) if diagonal else None)
        for number, box in enumerate(scipy.ndimage.find_objects(numbers), 1):
            yield Region(label, box, numbers[box] == number)


def stacked_polygons(labels: LabelMap, background: int) -> list[tuple[int, np.ndarray]]:
    """Returns classes with their points [N, (x, y)], to be drawn in this order, each with its outline.

    A polygon cannot have a hole. So it covers its holes, and the regions within them come later.
    """
    filled = [
        Region(r.label, r.box, scipy.ndimage.binary_fill_holes(r.inside)) for r in regions(labels, False)
    ]
    polygons = []
    drawn = np.full_like(labels, background)
    for label, box, inside in sorted(filled, key=lambda region: -region.inside.sum()):
        if (drawn[box][inside] != label).any():
            drawn[box][inside] = label
            polygons.append((label, _outline(inside) + np.array([box[1].start, box[0].start])))
    return polygons


def draw_polygons(polygons: list[tuple[int, np.ndarray]], size: tuple[int, ...], background: int) -> LabelMap:
    canvas = Image.new("I", (size[1], size[0]), background)
    for label, points in polygons:
        ImageDraw.Draw(canvas).polygon(points.ravel().tolist(), label, label)
    return np.asarray(canvas).astype(np.int16)


def _outline(inside: np.ndarray) -> np.ndarray:
    """Returns a ring through the centres of the outermost pixels, with as few points as keep its shape."""
    lines = contour_generator(z=np.pad(inside, 1).astype(float)).lines(0.99)
    exact = np.rint(max(map(np.asarray, lines), key=len)).astype(int) - 1
    for tolerance in TOLERANCES:
        points = _simplified(exact, tolerance)
        if (draw_polygons([(1, points)], inside.shape, 0) != inside).sum() <= MOST_ERROR * inside.sum():
            return points
    return _simplified(exact, 0)


def _simplified(ring: np.ndarray, tolerance: float) -> np.ndarray:
    """The Douglas–Peucker algorithm. The ring ends where it starts, and at least three points remain."""
    kept = [0]
    spans = [(0, len(ring) - 1)]
    while spans:
        first, last = spans.pop()
        if last - first > 1:
            chord, offsets = ring[last] - ring[first], ring[first + 1 : last] - ring[first]
            along = (offsets @ chord / max(chord @ chord, 1)).clip(0, 1)
            distances = np.linalg.norm(offsets - along[:, None] * chord, axis=1)
            if distances.max() > tolerance + 1e-9:
                farthest = first + 1 + int(distances.argmax())
                kept.append(farthest)
                spans += [(first, farthest), (farthest, last)]
    return ring[sorted(kept) + [0] * (3 - len(kept))]
