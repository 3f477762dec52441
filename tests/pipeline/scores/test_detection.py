import itertools

import numpy as np
import pytest

from scenelab.models.inference.calibration import Calibration
from scenelab.models.inference.verdicts import (
    SCORE_WINDOW,
    Goal,
    Inspection,
    OperatingPoint,
    pixel_scores,
    score_text,
)
from scenelab.pipeline.data.background import background_of
from scenelab.pipeline.scores.detection import Criterion, Findings, error_curve
from scenelab.pipeline.scores.significance import Rate

NAMES = ["a", "b", "c"]


def regions(pixels):
    """Splits a set of pixels into those that share edges."""
    left, found = set(pixels), []
    while left:
        region = [left.pop()]
        for y, x in region:
            near = left & {(y - 1, x), (y + 1, x), (y, x - 1), (y, x + 1)}
            left -= near
            region += near
        found.append(set(region))
    return found


def random_image(seed):
    """Returns the truth, the labels and the background's probability. Some have no object."""
    rng = np.random.default_rng(seed)
    background, shape = seed % 3, rng.integers(1, 12, 2)
    truth, labels = (
        np.where(rng.random(shape) < rng.choice([0, 0.1, 0.6]), rng.integers(least, 3, shape), background)
        for least in (-1, 0)
    )
    return truth.astype(np.int16), labels.astype(np.int16), rng.random(shape, np.float32), background


def plain_scores(probability):
    (height, width), reach = probability.shape, range(-(SCORE_WINDOW // 2), SCORE_WINDOW // 2 + 1)
    return {
        (y, x): 1
        - sum(
            float(probability[min(max(y + down, 0), height - 1), min(max(x + across, 0), width - 1)])
            for down, across in itertools.product(reach, reach)
        )
        / SCORE_WINDOW**2
        for y, x in np.ndindex(height, width)
    }


@pytest.mark.parametrize("threshold", [None, 0.5])
def test_the_counts_equal_those_of_a_plain_reference(threshold):
    for seed in range(60):
        truth, labels, probability, background = random_image(seed)
        scores = plain_scores(probability)
        known = [pixel for pixel in scores if truth[pixel] >= 0]
        highest = max((scores[pixel] for pixel in known), default=0)
        expected = []
        for index in range(3):
            wanted = {0, 1, 2} - {index} if index == background else {index}
            true, predicted = ({p for p in known if values[p] in wanted} for values in (truth, labels))
            kept = [r for r in regions(predicted) if max(map(scores.get, r)) >= (threshold or 0)]
            found = [r for r in regions(true) if any(r & other for other in kept)]
            is_flagged = highest >= threshold if threshold and index == background else bool(kept)
            is_caught = bool(true) and is_flagged
            expected.append(
                [
                    [len(true & predicted), len(true), len(true & predicted), len(predicted)],
                    [len(found), len(regions(true)), sum(bool(r & true) for r in kept), len(kept)],
                    [is_caught, bool(true), is_caught, is_flagged],
                ]
            )
        ours = pixel_scores(probability, background, None)
        findings = Findings.of(truth, labels, ours, 3, Criterion(background, threshold))
        assert findings.counts.tolist() == expected
        assert findings.score == pytest.approx(highest, abs=1e-6)


def test_an_inspection_lists_the_objects_of_a_plain_reference():
    for seed in range(40):
        labels, _, probability, background = random_image(seed)
        goal = Goal(error="misses", rate=0.1)
        point = OperatingPoint(
            background=background, threshold=0.5, goal=goal, dataset="", split="", groups=9
        )
        scores = plain_scores(probability)
        expected = {}
        for index in {0, 1, 2} - {background}:
            for region in regions(pixel for pixel in scores if labels[pixel] == index):
                rows, columns = zip(*region, strict=True)
                box = min(columns), min(rows), max(columns) + 1, max(rows) + 1
                expected[NAMES[index], len(region), box] = max(map(scores.get, region))
        found = Inspection.of(labels, pixel_scores(probability, background, None), point, NAMES)
        assert {(o.name, o.pixels, o.box): o.score for o in found.objects} == pytest.approx(
            expected, abs=1e-6
        )
        highest = max((score for pixel, score in scores.items() if labels[pixel] >= 0), default=0)
        assert found.score == pytest.approx(highest, abs=1e-6)
        assert (found.verdict == "flagged") == (highest >= 0.5)


def test_a_faint_object_keeps_its_calibrated_score():
    probability = np.full((5, 5), 1 - 2**-12, np.float32)
    scores = pixel_scores(probability, 0, Calibration(slope=2.5, offsets=[0, 0]))
    assert scores.max() == pytest.approx(4095**-2.5, rel=1e-3, abs=0)


def test_a_score_near_1_is_not_shown_as_1():
    assert list(map(score_text, [0.022345, 0.5, 0.99951, 0.9999932, 1])) == [
        "0.0223",
        "0.5",
        "0.99951",
        "0.9999932",
        "1",
    ]


def test_the_curve_has_both_errors_at_each_score():
    scores, has_object = np.array([0.1, 0.4, 0.4, 0.9]), np.array([False, False, True, True])
    assert error_curve(scores, has_object) == [(0.1, 0, 1), (0.4, 0, 0.5), (0.9, 0.5, 0)]
    assert error_curve(scores, np.ones(4, bool)) == []


def test_an_interval_counts_a_group_as_one():
    alone = Rate.of(np.zeros(20), np.ones(20), np.arange(20))
    repeated = Rate.of(np.zeros(120), np.ones(120), np.arange(120) // 6)
    assert (
        (alone.low, alone.high) == (repeated.low, repeated.high) == (0, pytest.approx(1 - 0.025 ** (1 / 20)))
    )


@pytest.mark.parametrize(
    ("classes", "pixels", "stated", "expected"),
    [
        (["pit", "sound"], [3, 97], None, 1),
        (["_background_", "cat"], [70, 30], None, 0),
        (["road", "sky"], [70, 30], None, None),
        (["background", "road", "sky"], [40, 30, 30], None, None),
        (["soil", "weed"], [40, 60], "Soil", 0),
        (["pit", "sound"], [3, 97], "none", None),
        (["sound"], [100], None, None),
    ],
)
def test_the_background_is_stated_or_evident(classes, pixels, stated, expected):
    assert background_of(classes, pixels, stated) == expected
