from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch
from PIL import Image
from scenes import COLOURS, stored, write_scenes

from scenelab.models.inference.soft_labels import is_taught
from scenelab.pipeline.features.soft_label_store import SoftLabelStore
from scenelab.pipeline.recipe import DataConfig
from scenelab.pipeline.train.augmentation.batches import Augmenter, epoch_batches, epoch_draws
from scenelab.pipeline.train.augmentation.finishing import as_row, finished


@pytest.fixture
def images(tmp_path):
    return stored(write_scenes(tmp_path / "source", {"train": 8}), tmp_path / "shards")


def nearest_class(pixels):
    return np.abs(pixels[..., None, :] - COLOURS).sum(-1).argmin(-1)


def test_each_epoch_has_every_image_once_in_a_new_order():
    first, second = (np.concatenate(epoch_batches(11, 4, seed=0, epoch=epoch)).tolist() for epoch in (0, 1))
    assert sorted(first) == sorted(second) == list(range(11))
    assert first != second


def test_crops_have_one_size_and_labels_follow_their_pixels(images):
    config = DataConfig(crop=40, scale=2, zoom=(0.5, 2), jitter=0)
    examples = [Augmenter(images, config, 0, epoch)(index) for epoch in range(5) for index in range(8)]
    pixels, labels = (np.concatenate(part) for part in zip(*examples, strict=True))
    assert pixels.shape == (40, 40, 40, 3)
    assert (nearest_class(pixels) == labels)[labels >= 0].mean() > 0.98


@pytest.mark.parametrize("rough", [False, True])
def test_soft_labels_follow_the_labels_and_fill_only_a_photo_that_has_none(images, tmp_path, rough):
    store, config = SoftLabelStore(tmp_path), DataConfig(crop=40, scale=2, zoom=(0.5, 2), turns=True)
    for sample in (images[index] for index in range(8)):
        best = nearest_class(np.asarray(sample.image))
        store.write(sample.picture, np.dstack([best, 0 * best, 0 * best + 255, 0 * best]).astype(np.uint8))
    for index in (0, 2, 3, 4):  # whole, half void, mostly void, and all void
        make = partial(Augmenter, images, config, 0, 0, rough=rough)
        taught, plain = (make(teacher=t)(index) for t in (store, None))
        labels, soft = taught.labels[0], taught.soft[0]
        assert (labels == soft[..., 0])[labels >= 0].all()
        assert np.array_equal(labels >= 0, is_taught(soft)) == (index in (0, 4))
        assert np.array_equal(labels, plain.labels[0]) == (index != 4)


def test_rare_crops_find_a_small_class_that_others_mostly_miss(tmp_path):
    source, labels = write_scenes(tmp_path / "source", {"train": 1}), np.zeros((24, 32), np.uint8)
    labels[1:5, 27:31] = 2
    Image.fromarray(labels).save(source / "labels/train/00.png")
    images = stored(source, tmp_path / "shards")

    def hits(share):
        config = DataConfig(crop=8, zoom=(1, 1), rare_crops=share)
        return sum(2 in Augmenter(images, config, 0, epoch)(0).labels for epoch in range(100))

    assert hits(0) < 20
    assert hits(1) > 75


def test_without_augmentation_the_image_is_untouched(images):
    example = Augmenter(images, DataConfig(crop=None, zoom=(1, 1), jitter=0, flip=False), 0, 0)(2)
    assert np.array_equal(example.images[0], images[2].image)
    assert np.array_equal(example.labels[0], images[2].labels)


def test_augmentation_depends_on_seed_and_epoch_alone(images):
    def view(seed, epoch):
        return Augmenter(images, DataConfig(crop=16), seed, epoch)(0).images.tobytes()

    assert view(0, 0) == view(0, 0)
    assert len({view(0, 0), view(1, 0), view(0, 1)}) == 3


def test_a_patch_has_the_class_of_its_centre(images):
    patches, labels = Augmenter(images, DataConfig(patches=50, zoom=(1, 1), jitter=0), 0, 0)(1)
    assert patches.shape == (50, 65, 65, 3)
    assert np.array_equal(nearest_class(patches[:, 32, 32]), labels[:, 0, 0])


@pytest.mark.parametrize(
    ("count", "batch", "epochs", "crops"), [(100, 12, 7, 3), (5, 4, 2, 8), (70, 1, 4, 1)]
)
def test_pooled_epochs_keep_their_length_and_make_each_draw_once(count, batch, epochs, crops):
    each = [np.concatenate(epoch_draws(count, batch, 0, epoch, epochs, crops)) for epoch in range(epochs)]
    assert {len(draws) for draws in each} == {count}
    assert sorted(np.concatenate(each)) == list(range(count * epochs))


def test_several_crops_come_from_one_decode_and_do_not_depend_on_where_the_feed_starts(images):
    augmenter, decodes = Augmenter(images, DataConfig(crop=16, crops_per_decode=3), 0, 0), []

    def feed(load, items):
        decodes.extend(items)
        return map(load, items)

    draws = [draw for epoch in range(6) for batch in epoch_draws(8, 4, 0, epoch, 6, 3) for draw in batch]
    expected = list(map(augmenter.onwards, draws))
    np.testing.assert_equal(list(augmenter.fed(feed, draws)), expected)
    assert len(decodes) == len(draws) / 3
    np.testing.assert_equal(list(augmenter.fed(map, draws[13:])), expected[13:])


@pytest.mark.parametrize(
    "settings", [{"crop": 40, "scale": 2, "zoom": (0.3, 2)}, {"crop": None, "jitter": 0}]
)
def test_a_gpus_arithmetic_finishes_a_rough_crop_as_pillow_does(images, settings):
    plain = Augmenter(images, DataConfig(**settings), 0, 0)
    for number in range(60):
        expected, rough = plain.onwards(number), replace(plain, rough=True).onwards(number)
        pixels = finished(torch.tensor(rough.images).permute(0, 3, 1, 2), torch.tensor(as_row(rough.finish)))
        assert np.array_equal(rough.labels, expected.labels)
        np.testing.assert_allclose(pixels.permute(0, 2, 3, 1), expected.images, atol=5)  # Pillow rounds down
