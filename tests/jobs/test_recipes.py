import pytest

from scenelab.jobs.recipes import BUILT_IN, load_recipe, recipe_yaml
from scenelab.models import InputError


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
