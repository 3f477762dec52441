import numpy as np
import pytest
from scipy import ndimage

from scenelab.pipeline.predict.drafts.regions import draw_polygons, stacked_polygons


def redrawn(labels):
    polygons = stacked_polygons(labels, 0)
    assert all(len(points) >= 3 for _, points in polygons)
    return draw_polygons(polygons, labels.shape, 0), polygons


@pytest.mark.parametrize("seed", range(12))
def test_any_label_map_is_redrawn_on_99_percent_of_its_pixels(seed):
    noise = np.random.default_rng(seed).normal(size=(4, 40, 50))
    labels = ndimage.gaussian_filter(noise, (0, seed / 2, seed / 3)).argmax(0).astype(np.int16)
    assert (redrawn(labels)[0] == labels).mean() >= 0.99


def test_holes_islands_thin_lines_and_single_pixels_stay():
    labels = np.zeros((60, 80), np.int16)
    labels[5:55, 5:60], labels[15:45, 15:45], labels[25:30, 25:30], labels[:, 70], labels[0, 0] = (
        1,
        0,
        2,
        2,
        1,
    )
    np.fill_diagonal(labels[:12, 47:], 2)
    found, polygons = redrawn(labels)
    assert (found == labels)[labels != 1].all()
    assert (found == labels).mean() > 0.997
    assert [len(points) for label, points in polygons if label == 0] == [4]
