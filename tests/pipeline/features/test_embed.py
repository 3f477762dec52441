"""Stored features stand for the frozen backbone's output exactly, and are never stale."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image
from scenes import CLASSES, stored, write_scenes
from untrained import SMALL_VIT

from scenelab.jobs.recipes import load_recipe
from scenelab.models.errors import InputError
from scenelab.models.images.pictures import Picture
from scenelab.models.inference.predictor import Predictor
from scenelab.models.model import Model
from scenelab.pipeline.compute.resources import Resources
from scenelab.pipeline.context import Context
from scenelab.pipeline.features import embed as embedding
from scenelab.pipeline.features.store import FeatureStore, View, training_views
from scenelab.pipeline.storage.workspace import Workspace
from scenelab.pipeline.tracking.run_folder import RunFolder, RunRecord
from scenelab.pipeline.train.augmentation.augmenter import Augmenter
from scenelab.pipeline.train.initialization import initial_network
from scenelab.pipeline.train.stage import train

SMALL = {"model.pretrained": False, "model.detail_backbone": "resnet10t", "model.features": 16}
SMALL |= {"data.scale": 3, "train.precision": "float32"}
VIT = {f"model.{key}": value for key, value in SMALL_VIT.items()}
CUT = {"train.freeze": "none"}
VGG = {"model.backbone": "vgg-conv5", "model.upsampling": "deconvolution", "model.sweeps": False}
CUTS = {
    "a whole transformer": VIT,
    "a transformer below its first tap": VIT | {"train.freeze": "none", "train.frozen_blocks": 2},
    "a transformer between its taps": VIT | {"train.freeze": "none", "train.frozen_blocks": 5},
    "a timm CNN": {"model.backbone": "resnet10t"},
    "a timm CNN below its first used map": CUT | {"model.backbone": "resnet10t", "train.frozen_blocks": 1},
    "a timm CNN between its used maps": CUT | {"model.backbone": "resnet10t", "train.frozen_blocks": 4},
    "a timm CNN beyond its last stage": CUT | {"model.backbone": "resnet10t", "train.frozen_blocks": 9},
    "a MobileNet": CUT | {"model.backbone": "mobilenetv3_small_050", "train.frozen_blocks": 3},
    "an EfficientNet": CUT | {"model.backbone": "test_efficientnet", "train.frozen_blocks": 2},
    "VGG at pool4": CUT | VGG | {"train.frozen_blocks": 4},
    "a plain CNN": {"model.backbone": "tiny"},
}


def prepared(folder, settings=VIT, dtype=torch.float32, settled=None):
    recipe = load_recipe("quick", changes=SMALL | settings).provisional().changed(settled or {})
    network = initial_network(recipe, CLASSES).eval()
    return recipe, network, FeatureStore.of(folder, network, recipe, dtype)


@pytest.fixture
def images(tmp_path):
    return stored(write_scenes(tmp_path / "source", {"train": 4}), tmp_path / "shards")


def embed(store, network, images, views, **resources):
    context = Context(Workspace.at(images.paths[0].parent), Resources(**resources))
    return embedding.embed(context, context.executor(), store, network, images, views)


def last_file(store, photo, view):
    return store.caches()[-1].path(photo, view.name())


def frozen(store, maps):
    return store.as_frozen_maps([torch.tensor(stage) for stage in maps])


@pytest.mark.parametrize("cut", CUTS)
def test_a_network_scores_stored_features_as_it_scores_the_photo(images, tmp_path, cut):
    _, network, store = prepared(tmp_path, CUTS[cut])
    embed(store, network, images, [View(3)])
    for photo in (images[1].picture, images[2].picture):
        maps = frozen(store, [stage[None] for stage in store.read(photo, View(3))])
        shown = photo.resized((3 * photo.height, 3 * photo.width))
        pixels = torch.tensor(np.asarray(shown)).permute(2, 0, 1)[None]
        torch.testing.assert_close(network(pixels, frozen=maps), network(pixels), atol=1e-3, rtol=1e-3)
        assert not torch.allclose(network(pixels.flip(3)), network(pixels.flip(3), frozen=maps), atol=1e-4)
        labels = [Predictor(network, 3).label(np.asarray(photo), given).labels for given in (maps, None)]
        assert (labels[0] == labels[1]).mean() >= 0.999


def test_a_crops_features_pixels_and_labels_show_the_same_place(images, tmp_path):
    """Away from its edges, the tiny CNN gives a crop what it gives that part of the whole view."""
    settings = {"model.backbone": "tiny", "data.crop": 32, "data.jitter": 0, "data.zoom": [0.7, 2]}
    settings |= {"data.views": 6, "data.rare_crops": 0.5}
    recipe, network, store = prepared(tmp_path, settings)
    embed(store, network, images, views := training_views(recipe.data))
    assert len(views) == 6
    for epoch in range(8):
        (example,) = Augmenter(images, recipe.data, 0, store).examples([4 * epoch + epoch % 4])
        pixels = torch.tensor(example.images).permute(0, 3, 1, 2)
        computed, cropped = network.backbone(network.padded(pixels)), frozen(store, example.features).maps[0]
        torch.testing.assert_close(cropped[..., 2:-2, 2:-2], computed[..., 2:-2, 2:-2], atol=0.01, rtol=0)
        sky = example.images[example.labels == 0]
        assert not len(sky) or sky[:, 2].mean() > 180


def test_features_of_other_weights_another_view_or_a_changed_photo_are_never_used(images, tmp_path):
    _, network, store = prepared(tmp_path)
    embed(store, network, images, [View(3)])
    photo, changed = images[0].picture, images[0].image.copy()
    changed.putpixel((0, 0), (1, 2, 3))
    assert prepared(tmp_path, VIT | {"model.context": "none", "model.crf": "gaussian"})[2].read(
        photo, View(3)
    )
    for other, *asked in [
        (prepared(tmp_path, VIT | {"train.seed": 1})[2], photo, View(3)),
        (prepared(tmp_path, CUTS["a transformer between its taps"])[2], photo, View(3)),
        (prepared(tmp_path, dtype=torch.bfloat16)[2], photo, View(3)),
        (store, photo, View(3, mirrored=True)),
        (store, photo, View(3.01)),
        (store, Picture.of(changed), View(3)),
    ]:
        with pytest.raises(InputError, match="missing or damaged"):
            other.read(*asked)


def test_only_what_is_missing_is_embedded_and_labels_do_not_count(images, tmp_path):
    _, network, store = prepared(tmp_path)
    assert [embed(store, network, images, [View(3)]) for _ in range(2)] == [4, 0]
    write_scenes(source := tmp_path / "source", {"train": 5})
    Image.new("L", (32, 24)).save(source / "labels/train/00.png")
    last_file(store, images[1].picture, View(3)).unlink()  # as a kill would leave it
    assert embed(store, network, stored(source, tmp_path / "more"), [View(3)]) == 2


def test_a_cut_cnn_keeps_its_features_while_its_later_stages_train(tmp_path):
    recipe, network, store = prepared(tmp_path, CUTS["VGG at pool4"])
    assert store.strides == [16]
    network.backbone.encoder.features_24.weight.data += 1  # conv5_1
    assert FeatureStore.of(tmp_path, network, recipe, torch.float32) == store
    network.backbone.encoder.features_21.weight.data += 1  # conv4_3
    assert FeatureStore.of(tmp_path, network, recipe, torch.float32) != store


def test_a_cnn_whose_stages_pass_several_maps_is_not_stored(tmp_path):
    with pytest.raises(InputError, match="set it to `computed`"):
        prepared(tmp_path, CUT | {"model.backbone": "selecsls42", "train.frozen_blocks": 3})


def test_crops_of_a_cut_cnn_start_at_every_stored_cell(images, tmp_path):
    recipe, network, store = prepared(tmp_path, CUTS["VGG at pool4"] | {"data.crop": 64, "data.views": 1})
    embed(store, network, images, training_views(recipe.data))
    augmenter = Augmenter(images, recipe.data, 0, store)
    maps = augmenter.stored_maps(0)[0][0]
    lefts = set()
    for draw in range(0, 80, 4):
        *_, top, left = replace(augmenter, with_features=False).examples([draw])[0].place
        (cropped,) = augmenter.examples([draw])[0].features
        np.testing.assert_equal(cropped[0], maps[top // 16 : top // 16 + 4, left // 16 : left // 16 + 4])
        lefts.add(left)
    assert lefts == {0, 16, 32}


def test_a_cut_at_a_tap_finds_its_features_among_those_of_the_whole_encoder(images, tmp_path):
    _, network, whole = prepared(tmp_path)
    settings = VIT | {"train.freeze": "none", "train.frozen_blocks": network.backbone.taps[0]}
    recipe, _, alone = prepared(tmp_path / "alone", settings)
    assert [embed(store, network, images, [View(3)]) for store in (whole, alone)] == [4, 4]
    network.backbone.encoder.blocks[-1].mlp.fc1.weight.data += 1  # as fine-tuning would
    shared = FeatureStore.of(tmp_path, network, recipe, torch.float32)
    np.testing.assert_equal(*(store.read(images[2].picture, View(3)) for store in (shared, alone)))
    assert (
        embed(
            FeatureStore.of(tmp_path, network, prepared(tmp_path)[0], torch.float32),
            network,
            images,
            [View(3)],
        )
        == 4
    )


def test_a_view_that_is_too_large_for_one_pass_is_embedded_in_tiles_without_seams(images, tmp_path):
    _, network, whole = prepared(tmp_path, {"model.backbone": "tiny"})
    tiled = replace(whole, folder=tmp_path / "tiled", tile_pixels=128**2)
    sizes = []
    network.backbone.register_forward_pre_hook(lambda _, given: sizes.append(given[0][0, 0].numel()))
    for store in (whole, tiled):
        embed(store, network, images, [View(9)])
    ((one,), (joined,)) = (store.read(images[0].picture, View(9)) for store in (whole, tiled))
    np.testing.assert_allclose(joined, one, atol=0.002)
    assert len(sizes) > 4 + 4 * 2
    assert max(sizes[4:]) <= 128**2


def test_a_view_that_is_labelled_in_tiles_is_stored_only_for_training(images, tmp_path):
    _, network, store = prepared(tmp_path, {"model.backbone": "tiny"})
    store, photo = replace(store, tile_pixels=128**2), images[0].picture
    assert [embed(store, network, images, [View(n, for_labelling=True)]) for n in (9, 2)] == [0, 4]
    assert [len(store.read_for_labelling(photo, scale)) for scale in (9, 2)] == [0, 1]


def test_a_transformer_that_trains_on_whole_images_or_finer_tokens_sees_more_at_once(tmp_path):
    photo = Picture.of(Image.new("RGB", (800, 600)))
    ways = (
        {"data.crop": None, "data.rare_crops": 0},
        {"data.crop": 256},
        {"data.crop": 128, "data.fineness": 1.25},
    )
    assert [prepared(tmp_path, settled=way)[2].is_one_pass(photo, 1) for way in ways] == [True, False, True]


def test_features_are_computed_on_the_cpu_where_a_run_asks_for_it(images, tmp_path, monkeypatch):
    monkeypatch.setattr("scenelab.pipeline.compute.this_computer.gpu_count", lambda: 1)
    _, network, store = prepared(tmp_path, {"model.backbone": "tiny"})
    assert embed(store, network, images, [View(1)], device="cpu") == 4


def test_a_truncated_file_is_named(images, tmp_path):
    _, network, store = prepared(tmp_path)
    embed(store, network, images, [View(3)])
    (path := last_file(store, images[0].picture, View(3))).write_bytes(path.read_bytes()[:200])
    with pytest.raises(InputError, match=rf"{path.name}: these stored features are missing or damaged"):
        store.read(images[0].picture, View(3))


def test_a_bucket_holds_the_same_features_as_a_folder(images, bucket, tmp_path):
    _, network, local = prepared(tmp_path)
    remote = replace(local, folder=bucket.store / "features")
    assert [embed(store, network, images, [View(3)]) for store in (local, remote, remote)] == [4, 4, 0]
    np.testing.assert_equal(*(store.read(images[3].picture, View(3)) for store in (local, remote)))


def test_ray_stores_the_same_features(images, ray_address, tmp_path):
    _, network, here = prepared(tmp_path, {"model.backbone": "tiny"})
    embed(here, network, images, [View(3)])
    embed(there := replace(here, folder=tmp_path / "ray"), network, images, [View(3)], engine="ray")
    np.testing.assert_equal(*(store.read(images[3].picture, View(3)) for store in (here, there)))


def test_a_backbone_whose_maps_cannot_be_cropped_is_refused(tmp_path):
    with pytest.raises(InputError, match=r"set model\.any_size"):
        prepared(tmp_path, {"model.backbone": "test_vit"})


@pytest.mark.parametrize("cut", ["a whole transformer", "a transformer between its taps"])
def test_a_training_on_stored_features_learns_a_whole_model_and_shares_them(workspace, dataset, cut):
    settings = SMALL | CUTS[cut] | {"train.epochs": 12, "data.crop": 48, "train.batch_size": 3}
    recipe, embedded = load_recipe("quick", changes=settings), []

    def note(stage, done, total, detail):
        if stage == embedding.STAGE:
            embedded.append(total)

    context = Context(workspace, progress=note)
    result = train(context, dataset, recipe, cut)
    record, model = RunRecord.read(RunFolder(workspace.run(cut)).record), Model.load(result.model)
    assert (record.choices["train.frozen_features"].value, set(embedded)) == ("stored", {9, 3})
    assert record.history[-1].validation["mean_iou"] > 0.7
    sample = dataset.images(["test"])[0]
    assert (model.predict(sample.image) == sample.labels).mean() > 0.85
    first = initial_network(recipe.provisional(), CLASSES).backbone.encoder.blocks
    pairs = zip(model.network.backbone.encoder.blocks, first, strict=True)
    kept = [torch.equal(trained.mlp.fc1.weight, before.mlp.fc1.weight) for trained, before in pairs]
    assert kept == [True] * 5 + [cut == "a whole transformer"]

    embedded.clear()
    other = recipe.changed({"train.epochs": 1, "train.frozen_features": "stored", "model.context": "none"})
    train(context, dataset, other, f"{cut} again")
    assert not embedded


def test_each_further_view_differs_from_those_before():
    def views(*settings):
        return training_views(load_recipe("resnet18", ["data.zoom=[0.5, 2]", *settings]).data)

    assert views() == [View(1), View(1, mirrored=True)]
    assert views("data.flip=false", "data.views=6") == [View(1), View(0.5), View(2)]
    assert views("data.zoom=[1, 1]", "data.views=6") == views()
    assert training_views(load_recipe("quick").data) == training_views(load_recipe("default").data)


@pytest.mark.parametrize("turns", [False, True])
def test_a_smaller_second_view_pays_for_finer_tokens(turns):
    data = (
        load_recipe("quick")
        .provisional()
        .changed({"data.scale": 2, "data.fineness": 2, "data.turns": turns, "data.views": 2})
        .data
    )
    first, second = training_views(data)
    assert (first, second.scale) == (View(2), 0.5)
    assert second.as_turn() is not None
