"""A synthetic workspace that a released commit wrote opens whole. `write_workspace.py` makes one."""

import json
import tarfile
from pathlib import Path

import pytest
from scenes import CLASSES, write_scenes

from scenelab import api

SMALL = {"model.hidden": 4, "train.freeze": "backbone"}


@pytest.fixture(params=sorted(Path(__file__).parent.glob("*.tar.xz")), ids=lambda path: path.name)
def answers(request, tmp_path, monkeypatch):
    """What that commit answered. Its workspace is ./workspace."""
    with tarfile.open(request.param) as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)
    write_scenes(tmp_path / "scenes", {"train": 9, "val": 6, "test": 3})
    return json.loads((tmp_path / "answers.json").read_text())


def test_its_data_set_and_its_champion_give_the_same_confusion_matrix(answers):
    assert api.load_model("models:/streets@champion").classes == CLASSES
    assert api.evaluate("models:/streets@champion", "scenes").confusion == answers["evaluate"]["confusion"]
    assert {run.name: run.state for run in api.inventory().runs} == {
        answers["retrain"]["run"]: "finished",
        "interrupted": "unfinished",
    }


def test_its_interrupted_run_resumes_to_the_losses_of_an_unbroken_one(answers):
    before = json.loads(Path("workspace/runs/interrupted/run.json").read_text())
    result = api.train("scenes", "interrupted", recipe="demo", settings=SMALL | {"train.epochs": 40})
    assert 0 < result.resumed_from_epoch < 10
    assert result.mlflow_run_id == before["mlflow_run_id"]
    assert result.losses == pytest.approx(answers["unbroken"], rel=0.01)  # other CPUs' rounding adds up


def test_its_schedule_finds_nothing_changed_and_its_champion_can_be_challenged(answers):
    same, longer = (
        api.retrain("scenes", "streets", recipe="demo", settings=SMALL | {"train.epochs": epochs})
        for epochs in (3, 12)
    )
    assert (same.outcome, same.dataset) == ("unchanged", answers["retrain"]["dataset"])
    assert longer.verdict.champion == pytest.approx(answers["retrain"]["verdict"]["challenger"])
