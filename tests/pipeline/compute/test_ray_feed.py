import shutil
from functools import partial

import numpy as np
from scenes import stored, write_scenes

from scenelab.pipeline.training.batches import whole_image


def test_images_that_fit_are_read_once_and_others_stay_in_storage(ray_address, tmp_path):
    from scenelab.pipeline.compute.ray_feed import held_if_small, ray_data_feed

    images, order = (
        stored(write_scenes(tmp_path / "source", {"train": 5}), tmp_path / "shards"),
        [3, 0, 4] * 12,
    )
    expected = [whole_image(images, index) for index in order]
    assert held_if_small(images, side_by_side=10**9) is images
    held = held_if_small(images)
    shutil.rmtree(tmp_path / "shards")
    np.testing.assert_equal(list(ray_data_feed(partial(whole_image, held), order, tasks=1)), expected)
