"""Connected regions of one class, found strip by strip, so that a label map need not fit in memory."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from scipy import ndimage
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from scenelab.models.images.labels import VOID, LabelMap

CANDIDATE_AREAS = np.unique((2 ** np.arange(0, 14, 0.5)).round().astype(int))
SMALL_OBJECTS = 0.1  # the largest share of a class's true objects that may be as small as specks


class Regions(NamedTuple):
    """Each array has an entry for each region. Pixels that share an edge are connected."""

    classes: np.ndarray
    pixels: np.ndarray
    centres: np.ndarray
    """x and y, where the first pixel reaches from 0 to 1."""
    boxes: np.ndarray
    """Left, top, right and bottom."""


def numbered(labels: LabelMap) -> tuple[np.ndarray, np.ndarray]:
    """Each pixel's region from 1, or 0 where it is void. And the class of each region."""
    numbers, classes = np.zeros(labels.shape, np.int32), list[int]()
    for index in np.flatnonzero(np.bincount(labels.ravel() - VOID)[1:]).tolist():
        own, count = ndimage.label(labels == index)
        np.add(own, len(classes), out=numbers, where=own > 0)
        classes += [index] * count
    return numbers, np.array(classes, int)


def find_regions(strips: Iterable[LabelMap]) -> Regions:
    """Of whole rows, from the top down."""
    parts, links, top, count = [], list[np.ndarray]([np.empty((2, 0), int)]), 0, 0
    above: tuple[np.ndarray, np.ndarray] | None = None
    for labels in strips:
        numbers, classes = numbered(labels)
        rows, columns = np.arange(len(labels))[:, None], np.arange(labels.shape[1])
        sums = [
            np.bincount(numbers.ravel(), np.broadcast_to(own, labels.shape).ravel(), len(classes) + 1)[1:]
            for own in (1.0, columns + 0.5, rows + top + 0.5)
        ]
        boxes = [(x.start, y.start + top, x.stop, y.stop + top) for y, x in ndimage.find_objects(numbers)]
        parts.append(np.column_stack([classes, *sums, np.reshape(boxes, (-1, 4))]))
        if above is not None:
            joined = (above[0] == labels[0]) & (labels[0] != VOID)
            links.append(np.unique([above[1][joined], numbers[0, joined] + count - 1], axis=1))
        above, top, count = (labels[-1], numbers[-1] + count - 1), top + len(labels), count + len(classes)
    pieces, ends = np.concatenate(parts), np.concatenate(links, axis=1)
    count, whole = connected_components(
        coo_array((np.ones(ends.shape[1]), ends), (count, count)), directed=False
    )
    totals = np.hstack([np.zeros((count, 4)), np.full((count, 2), np.inf), np.zeros((count, 2))])
    for combine, own in (
        (np.maximum, 0),
        (np.add, slice(1, 4)),
        (np.minimum, slice(4, 6)),
        (np.maximum, slice(6, 8)),
    ):
        combine.at(totals[:, own], whole, pieces[:, own])
    return Regions(
        totals[:, 0].astype(int),
        totals[:, 1].astype(int),
        totals[:, 2:4] / totals[:, 1:2],
        totals[:, 4:].astype(int),
    )


class Matches(NamedTuple):
    """Of one image. A predicted region is found if its IoU with a true one is over a half."""

    classes: np.ndarray
    pixels: np.ndarray
    found: np.ndarray
    true_classes: np.ndarray
    """Of the true regions."""
    true_pixels: np.ndarray

    @classmethod
    def of(cls, truth: LabelMap, prediction: LabelMap) -> "Matches":
        (ours, classes), (theirs, true_classes) = (
            numbered(np.where(truth == VOID, VOID, prediction)),
            numbered(truth),
        )
        areas, true_areas = np.bincount(ours.ravel()), np.bincount(theirs.ravel())
        right = truth == prediction
        pairs, shared = np.unique(
            ours[right].astype(np.int64) * len(true_areas) + theirs[right], return_counts=True
        )
        own, true = np.divmod(pairs, len(true_areas))
        found = np.isin(np.arange(1, len(areas)), own[3 * shared > areas[own] + true_areas[true]])
        return cls(classes, areas[1:], found, true_classes, true_areas[1:])


def least_areas(images: Sequence[Matches], classes: int) -> list[int]:
    """For each class, the smallest threshold that gives the best F1 score of found regions.

    A few examples can favour a threshold that most real objects would miss, so their sizes bound it.
    """
    every, chosen = Matches(*map(np.concatenate, zip(*images, strict=True))), []
    for index in range(classes):
        predicted, true_areas = every.classes == index, every.true_pixels[every.true_classes == index]
        bound = np.quantile(true_areas, SMALL_OBJECTS, method="lower") if len(true_areas) else 1
        candidates = CANDIDATE_AREAS[bound >= CANDIDATE_AREAS]
        kept = every.pixels[predicted] >= candidates[:, None]
        totals = kept.sum(1) + max(1, len(true_areas))
        chosen.append(int(candidates[((kept & every.found[predicted]).sum(1) / totals).argmax()]))
    return chosen
