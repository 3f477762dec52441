"""The recipe `default` is one recipe, whatever its backbone or the model that it starts from."""

import shutil
from pathlib import Path

import pytest
import torch
from scenes import CLASSES
from untrained import make_model

from scenelab.jobs.recipes import load_recipe
from scenelab.models.errors import InputError
from scenelab.models.model import Model
from scenelab.pipeline.context import Context
from scenelab.pipeline.evaluate.stage import EvaluateOptions, evaluate
from scenelab.pipeline.tracking.run_folder import RunFolder, RunRecord
from scenelab.pipeline.train.initialization import initial_network
from scenelab.pipeline.train.stage import train

RELEASED = Path(__file__).parents[2] / "released"
JOINT_CRF = "train.crf_epochs=0"  # whether one that trains last is kept depends on the clock and on rounding


def test_the_real_default_configures_itself_and_trains_within_its_time(workspace, dataset, caplog):
    recipe = load_recipe("default", ["model.backbone=dinov2-small", "train.max_minutes=0.03", JOINT_CRF])
    result = train(Context(workspace), dataset, recipe, "self-made")
    record = RunRecord.read(RunFolder(workspace.run("self-made")).record)
    assert set(record.choices) == set(recipe.open_keys()) >= {"train.frozen_blocks", "data.scale"}
    assert all(f"Chose {key}=" in caplog.text for key in record.choices)
    assert record.history[-1].out_of_time
    assert f"mean IoU {record.history[-1].validation['mean_iou']:.1%}" in caplog.text
    card, network = (model := Model.load(result.model)).card, model.network
    assert card.recipe.data.scale == record.choices["data.scale"].value == 1
    assert card.recipe.model.token == network.backbone.stride == 12
    assert len(result.losses) < card.recipe.train.epochs
    assert [point.loss for point in card.curve] == result.losses
    report = Path(
        evaluate(Context(workspace), result.model, dataset, EvaluateOptions("val")).report
    ).read_text()
    assert f"shortened this training:</b> it had {len(result.losses)} of its" in report
    published = initial_network(recipe.provisional(), CLASSES).backbone.encoder
    pairs = zip(network.backbone.encoder.blocks, published.blocks, strict=True)
    assert [torch.equal(a.mlp.fc1.weight, b.mlp.fc1.weight) for a, b in pairs] == [True] * 12

    shutil.rmtree(result.model)
    again = train(Context(workspace), dataset, recipe, "self-made")
    assert (again.losses, again.resumed_from_epoch) == (result.losses, len(result.losses))
    assert Model.load(again.model).card == card


@pytest.mark.parametrize("backbone", ["tiny", "cnn65", "resnet10t"])
def test_another_backbone_trains_with_the_other_keys_of_default(workspace, dataset, backbone):
    recipe = load_recipe(
        "default", [f"model.backbone={backbone}", "model.pretrained=false", "train.effort=0.003"]
    )
    model = Model.load(train(Context(workspace), dataset, recipe, f"on-{backbone}").model)
    trained = model.card.recipe
    assert (model.network.decoder is not None, trained.loss.iou, trained.data.rare_crops) == (
        True,
        1,
        0.8,
    )
    assert (trained.train.epochs, trained.train.backbone_lr_scale) == (1, 0.5)


@pytest.fixture
def start(tmp_path):
    """A model with another backbone than `default`'s, and without skips."""
    model = make_model()
    recipe = load_recipe("resnet18", ["model.backbone=tiny"]).provisional().changed({"data.fineness": 1.5})
    card = model.card.model_copy(update={"classes": CLASSES, "recipe": recipe})
    Model(model.network, card).save(tmp_path / "start")
    return tmp_path / "start"


def test_it_takes_only_the_backbone_from_the_model_that_it_starts_from(workspace, dataset, start):
    settings = [f"train.init_from={start}", "train.epochs=1", JOINT_CRF]
    first = train(Context(workspace), dataset, load_recipe("default", settings), "on-start")
    stored = RunRecord.read(Path(first.model).parent / "run.json").recipe
    assert stored == load_recipe("default", [*settings, "model.backbone=tiny"])
    with pytest.raises(InputError, match="its backbone is tiny"):
        train(
            Context(workspace),
            dataset,
            load_recipe("default", [*settings, "model.backbone=cnn65"]),
            "mismatched",
        )
    shutil.rmtree(start)
    again = train(Context(workspace), dataset, load_recipe("default", settings), "on-start")
    assert (again.mlflow_run_id, again.resumed_from_epoch) == (first.mlflow_run_id, 1)
    with pytest.raises(InputError, match="other settings"):
        train(Context(workspace), dataset, load_recipe("default", [*settings, "loss.k=3"]), "on-start")


def test_a_crf_is_added_to_a_frozen_network_as_that_network_is(workspace, dataset, start):
    settings = [f"train.init_from={start}", "train.freeze=network", "model.crf=gaussian", "train.epochs=1"]
    added = Model.load(
        train(Context(workspace), dataset, load_recipe("default", settings), "crf-on-start").model, crf=False
    )
    torch.testing.assert_close(added.network.state_dict(), Model.load(start).network.state_dict())
    assert (added.card.recipe.data.scale, added.card.recipe.data.fineness) == (1, 1.5)
    with pytest.raises(InputError, match=r"set data\.scale=1\.0"):
        train(
            Context(workspace),
            dataset,
            load_recipe("default", [*settings, "data.scale=2"]),
            "crf-enlarged",
        )


@pytest.mark.parametrize("name", ["default", "quick"])
@pytest.mark.parametrize("trained", ["fine-tuned", RELEASED / "quick-0ae3026.yaml"], ids=["heavy", "light"])
def test_a_frozen_network_keeps_its_head_but_for_the_keys_that_are_set(name, trained):
    theirs = load_recipe(trained)
    recipe = load_recipe(name, ["train.init_from=old", "train.freeze=network"])
    trained = theirs.provisional()
    assert recipe.starting_from(theirs.model).provisional(trained).frozen_differences(trained) == {}
    assert recipe.changed({"model.context": "enn"}).starting_from(theirs.model).model.context == "enn"


@pytest.mark.parametrize("on_cells", [True, False])
def test_a_deconvolution_that_the_loss_passes_by_starts_bilinear(on_cells):
    changes = {"model.backbone": "tiny", "model.finest": 2, "loss.on_cells": on_cells}
    recipe = load_recipe(RELEASED / "quick-0ae3026.yaml", changes=changes)
    start = make_model(**recipe.model.model_dump())
    start.network.deconvolution.weight.data *= 2
    taken = initial_network(recipe.provisional(), start.classes, start).deconvolution.weight
    assert torch.equal(taken, start.network.deconvolution.weight) != on_cells


@pytest.mark.parametrize(("change", "is_kept"), [({"noise": 1}, True), ({"bilateral_dilation": 3}, False)])
def test_a_crf_is_taken_over_unless_its_shape_changes(change, is_kept):
    recipe = load_recipe("demo", changes={"model.crf": "gaussian", "model.potentials": change})
    start = make_model(**recipe.model.model_dump(exclude={"potentials"}))
    start.network.crf.potentials.potts.data.fill_(1)
    assert initial_network(recipe.provisional(), start.classes, start).crf.potentials.potts == is_kept
