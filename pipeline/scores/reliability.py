"""How well a model's confidence agrees with its accuracy."""

from dataclasses import dataclass

import numpy as np

from scenelab.models.images.labels import VOID, LabelMap

BINS = 15


@dataclass(frozen=True)
class Confidence:
    """The summed `reliability` of an evaluation's images."""

    softmax: np.ndarray
    calibrated: np.ndarray | None
    """None without a calibration, or without an image on which it was not fitted."""
    note: str | None = None
    """Says which images are left out, if any."""

    def curves(self) -> dict[str, np.ndarray]:
        return {"softmax": self.softmax} | (
            {} if self.calibrated is None else {"calibrated": self.calibrated}
        )


def reliability(confidence: np.ndarray, prediction: LabelMap, truth: LabelMap) -> np.ndarray:
    """[3, BINS]: for equal ranges of confidence, the pixels, the right ones, and their confidence."""
    known = truth != VOID
    values = confidence[known]
    bins = (values * BINS).astype(int).clip(max=BINS - 1)
    return np.array(
        [np.bincount(bins, part, BINS) for part in (None, (prediction == truth)[known], values)], float
    )


def calibration_error(counts: np.ndarray) -> float | None:
    """The expected calibration error: the gap between confidence and accuracy, as a mean over pixels."""
    return float(np.abs(counts[1] - counts[2]).sum() / counts[0].sum()) if counts[0].any() else None
