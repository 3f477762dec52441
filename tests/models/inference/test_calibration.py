import numpy as np
import pytest
from scipy.special import expit
from untrained import make_model, make_photo

from scenelab.models import Views
from scenelab.models.inference.calibration import Calibration, confidence_counts
from scenelab.pipeline.scores.metrics import calibration_error, reliability


def guesses(seed):
    """Of a network that is too sure, and most of all about class 2."""
    rng = np.random.default_rng(seed)
    logits, labels = rng.normal(3, 2, 100_000), rng.integers(3, size=100_000).astype(np.int16)
    is_right = rng.random(len(labels)) < expit(0.6 * logits - 1.5 * (labels == 2))
    return expit(logits).astype(np.float32), labels, np.where(is_right, labels, (labels + 1) % 3)


def test_the_fit_finds_each_classs_error_and_holds_on_other_pixels():
    calibration = Calibration.fit(confidence_counts(*guesses(0), 4), images=1000)
    assert [calibration.slope, *calibration.offsets[:3]] == pytest.approx([0.6, 0, 0, -1.5], abs=0.06)
    probability, labels, truth = guesses(1)
    before, after = (reliability(c, labels, truth) for c in (probability, calibration(probability, labels)))
    assert calibration_error(after) < 0.01 < 0.1 < calibration_error(before)


def test_the_error_is_the_mean_gap_over_labelled_pixels():
    confidence, labels, truth = np.array([1, 1, 0.5, 0.5, 0.1]), np.zeros(5, int), np.array([0, 1, 0, 1, -1])
    assert calibration_error(reliability(confidence, labels, truth)) == 0.25
    assert calibration_error(reliability(confidence, labels, np.full(5, -1))) is None
    assert Calibration.fit(confidence_counts(confidence, labels, np.full(5, -1), 2), 1) is None


def test_it_changes_no_label_and_is_not_applied_to_other_views():
    model, photo = make_model(), make_photo(40, 50)
    plain = model.label(photo, with_confidence=True)
    model.card.calibration = Calibration(slope=2, offsets=[-3, 0, 3])
    calibrated = model.label(photo, with_confidence=True)
    np.testing.assert_equal((calibrated.labels, calibrated.probability), (plain.labels, plain.confidence))
    assert np.abs(calibrated.confidence - plain.confidence).max() > 0.1
    model.views = Views(flip=True)
    assert (averaged := model.label(photo, with_confidence=True)).confidence is averaged.probability


def test_a_sample_of_the_confidence_is_the_same_in_tiles():
    model, photo = make_model(), make_photo(71, 90)
    whole, sampled = (model.label(photo, 1, True, 2000, confidence_step=step).confidence for step in (1, 4))
    np.testing.assert_allclose(sampled, whole[::4, ::4], atol=1e-6)
