"""Bands, stored features and Muon runs that 0ae3026 stored. `write_fields_workspace.py` made them."""

import json
import shutil
import tarfile
from pathlib import Path

import pytest

from scenelab import api
from scenelab.pipeline.data.datasets import Dataset
from scenelab.pipeline.features.teacher import Teacher
from scenelab.pipeline.storage.workspace import Workspace
from scenelab.pipeline.tracking.run_folder import RunRecord

SETTINGS = {
    "model.hidden": 4,
    "train.freeze": "backbone",
    "train.optimizer": "muon",
    "train.frozen_features": "stored",
}


@pytest.fixture
def answers(tmp_path, monkeypatch):
    """What that commit answered. Its workspace is ./workspace."""
    with tarfile.open(Path(__file__).with_name("fields-0ae3026.tar.xz")) as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)
    return json.loads((tmp_path / "answers.json").read_text())


def features():
    return {path: path.read_bytes() for path in Path("workspace/datasets").glob("*/features/*/*/*.arrow")}


def test_a_muon_run_on_four_bands_resumes_on_its_features_to_the_losses_of_an_unbroken_one(answers):
    before = features()
    result = api.train("fields", "muon", recipe="demo", settings=SETTINGS | {"train.epochs": 30})
    assert 0 < result.resumed_from_epoch < 10
    assert result.losses == pytest.approx(answers["unbroken"], rel=0.01)  # other CPUs' rounding adds up
    assert features() == before
    assert api.load_model("muon").network.channels == 4


def test_its_models_give_the_same_confusion_matrices(answers):
    assert api.verify().damaged == []
    for name in ("two-phases", "student"):
        assert api.evaluate(name, "scenes", split="val").confusion == answers[name]


def test_a_run_that_was_killed_in_the_heads_phase_goes_on_from_the_heads_weights(answers):
    result = api.train("scenes", "in-head")
    afresh = api.train("scenes", "afresh", recipe="demo", settings=SETTINGS | {"train.epochs": 3})
    assert len(result.losses) == 3
    assert result.losses[0] == pytest.approx(afresh.losses[1], rel=0.05)  # it is one epoch ahead
    assert result.losses[0] < afresh.losses[0]
    assert not Path("workspace/runs/in-head/head-checkpoints").exists()


def test_a_run_that_was_killed_in_fine_tuning_resumes_from_its_checkpoint(answers):
    state = json.loads(Path("workspace/runs/in-tuning/checkpoints/epoch-0001/checkpoint.json").read_text())
    result = api.train("scenes", "in-tuning")
    assert (len(result.losses), result.resumed_from_epoch) == (30, 1)
    assert result.losses[0] == state["history"][0]["loss"] > result.losses[-1]


def test_the_heads_checkpoints_count_as_progress_and_belong_to_their_run(answers):
    with pytest.raises(api.InputError, match="other settings"):
        api.train("scenes", "in-head", recipe="demo")
    Path("workspace/runs/in-head/head-checkpoints/epoch-0001/model.safetensors").write_bytes(b"damaged")
    assert "head-checkpoints" in str(api.verify().damaged)
    assert api.rm("in-head").foreign == []
    unfinished = Path("workspace/runs/in-tuning/head-checkpoints")
    shutil.copytree(unfinished, "workspace/runs/two-phases/head-checkpoints")  # as a late kill leaves them
    assert api.gc(keep=0).foreign == []
    assert {file.parents[1] for file in Path("workspace/runs").glob("*/head-checkpoints/*/*")} == {unfinished}


def test_a_student_still_knows_its_teacher(answers):
    record = RunRecord.read(Path("workspace/runs/student/run.json"))
    workspace = Workspace.at("workspace")
    assert Teacher.of(workspace, "two-phases", Dataset.open(workspace, "scenes")).key == record.teacher


def test_an_auto_freeze_that_meant_fine_tuning_is_not_read_as_a_frozen_encoder(answers):
    content = json.loads(Path("workspace/runs/in-head/run.json").read_text())
    content["recipe"] = api.load_recipe("default").model_dump(mode="json")
    content["recipe"]["train"]["head_epochs"] = "auto"
    content["choices"] = {"train.head_epochs": {"value": 56, "reason": ""}}
    record = RunRecord.model_validate(content)
    assert record.recipe == api.load_recipe("default", {"train.freeze": "none"})
    assert record.settled_recipe().train.freeze == "none"
