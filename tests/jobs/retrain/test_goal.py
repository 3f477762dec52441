import numpy as np
import pytest
from plates import SETTINGS

from scenelab import api
from scenelab.jobs.retrain.gate.rule import Standing
from scenelab.models.inference.verdicts import Goal
from scenelab.pipeline.scores.risk_control import Examples


def retrain(factory, epochs, **options):
    settings = SETTINGS | {"train.epochs": epochs}
    return api.retrain(factory.source, "line", recipe="demo", settings=settings, **options, **factory.place)


def champions_point(factory):
    return api.load_model("models:/line@champion", workspace=factory.place["workspace"]).operating_point


def test_a_challenger_inherits_the_goal_and_wins_on_false_alarms(own_factory):
    factory = own_factory
    with pytest.raises(api.InputError, match="takes 99 unseen images"):
        retrain(factory, 1, miss_at_most="1%")
    assert not list(factory.folder.glob("workspace/runs/line-*"))

    retrain(factory, 1, miss_at_most="20%")
    first = champions_point(factory)
    assert "scenelab threshold" in retrain(factory, 1, miss_at_most="10%").reason
    assert "scenelab threshold" not in retrain(factory, 1, miss_at_most="20%", margin=0.1).reason
    assert retrain(factory, 14, miss_at_most="1%").outcome == "held"
    result = retrain(factory, 14, warm_start=False)
    assert result.outcome == "promoted"
    assert result.reason.startswith("with at most 20% misses, false alarms go from")
    second = champions_point(factory)
    assert second.goal == first.goal
    assert second.threshold != first.threshold
    measured = api.evaluate("models:/line@champion", "plates", split="val", **factory.place)
    assert measured.detection.false_alarms.value == pytest.approx(1 - result.verdict.challenger)
    assert "therefore flattered" in str(measured)

    missed = f"the champion's misses are {measured.detection.missed.value:.1%} here."
    assert retrain(factory, 2, warm_start=False).reason.endswith(missed)
    stricter = retrain(factory, 2, warm_start=False, miss_at_most="10%")
    assert "The champion has no threshold for at most 10% misses" in stricter.reason


@pytest.mark.parametrize("error", ["misses", "false alarms"])
def test_of_two_equal_models_one_seldom_wins(error):
    rng, examples = np.random.default_rng(0), Examples(np.arange(80) < 40, np.arange(80))

    def wins(advantage):
        ours, theirs = rng.normal(np.outer([1.5 + advantage, 1.5], examples.has_object))
        return Standing.at_goal(ours, theirs, Goal(error=error, rate=0.1), examples).gain.low > 0

    assert sum(wins(0) for _ in range(40)) <= 4
    assert sum(wins(3) for _ in range(10)) >= 9
