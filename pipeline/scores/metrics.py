"""Accuracies, all from one integer confusion matrix whose rows are the truth. Void is left out."""

from collections.abc import Sequence

import numpy as np
from pydantic import BaseModel

from scenelab.models.labels import VOID, LabelMap


class ClassScore(BaseModel):
    name: str
    pixels: int
    accuracy: float | None
    iou: float | None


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
    def from_confusion(cls, confusion: np.ndarray, names: Sequence[str]) -> "Scores":
        right, truth, predicted = confusion.diagonal(), confusion.sum(axis=1), confusion.sum(axis=0)
        classes = [
            ClassScore(name=name, pixels=t, accuracy=r / t if t else None, iou=r / (t + p - r) if t else None)
            for name, r, t, p in zip(names, right.tolist(), truth.tolist(), predicted.tolist(), strict=True)
        ]
        return cls(
            global_accuracy=float(right.sum() / truth.sum()) if truth.any() else None,
            class_accuracy=mean_of_defined([entry.accuracy for entry in classes]),
            mean_iou=mean_of_defined([entry.iou for entry in classes]),
            classes=classes,
        )

    def summary(self) -> dict[str, float]:
        """The three headline figures, where they are defined."""
        return self.model_dump(include={"global_accuracy", "class_accuracy", "mean_iou"}, exclude_none=True)


def confusion_matrix(truth: LabelMap, prediction: LabelMap, classes: int) -> np.ndarray:
    pairs = ((truth.astype(np.int32) - VOID) * classes + prediction).ravel()  # void is the first row
    ends = np.append(np.flatnonzero(pairs[1:] != pairs[:-1]), pairs.size - 1)  # by runs, which are long
    counts = np.bincount(pairs[ends], np.diff(ends, prepend=-1), (1 + classes) * classes)
    return counts[classes:].astype(np.int64).reshape(classes, classes)


def mean_of_defined(values: Sequence[float | None]) -> float | None:
    defined = [value for value in values if value is not None]
    return sum(defined) / len(defined) if defined else None
