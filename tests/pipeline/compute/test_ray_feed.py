import shutil
from functools import partial

import numpy as np
import pytest
from scenes import stored, write_scenes

from scenelab.models.errors import InputError
from scenelab.pipeline.ingest import sharding
from scenelab.pipeline.train.augmentation.examples import whole_image


def test_images_that_fit_are_read_once_and_others_stay_in_storage(ray_address, tmp_path, monkeypatch):
    from scenelab.pipeline.compute.ray_feed import held_if_small, ray_feed

    monkeypatch.setattr(sharding, "LARGEST_SHARD_BYTES", 1)  # a shard for each image
    images = stored(write_scenes(tmp_path / "source", {"train": 5}), tmp_path / "shards")
    order = [3, 0, 4] * 12
    expected = [whole_image(images, index) for index in order]
    assert held_if_small(images, concurrent_jobs=10**9) is images
    held = held_if_small(images)
    shutil.rmtree(tmp_path / "shards")
    np.testing.assert_equal(list(ray_feed(partial(whole_image, held), order, tasks=2)), expected)
    with pytest.raises(InputError, match="shard is missing"):
        list(ray_feed(partial(whole_image, images), order))


@pytest.mark.parametrize(("free_cores", "tasks"), [(-1, 2), (1, 2), (3, 6), (1000, 128)])
def test_a_gpus_feed_asks_for_no_more_than_its_own_share_of_the_cores(free_cores, tasks):
    from scenelab.pipeline.compute.ray_feed import feed_tasks

    assert feed_tasks(free_cores) == tasks
