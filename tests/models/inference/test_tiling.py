import numpy as np
import pytest
from untrained import SMALL_VIT, make_model, make_photo

from scenelab.models import Views
from scenelab.models.inference.tiling import tiles


def test_tiles_fit_and_label_every_pixel_once():
    rng = np.random.default_rng(0)
    for _ in range(200):
        (height, width), most = rng.integers(1, 1500, 2), int(10 ** rng.uniform(3, 6))
        covered = np.zeros((height, width), np.uint8)
        for tile in tiles(height, width, most, scale=rng.choice([0.25, 1, 2])):
            assert covered[tile.seen].size <= most
            covered[tile.seen][tile.inner()] += 1
        assert (covered == 1).all()


def test_a_picture_that_fits_is_one_tile():
    assert len(tiles(10, 1000, 10_000)) == 1


@pytest.mark.parametrize(("context", "least"), [("none", 0.9999), ("dag8", 0.98)])
def test_tiles_give_the_whole_pictures_labels(context, least):
    model, photo = make_model(context=context), make_photo(500, 700)
    whole, tiled = model.predict(photo), model.label(photo, tile_pixels=300**2).labels
    assert len(np.unique(whole)) > 1
    assert (whole == tiled).mean() >= least


def watch_passes(network):
    """The pixels of each pass from now on."""
    passes = []
    network.deconvolution.register_forward_hook(lambda *given: passes.append(given[2][0, 0].numel()))
    return passes


@pytest.mark.parametrize(
    ("settings", "crop", "size", "is_tiled"),
    [
        (SMALL_VIT, 256, (360, 480), False),
        (SMALL_VIT, 64, (360, 480), False),
        (SMALL_VIT, 256, (360, 700), True),
        (SMALL_VIT, 384, (360, 700), False),
        (SMALL_VIT, None, (360, 700), False),
        ({}, 256, (360, 700), False),
    ],
)
def test_a_transformer_sees_only_a_few_of_its_crops_at_once(settings, crop, size, is_tiled):
    model = make_model(scale=4 / 3, context="none", **settings)
    model.card.recipe = model.card.recipe.changed({"data.crop": crop})
    passes = watch_passes(model.network)
    assert model.predict(make_photo(*size)).shape == size
    assert len(passes) > 1 if is_tiled else len(passes) == 1


def test_finer_tokens_leave_the_part_of_a_picture_that_one_pass_takes():
    limits = []
    for fineness in (None, 1.25):
        model = make_model(scale=fineness or 1, context="none", **SMALL_VIT)
        model.card.recipe = model.card.recipe.changed({"data.crop": 128, "data.fineness": fineness})
        limits.append(model.tile_pixels())
    assert limits == [6 * 256**2] * 2


def test_an_enlarged_view_keeps_to_a_transformers_limit():
    model = make_model(context="none", **SMALL_VIT)
    model.card.recipe = model.card.recipe.changed({"data.crop": 256})
    model.views = Views(scales=[1, 2])
    passes = watch_passes(model.network)
    model.predict(make_photo(360, 480))
    assert max(passes) <= 6 * 256**2
