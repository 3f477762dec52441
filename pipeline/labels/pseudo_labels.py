"""Which of a model's labels are sure enough to train on."""

import numpy as np

from scenelab.models.images.labels import VOID, LabelMap

LEVELS = 100
SURE = 0.9  # a probability at which any label is kept
LEAST_KEPT = 0.8  # of each class's pixels, or the rare ones, of which a model is never sure, would vanish


def probability_counts(probability: np.ndarray, labels: LabelMap, classes: int) -> np.ndarray:
    """Counts the pixels by label and by probability: [classes, LEVELS]."""
    places = labels.astype(int) * LEVELS + (probability * LEVELS).astype(int).clip(max=LEVELS - 1)
    return np.bincount(places.ravel(), minlength=classes * LEVELS).reshape(classes, LEVELS)


def thresholds(counts: np.ndarray) -> list[float]:
    """Returns each class's threshold, from the summed `probability_counts`. An unseen class gets 0."""
    dropped = counts.cumsum(1) < (1 - LEAST_KEPT) * counts.sum(1, keepdims=True)
    return np.minimum(dropped.sum(1) / LEVELS, SURE).tolist()


def confident(probability: np.ndarray, labels: LabelMap, least: list[float]) -> LabelMap:
    """Returns the labels, with void where they are under their class's threshold."""
    return np.where(probability >= np.array(least, np.float32)[labels], labels, VOID).astype(np.int16)
