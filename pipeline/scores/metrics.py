"""Accuracies from an integer confusion matrix whose rows are the truth, and the calibration error.

Void is left out of all of them.
"""

from collections.abc import Sequence

import numpy as np
from pydantic import BaseModel

from scenelab.models.images.labels import VOID, LabelMap

BORDER = 3  # pixels
RELIABILITY_BINS = 15


class ClassScore(BaseModel):
    name: str
    pixels: int
    accuracy: float | None
    iou: float | None
    dice: float | None = None
    boundary_iou: float | None = None
    """The IoU of the pixels `near_borders`."""


class Scores(BaseModel):
    """A class that is absent from the truth has no accuracy and no IoU, and is in neither mean.

    Pixels wrongly given to it still count against their true classes. So the means are over the same
    classes for every model.
    """

    global_accuracy: float | None
    class_accuracy: float | None
    mean_iou: float | None
    classes: list[ClassScore]

    @classmethod
    def from_confusion(
        cls, confusion: np.ndarray, names: Sequence[str], at_borders: np.ndarray | None = None
    ) -> "Scores":
        """Computes them all. `at_borders` is the confusion of the pixels `near_borders`."""
        right, truth, predicted = confusion.diagonal(), confusion.sum(axis=1), confusion.sum(axis=0)
        classes = [
            ClassScore(
                name=name,
                pixels=t,
                accuracy=r / t if t else None,
                iou=r / (t + p - r) if t else None,
                dice=2 * r / (t + p) if t else None,
            )
            for name, r, t, p in zip(names, right.tolist(), truth.tolist(), predicted.tolist(), strict=True)
        ]
        if at_borders is not None:
            for entry, near in zip(classes, cls.from_confusion(at_borders, names).classes, strict=True):
                entry.boundary_iou = near.iou
        return cls(
            global_accuracy=float(right.sum() / truth.sum()) if truth.any() else None,
            class_accuracy=mean_of_defined([entry.accuracy for entry in classes]),
            mean_iou=mean_of_defined([entry.iou for entry in classes]),
            classes=classes,
        )

    def summary(self) -> dict[str, float]:
        """Returns the three headline figures, where they are defined."""
        return self.model_dump(include={"global_accuracy", "class_accuracy", "mean_iou"}, exclude_none=True)


def confusion_matrix(truth: LabelMap, prediction: LabelMap, classes: int) -> np.ndarray:
    """Counts the pixels by true class (rows) and predicted class (columns)."""
    if not truth.size:
        return np.zeros((classes, classes), np.int64)
    pairs = ((truth.astype(np.int32) - VOID) * classes + prediction).ravel()  # void is the first row
    ends = np.append(np.flatnonzero(pairs[1:] != pairs[:-1]), pairs.size - 1)  # by runs, which are long
    counts = np.bincount(pairs[ends], np.diff(ends, prepend=-1), (1 + classes) * classes)
    return counts[classes:].astype(np.int64).reshape(classes, classes)


def near_borders(truth: LabelMap) -> np.ndarray:
    """Returns whether each pixel is within `BORDER` of another class, across, down or diagonally."""
    highest, lowest = truth, truth.astype(np.uint16)  # void wins neither the maximum nor the minimum
    for _ in range(2):
        highest, lowest = _nearby(np.maximum, highest).T, _nearby(np.minimum, lowest).T
    return (highest != lowest) & (truth != VOID)


def _nearby(extreme: np.ufunc, values: np.ndarray) -> np.ndarray:
    """Returns the extreme of each row and the `BORDER` rows above and below it."""
    found = values.copy("K")
    for shift in range(1, BORDER + 1):
        extreme(found[shift:], values[:-shift], out=found[shift:])
        extreme(found[:-shift], values[shift:], out=found[:-shift])
    return found


def reliability(confidence: np.ndarray, prediction: LabelMap, truth: LabelMap) -> np.ndarray:
    """Returns [3, bins]: for equal ranges of confidence, the pixels, the right ones, and their confidence."""
    known = truth != VOID
    values = confidence[known]
    bins = (values * RELIABILITY_BINS).astype(int).clip(max=RELIABILITY_BINS - 1)
    weights = None, (prediction == truth)[known], values
    return np.array([np.bincount(bins, weight, RELIABILITY_BINS) for weight in weights], float)


def calibration_error(counts: np.ndarray) -> float | None:
    """Returns the mean gap between confidence and accuracy over the pixels of a `reliability`."""
    return float(np.abs(counts[1] - counts[2]).sum() / counts[0].sum()) if counts[0].any() else None


def mean_of_defined(values: Sequence[float | None]) -> float | None:
    defined = [value for value in values if value is not None]
    return sum(defined) / len(defined) if defined else None
