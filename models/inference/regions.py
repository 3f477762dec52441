"""Connected regions of one class, found strip by strip, so that a label map need not fit in memory."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import scipy  # which imports each of its parts at first use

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
    """Returns each pixel's region, from 1 and with 0 for void, and the class of each region."""
    numbers = np.zeros(labels.shape, np.int32)
    classes: list[int] = []
    for index in np.flatnonzero(np.bincount(labels.ravel() - VOID)[1:]).tolist():
        of_class, count = scipy.ndimage.label(labels == index)
        np.add(of_class, len(classes), out=numbers, where=of_class > 0)
        classes += [index] * count
    return numbers, np.array(classes, int)


def find_regions(strips: Iterable[LabelMap]) -> Regions:
    """Finds the regions of a label map that comes in strips of whole rows, from the top down."""
    pieces: list[np.ndarray] = []
    links = [np.empty((2, 0), int)]  # pairs of pieces that touch across two strips
    labels_above = pieces_above = None
    top = count = 0
    for labels in strips:
        numbers, classes = numbered(labels)
        pieces.append(_measure(numbers, classes, top))
        if labels_above is not None and pieces_above is not None:
            joined = (labels_above == labels[0]) & (labels[0] != VOID)
            links.append(np.unique([pieces_above[joined], numbers[0, joined] + count - 1], axis=1))
        labels_above, pieces_above = labels[-1], numbers[-1] + count - 1
        top += len(labels)
        count += len(classes)
    return _join(np.concatenate(pieces), np.concatenate(links, axis=1))


def _measure(numbers: np.ndarray, classes: np.ndarray, top: int) -> np.ndarray:
    """Returns a row for each piece in a strip: its class, its pixels, their summed x and y, and its box."""
    rows, columns = np.arange(len(numbers))[:, None], np.arange(numbers.shape[1])
    sums = [
        np.bincount(numbers.ravel(), np.broadcast_to(weight, numbers.shape).ravel(), len(classes) + 1)[1:]
        for weight in (1.0, columns + 0.5, rows + top + 0.5)
    ]
    boxes = [(x.start, y.start + top, x.stop, y.stop + top) for y, x in scipy.ndimage.find_objects(numbers)]
    return np.column_stack([classes, *sums, np.reshape(boxes, (-1, 4))])


def _join(pieces: np.ndarray, links: np.ndarray) -> Regions:
    graph = scipy.sparse.coo_array((np.ones(links.shape[1]), links), (len(pieces), len(pieces)))
    count, region_of_piece = scipy.sparse.csgraph.connected_components(graph, directed=False)

    def combined(operation: np.ufunc, values: np.ndarray, start: float) -> np.ndarray:
        totals = np.full((count, *values.shape[1:]), start, float)
        operation.at(totals, region_of_piece, values)
        return totals

    classes = combined(np.maximum, pieces[:, 0], 0)
    sums = combined(np.add, pieces[:, 1:4], 0)
    boxes = np.hstack([combined(np.minimum, pieces[:, 4:6], np.inf), combined(np.maximum, pieces[:, 6:], 0)])
    return Regions(classes.astype(int), sums[:, 0].astype(int), sums[:, 1:] / sums[:, :1], boxes.astype(int))


class Matches(NamedTuple):
    """The regions of one image. A predicted region is found if its IoU with a true one is over a half."""

    classes: np.ndarray
    pixels: np.ndarray
    found: np.ndarray
    true_classes: np.ndarray
    """Of the true regions."""
    true_pixels: np.ndarray

    @classmethod
    def of(cls, truth: LabelMap, prediction: LabelMap) -> "Matches":
        numbers, classes = numbered(np.where(truth == VOID, VOID, prediction))
        true_numbers, true_classes = numbered(truth)
        areas, true_areas = np.bincount(numbers.ravel()), np.bincount(true_numbers.ravel())
        right = truth == prediction
        pairs, shared = np.unique(
            numbers[right].astype(np.int64) * len(true_areas) + true_numbers[right], return_counts=True
        )
        predicted, true = np.divmod(pairs, len(true_areas))
        found = np.isin(np.arange(1, len(areas)), predicted[3 * shared > areas[predicted] + true_areas[true]])
        return cls(classes, areas[1:], found, true_classes, true_areas[1:])


def least_areas(images: Sequence[Matches], classes: int) -> list[int]:
    """Returns for each class the smallest threshold that gives the best F1 score of found regions.

    A few examples can favour a threshold that most real objects would miss, so their sizes bound it.
    """
    matches = Matches(*map(np.concatenate, zip(*images, strict=True)))
    chosen = []
    for index in range(classes):
        predicted = matches.classes == index
        true_areas = matches.true_pixels[matches.true_classes == index]
        bound = np.quantile(true_areas, SMALL_OBJECTS, method="lower") if len(true_areas) else 1
        candidates = CANDIDATE_AREAS[bound >= CANDIDATE_AREAS]
        kept = matches.pixels[predicted] >= candidates[:, None]
        totals = kept.sum(1) + max(1, len(true_areas))
        chosen.append(int(candidates[((kept & matches.found[predicted]).sum(1) / totals).argmax()]))
    return chosen
