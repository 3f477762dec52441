import pytest

from scenelab.jobs.recipes import BUILT_IN, load_recipe, recipe_yaml
from scenelab.models.errors import InputError
from scenelab.pipeline.storage.digests import digest

AS_RELEASED = ["data.scale=1", "data.turns=null"]  # the changelog's step for the VGG recipes


@pytest.mark.parametrize("name", BUILT_IN)
def test_a_printed_recipe_reads_back(tmp_path, name):
    (tmp_path / "own.yaml").write_text(recipe_yaml(load_recipe(name)))
    assert load_recipe(tmp_path / "own.yaml") == load_recipe(name)


def test_overrides_are_yaml_and_leave_the_rest():
    recipe = load_recipe("demo", ["data.train_splits=[train,2024]", "train.lr=1e-4", "model.context=none"])
    assert (recipe.data.train_splits, recipe.train.lr, recipe.model.context) == (
        ("train", "2024"),
        1e-4,
        "none",
    )
    assert recipe.model.backbone == "tiny"


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_recipe_from_notepad(tmp_path, encoding):
    (tmp_path / "own.yaml").write_bytes("model:\r\ntrain:\r\n  epochs: 2\r\n".encode(encoding))
    assert load_recipe(tmp_path / "own.yaml").train.epochs == 2


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("train.epoch=3", r"did you mean train\.epochs"),
        ("lr=3", r"did you mean train\.lr"),
        ("train.epochs=0", "greater than or equal to 1"),
        ("train.epochs=yes", r"train\.epochs cannot be True"),
        ("train.lr=.nan", "finite"),
        ("model.context=dag6", "'dag8'"),
        ("train", "KEY=VALUE"),
        ("train=3", "is a section"),
        ("data.train_splits=[a", "not valid YAML"),
        ("data.patches=5", "cnn65"),
        ("data={crop: null, rare_crops: 0.5}", "needs data.crop"),
    ],
)
def test_a_wrong_override_is_explained(override, message):
    with pytest.raises(InputError, match=message):
        load_recipe("demo", [override])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("modle: {context: enn}", r"did you mean model\?"),
        ("train: {lr: 1}\ntrain: {seed: 1}", "line 2.*twice"),
        ("", "no keys"),
    ],
)
def test_a_wrong_file_is_named(tmp_path, text, message):
    (tmp_path / "own.yaml").write_text(text)
    with pytest.raises(InputError, match=rf"(?s)own\.yaml.*{message}"):
        load_recipe(tmp_path / "own.yaml")


def test_a_file_starts_from_its_base_or_else_from_the_keys_own_defaults(tmp_path):
    (path := tmp_path / "own.yaml").write_text("train: {epochs: 2}")
    assert load_recipe(path) == load_recipe("resnet18", ["train.epochs=2"])
    path.write_text("base: default\ntrain: {epochs: 2}")
    assert load_recipe(path) == load_recipe("default", ["train.epochs=2"]) != load_recipe("default")
    path.write_text("base: [fast]")
    with pytest.raises(InputError, match="is no built-in recipe"):
        load_recipe(path)


@pytest.mark.parametrize(
    "setting",
    [
        "model.backbone=resnet50",
        "model.backbone=dinov2-small",
        "model.pretrained=false",
        "model.stride=4",
    ],
)
def test_one_setting_changes_one_key_of_default(setting):
    before, after = load_recipe("default").flat(), load_recipe("default", [setting]).flat()
    assert [key for key in before if before[key] != after[key]] == [setting.partition("=")[0]]


def test_a_file_of_weights_is_that_of_dinov2_small_unless_a_backbone_is_named():
    assert load_recipe("default", ["model.weights=a"]).model.backbone == "dinov2-small"
    assert (
        load_recipe("default", ["model={weights: a, backbone: dinov2-base}"]).model.backbone == "dinov2-base"
    )


@pytest.mark.parametrize("name", ["default", "fast"])
@pytest.mark.parametrize(
    ("model", "rate", "frozen"),
    [
        ("{backbone: dinov2-small}", 0.02, 8),
        ("{backbone: dinov2-small, pretrained: false}", 0.5, 0),
        ("{backbone: vit_small_patch16_224, any_size: true}", 0.02, 8),
        ("{backbone: swin_tiny_patch4_window7_224}", 0.02, 0),
        ("{backbone: 'hf-hub:timm/vit_small_patch16_224'}", 0.02, 0),
        ("{backbone: resnet50}", 0.5, 0),
    ],
)
def test_the_rate_and_the_frozen_blocks_follow_the_backbone_unless_they_are_set(name, model, rate, frozen):
    train = load_recipe(name, [f"model={model}"]).train
    assert (train.backbone_lr_scale, train.frozen_blocks) == (rate, frozen)
    assert load_recipe(name, [f"model={model}", "train.backbone_lr_scale=0.1"]).train.backbone_lr_scale == 0.1


def test_a_trained_start_counts_as_pretrained_weights():
    train = load_recipe("default", ["model.pretrained=false", "train.init_from=earlier"]).train
    assert (train.backbone_lr_scale, train.frozen_blocks) == (0.02, 8)


@pytest.mark.parametrize(
    ("name", "settings", "expected"),
    [
        ("default", [], "bfd8d7689fff"),
        ("default", ["train.init_from=a"], "4da3af831548"),
        ("default", ["model.weights=w"], "2bd954900534"),
        ("default", ["model.detail_backbone=resnet10t"], "7ccba59433b8"),
        ("default", ["data.crop=null"], "752db833c6b1"),
        ("quick", [], "6bc88ba6f174"),
        ("fine-tuned", [], "a9760ab98427"),
        ("fast", [], "457648d04fc6"),
        ("resnet18", [], "44136fa355b3"),
        ("demo", [], "d4b36f5e078a"),
        ("cnn65", [], "8db12a4b756e"),
        ("cnn65-enn", [], "ff647966ce2b"),
        ("cnn65-dag4", [], "e4e0ae61dd61"),
        ("cnn65-dag8", [], "aec5824f6127"),
        ("vgg-enn", AS_RELEASED, "236575eea241"),
        ("vgg-dag8", AS_RELEASED, "60c5e380dd91"),
        ("vgg-dag8-crf", AS_RELEASED, "8889f647f9ae"),
    ],
)
def test_built_in_recipes_keep_the_digest_that_names_their_runs(name, settings, expected):
    assert digest(load_recipe(name, settings).identity())[:12] == expected


@pytest.mark.parametrize(
    ("key", "value", "step"),
    [
        ("train.head_epochs", 3, r"train\.init_from"),
        ("train.head_epochs", "auto", r"train\.init_from"),
        ("data.fineness", 1, r"model\.token"),
    ],
)
def test_a_removed_key_is_refused_with_its_upgrade_step(tmp_path, key, value, step):
    (tmp_path / "old.yaml").write_text(f"{key}: {value}")
    for load in (
        lambda: load_recipe("demo", [f"{key}={value}"]),
        lambda: load_recipe(tmp_path / "old.yaml"),
        lambda: load_recipe("demo").changed({key: value}),
    ):
        with pytest.raises(InputError, match=f"(?s){key} was removed.*{step}"):
            load()
    assert key not in load_recipe("demo").flat()


def test_a_recipe_that_was_printed_with_the_removed_keys_at_their_defaults_still_reads(tmp_path):
    (tmp_path / "printed.yaml").write_text("data: {fineness: null}\ntrain: {head_epochs: 0, epochs: 2}")
    assert load_recipe(tmp_path / "printed.yaml") == load_recipe("resnet18", ["train.epochs=2"])


def test_default_keeps_its_settings_for_any_dinov2_and_for_whole_images():
    assert (
        load_recipe("default", ["model.backbone=dinov2-base", "model.weights=a"]).model.upsampling == "guided"
    )
    assert load_recipe("default", ["data.crop=null"]).model == load_recipe("default").model


def test_a_recipe_is_indexed_like_its_json():
    recipe = load_recipe("demo", ["data.scale=0.5"])
    assert recipe["data"]["scale"] == recipe["data.scale"] == 0.5


def test_auto_is_stored_as_it_is_written_and_yields_to_a_value():
    recipe = load_recipe("demo", ["train.epochs=auto"])
    assert type(recipe).model_validate_json(recipe.model_dump_json()).flat()["train.epochs"] == "auto"
    shorter = recipe.changed({"train.epochs": 24})
    assert (recipe.open_keys(), shorter.open_keys()) == (["train.epochs"], [])
    with pytest.raises(InputError, match=r"train\.clip cannot be 'auto'"):
        load_recipe("demo", ["train.clip=auto"])


def test_a_recipe_without_newer_keys_keeps_the_identity_that_names_its_runs():
    assert load_recipe("resnet18", ["train.epochs=2"]).identity() == {"train": {"epochs": 2}}
