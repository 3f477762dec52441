"""Bands, stored features and Muon runs that 0ae3026 stored. `write_fields_workspace.py` made them."""

import json
import tarfile
from pathlib import Path

import pytest

from scenelab import api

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
