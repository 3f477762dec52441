import numpy as np
import pytest
import torch

from scenelab.models import Crf
from scenelab.models.nn.crf.diagnosis import best_gaussians, diagnose, relations

STEPS = np.arange(-3, 4)


def stacked(classes=3):
    """Its kernel [0, 1] is cheap below the centre, and it has seen class 0 touch class 1."""
    crf = Crf(classes)
    crf.potentials.kernels.values.data.view(7, 7, classes, classes)[4:, :, 0, 1] = -1
    crf.contacts[0, 1] = crf.contacts[1, 0] = 0.1
    return crf


@pytest.mark.parametrize("classes", [2, 3])
def test_a_named_relation_is_the_order_with_less_energy(classes):
    crf, labels = stacked(classes), torch.arange(32).ge(16).long()[None, :, None].expand(1, 32, 32)
    q = torch.eye(classes)[labels].permute(0, 3, 1, 2)
    energy = crf.energy(torch.zeros_like(q), torch.zeros(1, 3, 32, 32))
    assert energy(q) < energy(q.flip(2))
    assert [(r.first, r.place, r.second) for r in diagnose(crf).relations] == [(0, "above", 1)]


def test_a_slight_preference_is_no_relation():
    crf = stacked()
    crf.potentials.kernels.values.data *= 0.05
    found = diagnose(crf)
    assert len(relations(found.kernels, found.borders)) == 1
    assert found.relations == []


def test_centring_does_not_spread_one_relation_to_the_other_classes():
    crf = stacked(5)
    crf.potentials.kernels.values.data *= 10
    crf.contacts += 0.1
    assert [(r.first, r.place, r.second) for r in diagnose(crf).relations] == [(0, "above", 1)]


def test_a_bias_of_one_class_changes_nothing():
    plain, biased = stacked(), stacked()
    biased.potentials.kernels.values.data.view(7, 7, 3, 3)[:, :, 1] += torch.randn(7, 7, 1)
    np.testing.assert_allclose(diagnose(biased).kernels, diagnose(plain).kernels, atol=1e-5)


def test_a_gaussian_is_recovered_and_a_slope_is_not_explained():
    bell, slope = np.exp(-(STEPS[:, None] ** 2 + STEPS**2) / (2 * 1.5**2)), np.tile(STEPS, (7, 1))
    slope = slope * np.linalg.norm(bell) / np.linalg.norm(slope)
    fits = best_gaussians(np.stack([-2 * bell, slope, bell + slope, 0 * bell]), spacing=2)
    assert (fits.amplitude[0], fits.sigma[0]) == pytest.approx((-2, 3), rel=0.03)
    assert fits.explained == pytest.approx([1, 0, 0.5, np.nan], abs=1e-3, nan_ok=True)


def test_the_gaussian_form_is_found_to_be_gaussian_and_has_no_relations():
    crf = Crf(3, "gaussian")
    crf.potentials.smoothness.data += 0.1
    crf.contacts += 0.1
    found = diagnose(crf)
    assert (found.explained, found.bilateral.explained) == pytest.approx((1, 1), abs=1e-3)
    assert found.bilateral.sigmas == pytest.approx((0.7 * 7, 20 / 3**0.5), rel=0.03)
    assert found.relations == []


def test_training_notes_which_classes_touch_and_inference_does_not():
    crf, image = Crf(3), torch.zeros(1, 3, 12, 12)
    logits = torch.eye(3).repeat_interleave(4, 1)[None, :, :, None].expand(1, 3, 12, 12)
    crf.eval()(logits, image)
    assert not crf.contacts.any()
    crf.train()(logits, image)
    assert diagnose(crf).borders.tolist() == [[0, 0.5, 0], [0.5, 0, 0.5], [0, 0.5, 0]]
