import math
from dataclasses import replace

import numpy as np
import pytest

from scenelab.jobs.recipes import load_recipe
from scenelab.pipeline.compute.placement import filled_gpus
from scenelab.pipeline.data.paper_results import BENCHMARKS
from scenelab.pipeline.recipe import AUTO_KEYS, SettledRecipe
from scenelab.pipeline.train.augmentation.augmenter import example_pixels
from scenelab.pipeline.train.autoconfig.measures import DataMeasures, Footprint, ResourceBudget
from scenelab.pipeline.train.autoconfig.rules import settle

OPEN_KEYS = load_recipe("fine-tuned").open_keys()
FOOTPRINT = Footprint(1e9, 4000)
STREETS = DataMeasures(468, 360, 480, 6.0, 100)


def storing(bytes_per_pixel=6, flops_per_token=0):
    """The footprint of a network whose features take this much with tokens of 16 pixels."""
    return Footprint(1e9, 4000, bytes_per_pixel and 16**2 * bytes_per_pixel, flops_per_token)


def choose(recipe, data, budget, **options):
    return settle(recipe, data, budget, **options)[1]


def chosen(data=STREETS, *overrides, memory=16e9, workers=1, recipe="fine-tuned", **options):
    budget = ResourceBudget(memory, workers, FOOTPRINT)
    choices = choose(load_recipe(recipe, overrides), data, budget, **options)
    return {key: choice.value for key, choice in choices.items()}


def test_any_data_gets_a_valid_recipe_that_fits():
    rng, recipe = np.random.default_rng(0), load_recipe("default")
    for _ in range(100):
        images, height, width = (int(math.exp(rng.uniform(0, most))) for most in (10, 9, 9))
        data = DataMeasures(images, height, width, rng.choice([None, 0.5, 40]), int(rng.integers(3) * 50))
        memory, workers = 1e9 + 10 ** rng.uniform(7.5, 11), int(rng.integers(1, 4))
        settled, choices = settle(recipe, data, ResourceBudget(memory, workers, FOOTPRINT))
        assert isinstance(settled, SettledRecipe)
        assert all(settled.flat()[key] == choices[key].value for key in recipe.open_keys())
        assert settled.train.batch_size <= images
        assert settled.train.validate_every <= settled.train.epochs
        example = math.prod(
            min(settled.data.crop, int(side * settled.data.scale)) for side in (height, width)
        )
        assert 1e9 + 4000 * example * math.ceil(settled.train.batch_size / workers) <= memory


def test_more_images_get_more_crops_in_fewer_epochs():
    few, many = (chosen(DataMeasures(images, 360, 480, 6.0)) for images in (20, 20_000))
    assert few["train.epochs"] > many["train.epochs"] > 1
    assert 20 * few["train.epochs"] < 20_000 * many["train.epochs"]
    assert few["train.batch_size"] < many["train.batch_size"]


@pytest.mark.parametrize(("thin", "scale"), [(None, 1 / 6), (200, 1 / 6), (13, 1 / 2), (2, 1)])
def test_large_photos_shrink_only_as_far_as_their_thin_classes_allow(thin, scale):
    assert chosen(DataMeasures(100, 3000, 4000, thin))["data.scale"] == pytest.approx(scale, abs=1e-3)


def test_only_a_transformer_sees_small_images_enlarged():
    assert chosen()["data.scale"] > chosen(recipe="fast")["data.scale"] == 1


@pytest.mark.parametrize(
    ("data", "settings", "token", "scale"),
    [
        (STREETS, [], 12, 1),
        (DataMeasures(468, 200, 200, 6), [], 12, 1),
        (DataMeasures(468, 966, 1296, 13), [], 16, 0.5),
        (DataMeasures(468, 1024, 2048, 6), [], 16, 1),
        (STREETS, ["data.scale=2"], 16, None),
        (STREETS, ["model.token=24"], None, 1),
        (STREETS, ["model.backbone=resnet50"], 16, 1),
        (STREETS, ["model.upsampling=skips"], 16, 1.3333),
    ],
)
def test_a_small_image_gets_fine_tokens_and_keeps_its_pixels(data, settings, token, scale):
    found = chosen(data, *settings, recipe="default")
    assert (found.get("model.token"), found.get("data.scale")) == (token, scale)


@pytest.mark.parametrize(
    ("trained", "settings", "kept"),
    [
        ({"model.token": 24}, [], {"model.token": 24}),
        ({"model.token": 24}, ["model.token=12"], {}),
        ({"data.fineness": 1.25}, [], {"model.token": 16, "data.fineness": 1.25}),
        ({"data.fineness": 1.25}, ["data.scale=1"], {"model.token": 16}),
    ],
)
def test_a_trained_head_keeps_its_tokens(trained, settings, kept):
    head = load_recipe("default").provisional().changed(trained)
    found = chosen(STREETS, *settings, recipe="default", trained=head)
    assert {key: found[key] for key in ("model.token", "data.fineness") if key in found} == kept
    assert found.get("data.scale", 1) == kept.get("data.fineness", 1)


@pytest.mark.parametrize(
    ("settings", "epochs"),
    [
        ([], 9),
        (["train.epochs=2"], 1),
        (["model.crf=none"], 0),
        (["train.freeze=network", "train.init_from=a"], 0),
    ],
)
def test_a_crf_gets_a_tenth_more_epochs(settings, epochs):
    choices = choose(load_recipe("quick", settings), STREETS, ResourceBudget(16e9, 1, storing()))
    assert choices["train.crf_epochs"].value == epochs


def test_only_a_guided_decoder_on_frozen_features_turns_classes_that_have_a_direction():
    strip = replace(STREETS, has_no_horizon=True)
    assert chosen(strip, recipe="quick")["data.turns"] is True
    assert "data.turns" not in chosen(strip, recipe="fast") | chosen(STREETS, recipe="quick")


def test_finer_tokens_take_more_room():
    budget = ResourceBudget(16e9, 1, storing(), feature_bytes=0.8e9)
    ways = [choose(load_recipe("quick", [f"model.token={token}"]), STREETS, budget) for token in (16, 12)]
    assert [choices["train.frozen_features"].value for choices in ways] == ["stored", "computed"]


def test_little_memory_takes_from_the_batch_first_and_then_from_the_crop():
    roomy, tight, tiny = (chosen(memory=memory) for memory in (16e9, 1.3e9, 1.1e9))
    assert (tight["data.crop"], tight["train.batch_size"]) == (roomy["data.crop"], 1)
    assert (tiny["data.crop"], tiny["train.batch_size"]) == (128, 1)
    assert chosen(STREETS, "train.batch_size=4", memory=1.3e9)["data.crop"] == 128


@pytest.mark.parametrize("key", OPEN_KEYS)
def test_a_key_that_is_set_is_not_chosen_even_at_its_default(key):
    value = load_recipe("resnet18").flat()[key]
    assert set(chosen(STREETS, f"{key}={value}")) == set(OPEN_KEYS) - {key}


def test_later_choices_follow_what_is_set():
    assert chosen(STREETS, "data.scale=0.25")["data.crop"] == 96
    assert chosen(STREETS, "train.effort=2")["train.epochs"] == pytest.approx(
        2 * chosen()["train.epochs"], abs=1
    )
    assert chosen(STREETS, "data.crop=null", memory=3e9)["train.batch_size"] == 1


def test_an_elastic_runs_batch_fits_its_fewest_workers():
    crop = choose(load_recipe("fine-tuned"), STREETS, ResourceBudget(2e9, 1, FOOTPRINT, most_workers=16))[
        "data.crop"
    ]
    assert (crop.value, crop.short_of_memory) == (96, True)


def test_whole_images_are_sized_by_the_largest():
    mixed = DataMeasures(100, 360, 480, 6.0, largest=(1000, 1000))
    assert chosen(mixed, "data.crop=null")["train.batch_size"] == 2


def test_a_frozen_network_keeps_its_scale():
    trained = load_recipe("fine-tuned", ["data.scale=0.7"]).provisional()
    settings = "train.init_from=a", "model.crf=gaussian"
    assert chosen(STREETS, *settings, "train.freeze=network", trained=trained)["data.scale"] == 0.7
    assert chosen(STREETS, *settings, trained=trained)["data.scale"] == chosen()["data.scale"]


@pytest.mark.parametrize(
    ("settings", "bytes_per_pixel", "allowed", "expected"),
    [
        ([], 6, 50e9, ("stored", 96, 12)),
        (["train.freeze=none", "train.frozen_blocks=8"], 3, 50e9, ("stored", 192, 4)),
        ([], 6, 0.5e9, ("computed", 192, 4)),
        (["train.epochs=2"], 6, 50e9, ("computed", 192, 4)),
        ([], None, 50e9, ("computed", 192, 4)),
    ],
)
def test_features_are_stored_where_they_fit_and_repay_their_pass(
    settings, bytes_per_pixel, allowed, expected
):
    budget = ResourceBudget(16e9, 1, storing(bytes_per_pixel), feature_bytes=allowed)
    choices = choose(load_recipe("quick", settings), STREETS, budget)
    assert (
        tuple(choices[key].value for key in ("train.frozen_features", "data.crop", "train.batch_size"))
        == expected
    )


@pytest.mark.parametrize(
    ("minutes", "machines", "expected"),
    [
        (3, {}, "stored"),
        (2, {}, "computed"),
        (2, {"cores": 2}, "stored"),
        (0.1, {"on_gpus": True}, "stored"),
    ],
)
def test_features_are_stored_unless_that_would_dwarf_the_time_budget(minutes, machines, expected):
    budget = ResourceBudget(16e9, 1, storing(flops_per_token=4.4e7), **machines)  # five minutes on one core
    settled, _ = settle(load_recipe("quick", [f"train.max_minutes={minutes}"]), STREETS, budget)
    assert settled.train.frozen_features == expected


@pytest.mark.parametrize(("trained_crop", "crop"), [(480, 480), (192, 96)])
def test_a_crf_on_a_frozen_transformer_keeps_the_tiles_of_that_network(trained_crop, crop):
    budget = ResourceBudget(16e9, 1, storing())
    trained, _ = settle(load_recipe("quick", [f"data.crop={trained_crop}"]), STREETS, budget)
    frozen = ["train.freeze=network", "train.init_from=first", "train.frozen_features=stored"]
    settled, _ = settle(load_recipe("quick", frozen), STREETS, budget, trained=trained)
    assert settled.data.crop == crop


def test_a_trained_head_is_fine_tuned_at_half_the_rate():
    recipe = load_recipe(
        "fine-tuned", ["data.views=1", "train={frozen_features: auto, lr: auto, init_from: a}"]
    )
    budget = ResourceBudget(16e9, 1, storing())
    new, trained = (
        settle(recipe, STREETS, budget, trained=head)[0].train for head in (None, recipe.provisional())
    )
    assert (new.frozen_features, new.epochs, new.lr) == ("stored", 46, 0.002)
    assert (trained.frozen_features, trained.epochs, trained.lr) == ("stored", 46, 0.001)


def test_every_key_that_may_be_auto_is_chosen():
    recipe = load_recipe("default", [f"{key}=auto" for key in AUTO_KEYS])
    assert set(choose(recipe, STREETS, ResourceBudget())) == set(AUTO_KEYS) - {"model.backbone"}


def test_each_worker_gets_an_image_even_if_no_key_is_auto():
    settled, choices = settle(load_recipe("demo"), None, ResourceBudget(most_workers=6))
    assert (settled.train.batch_size, choices) == (6, {})


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ([], ("encoder", "stored", 0.008, 0.5)),
        (["train.init_from=champion"], ("encoder", "stored", 0.008, 0.5)),
        (["train.optimizer=sgd"], ("encoder", "stored", 0.008, 0.01)),
        (["model.backbone=resnet50"], ("none", "computed", 0.002, 0.01)),
        (["model.pretrained=false"], ("none", "computed", 0.002, 0.01)),
        (["train.freeze=none"], ("none", "stored", 0.002, 0.01)),
        (["train.frozen_blocks=4"], ("none", "stored", 0.002, 0.01)),
        (["train.backbone_lr_scale=0.1"], ("none", "stored", 0.002, 0.01)),
    ],
)
def test_default_freezes_only_a_pretrained_transformer_that_no_key_asks_to_fine_tune(settings, expected):
    recipe = load_recipe("default", settings)
    budget = ResourceBudget(16e9, 1, storing(12 if recipe.can_store_features() else None))
    train = settle(recipe, STREETS, budget)[0].train
    assert (train.freeze, train.frozen_features, train.lr, train.weight_decay) == expected


def test_a_few_large_photos_count_towards_the_size_of_the_features():
    budget = ResourceBudget(16e9, 1, storing())
    ways = [choose(load_recipe("quick"), replace(STREETS, mean_area=area), budget) for area in (2e5, 1e7)]
    assert [choices["train.frozen_features"].value for choices in ways] == ["stored", "computed"]


@pytest.mark.parametrize(
    ("images", "gpus", "batch", "scale"),
    [(468, 1, 16, 2), (468, 8, 16, 2), (20_000, 4, 128, 4), (20, 1, 4, None)],
)
def test_gpus_get_larger_batches_and_rates_while_enough_updates_remain(images, gpus, batch, scale):
    data, budget = replace(STREETS, images=images), ResourceBudget(80e9, gpus, FOOTPRINT, gpus, on_gpus=True)
    found = {key: choice.value for key, choice in choose(load_recipe("fine-tuned"), data, budget).items()}
    assert (found["train.batch_size"], found.get("train.lr_scale")) == (batch, scale)
    for setting in ("train.lr_scale=1", "train.batch_size=32"):
        assert "train.lr_scale" not in choose(load_recipe("default", [setting]), data, budget)


@pytest.mark.parametrize(
    ("benchmark", "size", "scale"),
    [
        ("CamVid", (360, 480), 2),
        ("CamVid", (720, 960), 1),
        ("CamVid", (36, 48), 8),
        ("SIFT Flow", (256, 256), 1),
        ("Barcelona", (480, 640), 1),
        (None, (360, 480), 1),
        (None, (1500, 2000), 1),
    ],
)
def test_the_papers_vgg_sees_a_benchmark_at_the_papers_size_and_all_else_as_it_is(benchmark, size, scale):
    known = next((each for each in BENCHMARKS if each.name == benchmark), None)
    data = DataMeasures(468, *size, 6.0, has_no_up=True, benchmark=known)
    assert chosen(data, recipe="vgg-dag8") == {"data.scale": scale}
    trained = load_recipe("vgg-dag8", ["data.scale=3"]).provisional()
    assert chosen(data, recipe="vgg-dag8", trained=trained) == {"data.scale": 3}


@pytest.mark.parametrize(
    ("recipe", "images", "batch", "gpus"),
    [
        ("default", 367, 48, 1),
        ("default", 5000, 270, 6),
        ("default", 40_000, 384, 8),
        ("vgg-dag8", 367, 1, 1),
    ],
)
def test_a_batch_is_made_for_no_more_of_eight_gpus_than_it_fills(recipe, images, batch, gpus):
    budget = ResourceBudget(80e9, 8, storing(), 8, on_gpus=True, spares_gpus=True)
    settled, _ = settle(load_recipe(recipe), replace(STREETS, images=images), budget)
    pixels = example_pixels(settled.data, (STREETS.height, STREETS.width))
    assert (settled.train.batch_size, filled_gpus(batch, pixels)) == (batch, gpus)


def test_a_batch_fits_in_the_memory_of_the_gpus_that_it_takes():
    budget = ResourceBudget(1e9 + 5 * 4000 * 256**2, 8, FOOTPRINT, 8, on_gpus=True, spares_gpus=True)
    assert settle(load_recipe("fine-tuned"), STREETS, budget)[0].train.batch_size == 5
    assert settle(load_recipe("fine-tuned", ["train.batch_size=8"]), STREETS, budget)[0].data.crop == 192


@pytest.mark.parametrize(
    ("recipe", "settings"), [("student", []), ("fast", ["train.lr=0.002"]), ("fast", ["train.lr=0.0021"])]
)
def test_any_rate_grows_with_an_auto_batch(recipe, settings):
    found = choose(load_recipe(recipe, settings), STREETS, ResourceBudget(80e9, 1, FOOTPRINT, on_gpus=True))
    assert found["train.lr_scale"].value == round(math.sqrt(found["train.batch_size"].value / 4), 2) > 1


def test_large_photos_give_several_crops_for_each_decode():
    large = DataMeasures(200, 4000, 6000, 6.0)
    assert chosen(large)["data.crops_per_decode"] == 8
    assert chosen(large, "train.batch_size=128", memory=1e12)["data.crops_per_decode"] == 3
    assert "data.crops_per_decode" not in chosen() | chosen(large, "data.crops_per_decode=1")
