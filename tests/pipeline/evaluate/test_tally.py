import numpy as np

from scenelab.models.inference.predictor import Labelling
from scenelab.pipeline.evaluate.tally import ScoredImage, Tally


def scored(index, truth, prediction):
    labelling = Labelling(np.array([prediction], np.int16))
    return ScoredImage.of(index, str(index), np.array([truth], np.int16), labelling, ["a", "b"])


def test_a_tally_finds_the_best_and_worst_in_any_order():
    tally = Tally(2)
    for right in np.random.default_rng(0).permutation(21).tolist():
        tally.add(scored(right, [1] * 20, [1] * right + [0] * (20 - right)))
    tally.add(scored(21, [-1], [0]))
    assert [entry.score.index for entry in tally.worst() + tally.best()] == [0, 1, 2, 3, 20, 19, 18, 17]
    assert tally.confusion.tolist() == [[0, 0], [210, 210]]
