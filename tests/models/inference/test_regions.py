import numpy as np
import pytest
from scipy import ndimage

from scenelab.models.images.labels import VOID
from scenelab.models.inference.regions import Matches, find_regions, least_areas


@pytest.mark.parametrize("strips", [1, 2, 7, 40])
def test_strips_give_the_regions_of_the_whole(strips):
    labels, expected = np.random.default_rng(0).choice([VOID, 0, 2], (40, 31), p=[0.1, 0.55, 0.35]), []
    labels[20] = VOID
    for index in (0, 2):
        numbers, _ = ndimage.label(labels == index)
        for number, (y, x) in enumerate(ndimage.find_objects(numbers), 1):
            rows, columns = np.nonzero(numbers == number)
            centre = columns.mean() + 0.5, rows.mean() + 0.5
            expected.append((index, len(rows), *centre, x.start, y.start, x.stop, y.stop))
    found = np.column_stack(find_regions(np.array_split(labels.astype(np.int16), strips)))
    assert sorted(found.round(6).tolist()) == sorted(np.round(expected, 6).tolist())


def test_the_least_area_drops_specks_and_keeps_a_class_whose_objects_are_small():
    truth = np.zeros((40, 40), np.int16)
    truth[2:12, 2:12], truth[20:26, 2:8], truth[30, 30] = 1, 1, 2
    prediction = truth.copy()
    prediction[15, ::3], prediction[36:38, 4:6] = 1, 1
    assert least_areas([Matches.of(truth, prediction)], 4) == [1, 6, 1, 1]


def test_a_few_examples_give_no_limit_that_real_objects_fall_under():
    truth = np.zeros((200, 200), np.int16)
    truth[:100, :100], truth[150:160, :10] = 1, 1
    prediction = np.zeros_like(truth)
    prediction[:100, :100], prediction[110:200, 110:200] = 1, 1
    assert least_areas([Matches.of(truth, prediction)], 2)[1] <= 100
