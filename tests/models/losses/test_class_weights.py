import numpy as np
import pytest

from scenelab.models.losses.class_weights import (
    ClassStatistics,
    frequency_threshold,
    loss_weights,
    rare_class_weights,
)

CAMVID = [12284387, 19281259, 721848, 25130056, 4366836, 9017887, 899583, 1251792, 4024593, 518916, 571977]


def test_camvid_gives_the_papers_threshold_and_weights():
    assert frequency_threshold(CAMVID) == 0.1
    assert rare_class_weights(CAMVID, 0.1) == [1, 1, 4, 1, 2, 1, 2, 2, 2, 4, 4]


@pytest.mark.parametrize(
    ("pixels", "eta"),
    [
        ([7], 1),
        ([50, 50], 0.5),
        ([85, 15], 0.5),
        ([25] * 4, 0.2),
        ([40, 30, 14, 12, 4], 0.14),
        ([90, 10, 0], 0.5),
    ],
)
def test_threshold_is_the_roundest_number_in_the_gap(pixels, eta):
    assert frequency_threshold(pixels) == eta


def test_weights_change_exactly_at_powers_of_ten():
    assert rare_class_weights([8891, 1000, 100, 9], eta=0.1, k=3) == [1, 1, 3, 27]
    assert rare_class_weights([99, 1], eta=0.01) == [0.5, 1]


def test_a_class_without_pixels_weighs_as_the_rarest():
    assert rare_class_weights([995, 5, 0], eta=0.5) == [1, 4, 4]


def test_frequent_classes_are_the_prefix_nearest_85_percent():
    rng = np.random.default_rng(0)
    for _ in range(200):
        pixels = rng.choice(10**6, rng.integers(1, 40), replace=False) + 1
        statistics = ClassStatistics.from_counts(list(map(str, pixels)), pixels.tolist())
        shares = np.sort(pixels)[::-1].cumsum() / pixels.sum()
        assert sum(not entry.rare for entry in statistics.classes) == 1 + abs(shares - 0.85).argmin()
        assert all((entry.weight > 1) == entry.rare for entry in statistics.classes)


def test_the_weights_that_eq_8_is_compared_with():
    counted = ClassStatistics.from_counts(list("abcd"), [70, 20, 10, 0])
    assert loss_weights(counted, "median") == pytest.approx([2 / 7, 1, 2, 2])
    assert loss_weights(counted, "inverse") == pytest.approx([10 / 21, 10 / 6, 10 / 3, 10 / 3])
    assert loss_weights(counted, "none") == [1, 1, 1, 1]
