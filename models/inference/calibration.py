"""Turns a label's softmax probability into the share of such labels that were right on validation data.

It is Platt scaling with an offset for each predicted class, because class weights make a network too sure of
some classes and too modest about others. It comes after the choice of the label, and so changes none.
"""

import numpy as np
from pydantic import BaseModel

from scenelab.models.images.labels import VOID, LabelMap

STEP = 4  # pixels between those whose confidence is counted, as neighbours say much the same
BINS, LARGEST_LOGIT = 64, 12.0
# The fit counts an image as so many independent pixels, so that a few images change little.
EVIDENCE_PER_IMAGE, SHARED_PRIOR, CLASS_PRIOR = 100, 1.0, 4.0


class Calibration(BaseModel):
    slope: float
    offsets: list[float]
    """One for each class."""

    def __call__(self, probabilities: np.ndarray, labels: LabelMap) -> np.ndarray:
        return 1 / (1 + np.exp(-self.log_odds(probabilities, labels)))

    def log_odds(self, probabilities: np.ndarray, labels: LabelMap) -> np.ndarray:
        return self.slope * _logits(probabilities) + np.array(self.offsets, np.float32)[labels]

    @classmethod
    def fit(cls, counts: np.ndarray, images: int) -> "Calibration | None":
        """Fits it to the summed `confidence_counts` of so many images. None without a labelled pixel."""
        from scipy.optimize import minimize
        from scipy.special import expit

        total = counts[0].sum()
        if not total:
            return None
        pixels, right, summed = counts * (EVIDENCE_PER_IMAGE * images / total)
        logits = summed / pixels.clip(min=1e-12)
        priors = np.array([SHARED_PRIOR, SHARED_PRIOR, *[CLASS_PRIOR] * len(pixels)])

        def loss(changes: np.ndarray) -> tuple[float, np.ndarray]:
            """Takes the slope's change from 1, a shared offset and each class's. Returns its gradient too."""
            odds = (1 + changes[0]) * logits + changes[1] + changes[2:, None]
            errors = pixels * expit(odds) - right
            value = (pixels * np.logaddexp(0, odds) - right * odds).sum() + priors @ changes**2 / 2
            return value, np.hstack([(errors * logits).sum(), errors.sum(), errors.sum(1)]) + priors * changes

        bounds = [(-0.99, None), *[(None, None)] * (len(priors) - 1)]  # a higher probability stays the surer
        found = minimize(loss, np.zeros(len(priors)), jac=True, bounds=bounds).x
        return cls(slope=round(1 + found[0], 4), offsets=(found[1] + found[2:]).round(4).tolist())


def confidence_counts(
    probabilities: np.ndarray, labels: LabelMap, truth: LabelMap, classes: int
) -> np.ndarray:
    """Returns [3, classes, BINS]: by predicted class and logit, the pixels, right ones and summed logits."""
    known = truth != VOID
    logits = _logits(probabilities[known])
    labels = labels[known]
    bins = ((logits + LARGEST_LOGIT) * (BINS - 1) / 2 / LARGEST_LOGIT).astype(int) + BINS * labels.astype(int)
    sums = [np.bincount(bins, part, classes * BINS) for part in (None, labels == truth[known], logits)]
    return np.array(sums, float).reshape(3, classes, BINS)


def _logits(probabilities: np.ndarray) -> np.ndarray:
    with np.errstate(divide="ignore"):
        return np.log(probabilities / (1 - probabilities).clip(min=0)).clip(-LARGEST_LOGIT, LARGEST_LOGIT)
