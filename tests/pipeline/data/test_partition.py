import numpy as np
import pytest

from scenelab.pipeline.data.partition import FREE, partition


@pytest.mark.parametrize("shares", [(0.2, 0.8), (0.25,) * 4])
def test_clusters_stay_whole_and_every_part_gets_every_class_that_can_be_shared(shares):
    rng = np.random.default_rng(0)
    for _ in range(40):
        count = rng.integers(len(shares), 30)
        clusters = np.repeat(np.arange(count), rng.choice([1, 1, 2, 6, 40], count))
        kinds = rng.choice(3, count, p=[0.8, 0.15, 0.05])
        classes = [{0, kind} for kind in kinds[clusters]]
        parts = partition(clusters, classes, rng.random(len(clusters)), shares)
        assert len(set(zip(clusters, parts, strict=True))) == count
        assert len(set(parts)) == len(shares)
        for kind in (1, 2):
            assert len(set(parts[kinds[clusters] == kind])) == min(len(shares), (kinds == kind).sum())


@pytest.mark.parametrize(("part", "held"), [(0, 1), (1, 6)])
def test_new_images_go_to_both_parts_however_uneven_the_placed_ones_are(part, held):
    placed = np.array([part] * 100 + [FREE] * 10)
    parts = partition(np.arange(110), [{0}] * 110, np.linspace(0, 1, 110), (0.2, 0.8), placed)
    assert (set(parts[:100]), (parts[100:] == 0).sum()) == ({part}, held)
