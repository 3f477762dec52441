import numpy as np
import pytest
from scipy.special import expit

from scenelab.models.inference.verdicts import Goal
from scenelab.pipeline.scores.risk_control import Examples, TooFewExamplesError


def draw_parts(rng, count):
    """Each part has up to six photos, whose scores are much alike."""
    groups = np.repeat(np.arange(count), rng.integers(1, 7, count))
    has_object = groups % 2 == 0
    log_odds = 2 * has_object + rng.normal(size=count)[groups] + rng.normal(0, 0.2, len(groups))
    return Examples(has_object, groups), expit(log_odds).astype(np.float32).astype(float)


@pytest.mark.parametrize("error", ["misses", "false alarms"])
def test_the_promise_holds_over_a_thousand_draws_and_wastes_little(error):
    rng, goal, losses = np.random.default_rng(0), Goal(error=error, rate=0.1), []
    for _ in range(1000):
        examples, scores = draw_parts(rng, 40)
        threshold = examples.threshold(goal, scores)
        later, scores = draw_parts(rng, 200)
        losses.append(((scores >= threshold) != later.has_object)[later.at_risk(goal)].mean())
    assert 0.1 - 2 / 21 < np.mean(losses) <= 0.1


def test_the_threshold_is_the_last_that_keeps_the_goal():
    scores = np.arange(1, 40) / 40
    examples = Examples(np.ones(39, bool), np.arange(39))
    assert (scores < examples.threshold(Goal(error="misses", rate=0.1), scores)).sum() == 3  # (3 + 1) / 40
    sound = examples._replace(has_object=np.zeros(39, bool))
    assert (scores >= sound.threshold(Goal(error="false alarms", rate=0.1), scores)).sum() == 3


@pytest.mark.parametrize(("error", "sign"), [("misses", 1), ("false alarms", -1)])
def test_no_error_is_allowed_that_gains_nothing(error, sign):
    """The goal allows three errors among the first 39, but only the one at -5 spares the other kind any."""
    log_odds = np.hstack([-5, 4, np.linspace(5, 9, 37), -7, -2])
    examples = Examples((np.arange(41) < 39) == (sign > 0), np.arange(41))
    threshold = examples.threshold(Goal(error=error, rate=0.1), expit(sign * log_odds))
    assert threshold == pytest.approx(expit(sign * (4 - 2) / 2))


def test_the_threshold_is_as_good_as_that_of_a_plain_search():
    rng = np.random.default_rng(0)
    for trial in range(100):
        examples, scores = draw_parts(rng, 30)
        scores = scores.round(1 + trial % 2)  # with ties, also at 0 and 1
        goal = Goal(error=("misses", "false alarms")[trial // 2 % 2], rate=rng.uniform(0.07, 0.5))
        at_risk = examples.at_risk(goal)
        risks, others = [], []
        for threshold in (examples.threshold(goal, scores), *np.unique(scores), 2):
            is_wrong = (scores >= threshold) != examples.has_object
            losses = [is_wrong[examples.groups == group].mean() for group in set(examples.groups[at_risk])]
            risks.append((sum(losses) + 1) / (len(losses) + 1))
            others.append(is_wrong[~at_risk].sum())
        assert risks[0] <= goal.rate
        assert others[0] == min(n for n, risk in zip(others, risks, strict=True) if risk <= goal.rate)


@pytest.mark.parametrize("score", [0.0, 1.0])
def test_equal_scores_at_either_end_keep_the_goal(score):
    examples, scores = Examples(np.arange(40) < 20, np.arange(40)), np.full(40, score)
    assert score >= examples.threshold(Goal(error="misses", rate=0.1), scores)
    assert score < examples.threshold(Goal(error="false alarms", rate=0.1), scores)


def test_too_few_groups_are_refused_with_how_many_it_takes():
    examples = Examples(np.ones(114, bool), np.arange(114) // 6)
    assert examples.require(Goal(error="misses", rate=0.05), "val") == 19
    with pytest.raises(TooFewExamplesError, match=r"(?s)takes 49 .* has 19.*add 30 more, or allow 5%"):
        examples.require(Goal(error="misses", rate=0.02), "val")
