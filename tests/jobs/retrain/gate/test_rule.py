import numpy as np

from scenelab.jobs.retrain.gate.rule import ReferenceSplit, Rule, on_reference
from scenelab.pipeline.scores.significance import Counts


def counts(*ious):
    """Of ten equal images."""
    right = np.tile(100.0 * np.array(ious), (10, 1))
    return Counts(right, np.full_like(right, 100), right)


def compared(challenger, champion, shortfalls):
    return on_reference(
        challenger, champion, ["road", "person"], Rule(), ReferenceSplit("a@1", "val"), shortfalls
    )


def test_small_losses_of_a_class_add_up_over_promotions():
    first = compared(counts(0.6, 0.86), counts(0.5, 0.9), {})
    second = compared(counts(0.7, 0.82), counts(0.6, 0.86), first.shortfalls)
    assert first.doubt(Rule()) is None
    assert "'person' falls by 8.0 points over several promotions" in second.doubt(Rule())


def test_a_lower_mean_is_a_loss_though_no_class_falls_too_far():
    assert "may be 3.0 points lower" in compared(counts(0.87, 0.87), counts(0.9, 0.9), {}).doubt(Rule())
