import numpy as np
import pytest

from scenelab.models.images.labels import VOID
from scenelab.pipeline.scores.metrics import Scores, confusion_matrix, near_borders


def labels(*values):
    return np.array([values], np.int16)


def test_scores_by_hand():
    confusion = confusion_matrix(labels(0, 0, 0, 1, 1, -1), labels(0, 0, 1, 1, 2, 0), 3)
    assert confusion.tolist() == [[2, 1, 0], [0, 1, 1], [0, 0, 0]]
    scores = Scores.from_confusion(confusion, "abc")
    assert scores.summary() == pytest.approx(
        {"global_accuracy": 3 / 5, "class_accuracy": 7 / 12, "mean_iou": 1 / 2}
    )
    assert (scores.classes[2].accuracy, scores.classes[2].iou) == (None, None)


def test_nothing_is_defined_without_labelled_pixels():
    assert Scores.from_confusion(confusion_matrix(labels(-1), labels(0), 2), "ab").summary() == {}


def test_many_classes_do_not_overflow_the_labels_type():
    assert confusion_matrix(labels(299), labels(298), 300)[299, 298] == 1


def test_near_borders_is_within_three_pixels_of_another_class_and_void_is_no_class():
    truth = np.random.default_rng(0).integers(VOID, 2, (5, 6)).repeat(9, 0).repeat(8, 1).astype(np.int16)
    expected = [
        own != VOID and bool(set(truth[max(0, y - 3) : y + 4, max(0, x - 3) : x + 4].flat) - {own, VOID})
        for (y, x), own in np.ndenumerate(truth)
    ]
    assert near_borders(truth).ravel().tolist() == expected
