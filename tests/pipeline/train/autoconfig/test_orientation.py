import numpy as np
import pytest
from PIL import Image
from rasters import make_field

from scenelab.models.images.labels import VOID
from scenelab.models.images.pictures import turned_array
from scenelab.pipeline.data.datasets import LabelledImage
from scenelab.pipeline.features.store import FeatureStore
from scenelab.pipeline.recipe import DataConfig
from scenelab.pipeline.train.augmentation.augmenter import Augmenter
from scenelab.pipeline.train.autoconfig.orientation import has_no_up, leanings

GREY = Image.new("RGB", (64, 48), "grey")


def fields(count):
    return [make_field(seed=seed)[1].astype(np.int16) for seed in range(count)]


@pytest.mark.parametrize("count", [5, 40])
def test_only_pictures_in_which_nothing_leans_have_no_up(count):
    assert has_no_up([leanings(GREY, labels) for labels in fields(count)])
    lit = Image.linear_gradient("L").convert("RGB")
    assert not has_no_up([leanings(lit, labels) for labels in fields(count)])
    for place in (np.s_[:8], np.s_[:, :8], np.s_[:, 30:34]):  # a sky, a side, and a pole in the middle
        maps = fields(count)
        for labels in maps:
            labels[place] = 2
        assert not has_no_up([leanings(GREY, labels) for labels in maps])


def test_two_pictures_show_nothing():
    assert not has_no_up([leanings(GREY, labels) for labels in fields(2)])


class OneImage(list):
    largest = 40, 40


@pytest.mark.parametrize("flip", [False, True])
@pytest.mark.parametrize("rough", [False, True])
def test_turns_show_every_symmetry_with_the_labels_in_place_and_mirror_only_with_flip(rough, flip):
    labels = np.arange(24 * 40, dtype=np.int16).reshape(24, 40) % 251
    images = OneImage([LabelledImage("a", Image.fromarray(labels.astype(np.uint8)).convert("RGB"), labels)])
    config, seen = DataConfig(crop=40, zoom=(1, 1), jitter=0, turns=True, flip=flip), set()
    for epoch in range(60):
        (example,) = Augmenter(images, config, 0, rough=rough).examples([epoch])
        pixels, own = example.images[0, :40, :40, 0], example.labels[0]
        pixels = pixels[:, ::-1] if rough and example.finish[0, -1] else pixels
        assert np.array_equal(pixels[own != VOID], own[own != VOID])
        seen.add(own.tobytes())
    assert len(seen) == (8 if flip else 4)


def test_a_turned_views_features_pixels_and_labels_are_of_one_place(monkeypatch):
    labels = np.random.default_rng(0).integers(200, size=(44, 70), dtype=np.int16)
    images = OneImage([LabelledImage("a", Image.fromarray(labels.astype(np.uint8)).convert("RGB"), labels)])
    read = set()

    def maps(store, photo, view):
        read.add(view)
        own = turned_array(labels, view.as_turn())
        return [np.pad(own, [(0, -side % 16) for side in own.shape], constant_values=VOID)[..., None]]

    monkeypatch.setattr(FeatureStore, "read", maps)
    store = FeatureStore(None, {}, None, strides=[1], multiple=16, dtype=None, tile_pixels=0)
    config = DataConfig(crop=32, zoom=(1, 1), jitter=0, turns=True, views=6, rare_crops=0.5)
    for epoch in range(60):
        (example,) = Augmenter(images, config, 0, store).examples([epoch])
        assert np.array_equal(example.features[0][..., 0], example.labels)
        assert np.array_equal(
            example.images[..., 0][example.labels != VOID], example.labels[example.labels != VOID]
        )
    assert len(read) == 6
