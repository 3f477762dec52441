"""The peer: pydensecrf2's fully connected CRF with Gaussian potentials, and a search for its settings."""

import sys
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from pydensecrf.densecrf import DenseCRF2D

STEPS = 5
FACTORS = (2, 0.5)
ROUNDS = 2


class Settings(NamedTuple):
    smooth_weight: float = 1
    smooth_pixels: float = 1
    bilateral_weight: float = 3
    bilateral_pixels: float = 20
    bilateral_levels: float = 5


def probabilities(log_probabilities: np.ndarray, image: np.ndarray, settings: Settings) -> np.ndarray:
    """[classes, H, W], from the network's and RGB [H, W, 3]."""
    classes, height, width = log_probabilities.shape
    crf = DenseCRF2D(width, height, classes)
    crf.setUnaryEnergy(np.ascontiguousarray(-log_probabilities.reshape(classes, -1)))
    crf.addPairwiseGaussian(settings.smooth_pixels, settings.smooth_weight)
    crf.addPairwiseBilateral(
        settings.bilateral_pixels, settings.bilateral_levels, image.copy(), settings.bilateral_weight
    )
    return np.asarray(crf.inference(STEPS)).reshape(classes, height, width)


def tune(score: Callable[[Settings], float]) -> Settings:
    """Doubles or halves one setting at a time, for as long as the score rises."""
    best = Settings()
    scores = {best: score(best)}
    for name in reversed(ROUNDS * Settings._fields):
        for factor in FACTORS:
            while (trial := best._replace(**{name: factor * getattr(best, name)})) not in scores:
                scores[trial] = score(trial)
                print(f"{trial}: {scores[trial]:.2%}", file=sys.stderr)
                if scores[trial] > scores[best] + 1e-4:
                    best = trial
    return best
