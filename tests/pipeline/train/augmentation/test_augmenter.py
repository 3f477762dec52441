from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image
from scenes import COLOURS, stored, write_scenes

from scenelab.models.images.pictures import Picture
from scenelab.models.inference.soft_labels import is_taught
from scenelab.pipeline.features.cache import ArrayCache
from scenelab.pipeline.features.teacher import SoftLabelStore
from scenelab.pipeline.recipe import DataConfig
from scenelab.pipeline.train.augmentation.augmenter import Augmenter
from scenelab.pipeline.train.augmentation.batches import collate
from scenelab.pipeline.train.augmentation.examples import Crop


@pytest.fixture
def images(tmp_path):
    return stored(write_scenes(tmp_path / "source", {"train": 8}), tmp_path / "shards")


def nearest_class(pixels):
    return np.abs(pixels[..., None, :] - COLOURS).sum(-1).argmin(-1)


def example_of(images, config, index, epoch=0, seed=0, **options):
    return Augmenter(images, config, seed, **options).examples([epoch * len(images) + index])[0]


def test_crops_have_one_size_and_labels_follow_their_pixels(images):
    config = DataConfig(crop=40, scale=2, zoom=(0.5, 2), jitter=0)
    examples = [example_of(images, config, index, epoch) for epoch in range(5) for index in range(8)]
    pixels = np.concatenate([example.images for example in examples])
    labels = np.concatenate([example.labels for example in examples])
    assert pixels.shape == (40, 40, 40, 3)
    assert (nearest_class(pixels) == labels)[labels >= 0].mean() > 0.98


@pytest.mark.parametrize("rough", [False, True])
def test_soft_labels_follow_the_labels_and_fill_only_a_photo_that_has_none(images, tmp_path, rough):
    store, config = (
        SoftLabelStore(ArrayCache(tmp_path)),
        DataConfig(crop=40, scale=2, zoom=(0.5, 2), turns=True),
    )
    for sample in (images[index] for index in range(8)):
        best = nearest_class(np.asarray(sample.image))
        store.write(sample.picture, np.dstack([best, 0 * best, 0 * best + 255, 0 * best]).astype(np.uint8))
    for index in (0, 2, 3, 4):  # whole, half void, mostly void, and all void
        taught, plain = (example_of(images, config, index, rough=rough, teacher=t) for t in (store, None))
        labels, soft = taught.labels[0], taught.soft_labels[0]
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
        return sum(2 in example_of(images, config, 0, epoch).labels for epoch in range(100))

    assert hits(0) < 20
    assert hits(1) > 75


def test_without_augmentation_the_image_is_untouched(images):
    example = example_of(images, DataConfig(crop=None, zoom=(1, 1), jitter=0, flip=False), 2)
    assert np.array_equal(example.images[0], images[2].image)
    assert np.array_equal(example.labels[0], images[2].labels)


def test_augmentation_depends_on_seed_and_epoch_alone(images):
    def view(seed, epoch):
        return example_of(images, DataConfig(crop=16), 0, epoch, seed).images.tobytes()

    assert view(0, 0) == view(0, 0)
    assert len({view(0, 0), view(1, 0), view(0, 1)}) == 3


def test_a_patch_has_the_class_of_its_centre(images):
    patches, labels, *_ = example_of(images, DataConfig(patches=50, zoom=(1, 1), jitter=0), 1)
    assert patches.shape == (50, 65, 65, 3)
    assert np.array_equal(nearest_class(patches[:, 32, 32]), labels[:, 0, 0])


@pytest.mark.parametrize(
    "settings", [{"crop": 40, "scale": 2, "zoom": (0.3, 2)}, {"crop": None, "jitter": 0}]
)
def test_a_gpus_arithmetic_finishes_a_rough_crop_as_pillow_does(images, settings):
    for draw in range(60):
        expected, rough = (example_of(images, DataConfig(**settings), draw, rough=r) for r in (False, True))
        pixels = collate([rough], None, torch.device("cpu"))[0].images
        assert np.array_equal(rough.labels, expected.labels)
        np.testing.assert_allclose(pixels.permute(0, 2, 3, 1), expected.images, atol=5)  # Pillow rounds down


def test_deep_pixels_are_jittered_as_pillow_jitters_bytes(images):
    sample = images[0]
    deep = replace(sample, bands=Picture.of(np.asarray(sample.picture).astype(np.float32)))
    crop = Crop((24, 32), (0, 0), (24, 32), (24, 32), jitter=(1.2, 0.7, 1.3))
    found, expected = (crop.example(each).images for each in (deep, sample))
    assert found.dtype == np.float32
    np.testing.assert_allclose(found, expected, atol=4)
