"""The CRF trains last, on the finished network, and stays only if the validation data agrees."""

from unittest.mock import patch

import pytest
import torch
from untrained import SMALL_VIT

from scenelab.jobs.recipes import load_recipe
from scenelab.models.model import Model
from scenelab.models.nn.crf.layer import Crf
from scenelab.pipeline.context import Context
from scenelab.pipeline.tracking.connection import connect
from scenelab.pipeline.tracking.run_folder import RunFolder
from scenelab.pipeline.train.stage import train

SMALL = {f"model.{key}": value for key, value in SMALL_VIT.items()} | {
    "model.pretrained": False,
    "train.frozen_features": "stored",
    "train.precision": "float32",
    "train.epochs": 6,
    "train.crf_epochs": 2,
    "execution.checkpoint_minutes": 0,
}
UNCHECKED = load_recipe("quick", changes=SMALL | {"data.val_split": None})


@pytest.fixture(scope="module")
def refined(workspace, dataset):
    return train(Context(workspace), dataset, UNCHECKED, "crf-last")


def test_the_network_is_the_one_that_trains_without_a_crf(workspace, dataset, refined):
    plain = train(Context(workspace), dataset, UNCHECKED.changed({"model.crf": "none"}), "crf-never")
    assert (refined.losses[:6], len(refined.losses)) == (plain.losses, 8)
    without = Model.load(refined.model, crf=False).network
    torch.testing.assert_close(
        without.state_dict(), Model.load(plain.model).network.state_dict(), rtol=0, atol=0
    )
    assert Model.load(refined.model).network.crf.contacts.any()
    assert without.config.token == without.backbone.stride == 12


def test_the_phases_have_one_history(workspace, refined):
    points = connect(workspace).get_metric_history(refined.mlflow_run_id, "train/loss")
    assert [(point.step, point.value) for point in points] == list(enumerate(refined.losses, 1))
    assert [point.epoch for point in Model.load(refined.model).card.curve] == list(range(1, 9))


def test_a_run_that_is_interrupted_in_each_phase_ends_with_the_same_model(workspace, dataset, refined):
    for stage in ("Training", "Training the CRF"):

        def interrupt(reported, done, total, detail, stage=stage):
            if (reported, done) == (stage, total):
                raise KeyboardInterrupt

        with pytest.raises(KeyboardInterrupt):
            train(Context(workspace, progress=interrupt), dataset, UNCHECKED, "crf-resumed")
    resumed = train(Context(workspace), dataset, UNCHECKED, "crf-resumed")
    assert (resumed.resumed_from_epoch, resumed.losses) == (7, refined.losses)
    torch.testing.assert_close(*(Model.load(run.model).network.state_dict() for run in (resumed, refined)))
    assert not list(RunFolder(workspace.run("crf-resumed")).path.glob("*checkpoints"))


def test_a_crf_that_harms_the_validation_is_left_out(workspace, dataset, caplog):
    recipe, refine = load_recipe("quick", changes=SMALL), Crf.forward
    with patch.object(Crf, "forward", lambda crf, *given: refine(crf, *given).roll(1, 1)):
        result = train(Context(workspace), dataset, recipe, "crf-harms")
    model = Model.load(result.model)
    assert (model.network.crf, len(model.card.curve)) == (None, 6)
    assert model.calibration is not None
    assert "the CRF lowered the validation's mean IoU" in caplog.text
    assert train(Context(workspace), dataset, recipe, "crf-harms").resumed_from_epoch == 6
