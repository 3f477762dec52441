import numpy as np
import pytest
from scenes import scenes_to_train_on

from scenelab.pipeline.recipe import DataConfig, TrainConfig
from scenelab.pipeline.train.augmentation.augmenter import Augmenter
from scenelab.pipeline.train.loader import DecodedImages, Loader


@pytest.fixture
def images(tmp_path):
    return scenes_to_train_on(tmp_path, 8).train


def loader_of(images, batch_size, epochs, crops=1, feed=map):
    augmenter = Augmenter(images, DataConfig(crop=16, crops_per_decode=crops), 0)
    return Loader(augmenter, TrainConfig(batch_size=batch_size, epochs=epochs), feed, validates=False)


def test_each_epoch_has_every_image_once_in_a_new_order():
    loader = loader_of(range(11), batch_size=4, epochs=2)
    first, second = ((np.concatenate(loader.epoch_draws(epoch)) % 11).tolist() for epoch in (0, 1))
    assert sorted(first) == sorted(second) == list(range(11))
    assert first != second


@pytest.mark.parametrize(
    ("count", "batch", "epochs", "crops"), [(100, 12, 7, 3), (5, 4, 2, 8), (70, 1, 4, 1)]
)
def test_pooled_epochs_keep_their_length_and_make_each_draw_once(count, batch, epochs, crops):
    loader = loader_of(range(count), batch, epochs, crops)
    each = [np.concatenate(loader.epoch_draws(epoch)) for epoch in range(epochs)]
    assert {len(draws) for draws in each} == {count}
    assert sorted(np.concatenate(each)) == list(range(count * epochs))


def test_several_crops_come_from_one_decode_and_do_not_depend_on_where_the_feed_starts(images):
    def feed(load, items):
        decodes.extend(items)
        return map(load, items)

    decodes, loader = [], loader_of(images, batch_size=4, epochs=6, crops=3, feed=feed)
    draws = [draw for epoch in range(6) for batch in loader.epoch_draws(epoch) for draw in batch]
    expected = [loader.augmenter.examples([draw])[0] for draw in draws]
    np.testing.assert_equal(list(loader.load(draws)), expected)
    assert len(decodes) == len(draws) / 3
    np.testing.assert_equal(list(loader.load(draws[13:])), expected[13:])


def test_decoded_images_are_kept_as_far_as_they_fit(images):
    kept = DecodedImages(images, 2.5 * 6 * images[0].labels.size)
    first = [kept[index] for index in range(4)]
    assert [kept[index] is first[index] for index in range(4)] == [True, True, False, False]
    assert [sample.image for sample in first] == [images[index].image for index in range(4)]
