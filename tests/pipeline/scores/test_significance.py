import numpy as np
import pytest

from scenelab.jobs.retrain.gate.rule import Rule, judge
from scenelab.pipeline.scores.metrics import Scores
from scenelab.pipeline.scores.significance import METRICS, Counts, paired_difference

CLASSES = ["a", "b", "c"]


def confusions(accuracies, seed=0, images=40):
    """Images differ in difficulty, alike for every model. The seed adds each model's own luck."""
    difficulty, rng = np.random.default_rng(99).uniform(-0.15, 0.15, images), np.random.default_rng(seed)
    right = rng.binomial(1000, np.add.outer(difficulty, accuracies))
    return [np.diag(row) + np.roll(np.diag(1000 - row), 1, axis=1) for row in right]


def counts(*arguments, **options):
    return Counts.from_confusions(confusions(*arguments, **options))


@pytest.mark.parametrize("metric", METRICS)
def test_scores_are_those_of_the_summed_confusion_matrix(metric):
    matrices = [np.pad(matrix, (0, 1)) for matrix in confusions([0.8, 0.5, 0.3])]
    matrices[0][0, 3] = 500  # a class that is predicted, and absent from the truth
    expected = Scores.from_confusion(sum(matrices), [*CLASSES, "d"]).summary()[metric]
    assert Counts.from_confusions(matrices).score(metric) == pytest.approx(expected)


def test_equal_models_seldom_differ_and_a_gain_far_under_the_images_spread_is_found():
    def low_and_high(gain, seed):
        found = paired_difference(
            [counts([0.6 + gain] * 3, seed)], [counts([0.6] * 3, seed + 100)], "class_accuracy"
        )
        return found.low, found.high

    assert sum(low < 0 < high for low, high in (low_and_high(0, seed) for seed in range(40))) >= 35
    assert all(low_and_high(0.015, seed)[0] > 0 for seed in range(10))


def test_seeds_that_disagree_widen_the_interval():
    baseline = [counts([0.6] * 3, seed) for seed in range(3)]
    steady, erratic = (
        [counts([a] * 3, 7) for a in seeds] for seeds in ((0.62, 0.62, 0.62), (0.54, 0.62, 0.7))
    )
    assert (
        paired_difference(steady, baseline, "mean_iou").low
        > 0
        > paired_difference(erratic, baseline, "mean_iou").low
    )


@pytest.mark.parametrize("seeds", [2, 3])
def test_the_luck_of_seeds_is_seldom_taken_for_a_gain(seeds):
    rng = np.random.default_rng(0)

    def variant():
        return [counts([rng.normal(0.6, 0.01)] * 3, rng.integers(1000), images=10) for _ in range(seeds)]

    found = [paired_difference(variant(), variant(), "global_accuracy") for _ in range(200)]
    assert sum(not one.low < 0 < one.high for one in found) <= 14


def videos(rng, sizes, gain=0.0):
    """A model's counts on videos with these numbers of frames. Its luck is the same throughout a video."""
    accuracy = np.repeat(rng.normal(0.6 + gain, 0.03, len(sizes)), sizes) + rng.normal(0, 0.003, sum(sizes))
    right = 1000 * np.tile(accuracy[:, None], 3)
    return Counts(right, np.full_like(right, 1000), np.full_like(right, 1000))


@pytest.mark.parametrize("sizes", [[10] * 3, [10] * 8, [40, 10, 10, 5, 5, 1, 1], [1] * 4])
def test_luck_on_a_few_videos_is_seldom_taken_for_a_gain(sizes):
    rng, groups = np.random.default_rng(0), np.repeat(range(len(sizes)), sizes).tolist()
    rule = Rule(margin=0, max_class_drop=1)
    verdicts = [judge(videos(rng, sizes), videos(rng, sizes), CLASSES, rule, (), groups) for _ in range(100)]
    assert sum(verdict.outcome == "promoted" for verdict in verdicts) <= 9


def test_a_real_gain_on_videos_is_found_and_one_video_is_named_as_a_limit():
    rng, groups = np.random.default_rng(0), np.repeat(range(8), 10).tolist()
    verdict = judge(videos(rng, [10] * 8, 0.1), videos(rng, [10] * 8), CLASSES, Rule(), (), groups)
    assert (verdict.outcome, "form 8 groups" in verdict.reason) == ("promoted", True)
    verdict = judge(videos(rng, [80], 0.2), videos(rng, [80]), CLASSES, Rule(), (), [0] * 80)
    assert verdict.gain.low < verdict.gain.mean
    assert "says nothing of other groups" in verdict.reason


@pytest.mark.parametrize(
    ("challenger", "margin", "outcome", "reason"),
    [
        ([0.65, 0.65, 0.65], 0.002, "promoted", "exceeds the margin"),
        ([0.65, 0.65, 0.65], 0.1, "rejected", "does not exceed the margin of 10"),
        ([0.6, 0.6, 0.6], 0, "rejected", "does not exceed the margin"),
        ([0.8, 0.8, 0.5], 0.002, "rejected", "'c' falls by"),
    ],
)
def test_a_challenger_must_win_by_the_margin_and_lose_no_class(challenger, margin, outcome, reason):
    verdict = judge(
        counts(challenger), counts([0.6] * 3), CLASSES, Rule(metric="class_accuracy", margin=margin)
    )
    assert (verdict.outcome, reason in verdict.reason) == (outcome, True)


@pytest.mark.parametrize(("champion", "margin"), [(0.5, "2.5"), (0.9, "0.5"), (0.99, "0.2")])
def test_the_margin_follows_the_champions_error_unless_it_is_given(champion, margin):
    same = Counts(*(np.full((4, 3), pixels) for pixels in (100 * champion, 100, 100)))
    for given, expected in ((None, margin), (0.001, "0.1")):
        rule = Rule(metric="class_accuracy", margin=given)
        assert f"margin of {expected}." in judge(same, same, CLASSES, rule).reason
        assert Rule.model_validate(rule.model_dump()) == rule
