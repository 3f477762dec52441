"""A synthetic workspace that a released commit wrote opens whole. `write_workspace.py` makes one."""

import json
import tarfile
from pathlib import Path

import pytest
from scenes import CLASSES, write_scenes

from scenelab import api

SMALL = {"model.hidden": 4, "train.freeze": "backbone"}


@pytest.fixture(params=sorted(Path(__file__).parent.glob("workspace-*.tar.xz")), ids=lambda path: path.name)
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


def test_it_is_sound_and_tidying_spares_its_champion(answers):
    assert api.verify().damaged == []
    with pytest.raises(api.InputError, match="it is needed"):
        api.rm(answers["retrain"]["run"])
    assert api.rm("interrupted").foreign == []
    write_scenes(Path("scenes"), {"train": 10})
    api.ingest("scenes")
    assert api.gc(keep=0).foreign == []
    assert api.verify().damaged == []
    assert [run.name for run in api.inventory().runs] == [answers["retrain"]["run"]]
    evaluation = api.evaluate("models:/streets@champion", answers["retrain"]["dataset"])
    assert evaluation.confusion == answers["evaluate"]["confusion"]


def test_a_pixel_size_that_is_stated_later_makes_a_new_version(answers):
    (manifest,) = Path("workspace/datasets/scenes/versions").iterdir()
    before = manifest.read_bytes()
    Path("scenes/dataset.yaml").write_text("pixel_size: 5 um")
    assert api.ingest("scenes").version != manifest.stem
    assert manifest.read_bytes() == before


def test_its_champion_can_get_a_threshold(answers):
    run = answers["retrain"]["run"]
    Path("scenes/dataset.yaml").write_text("background: sky")
    api.ingest("scenes")
    chosen = api.threshold(run, miss_at_most="20%", data="scenes")
    assert api.promote(run, "streets").champion == 2
    assert api.load_model("models:/streets/1").operating_point is None
    assert api.load_model("models:/streets@champion").operating_point.threshold == chosen.threshold
    assert api.verify().damaged == []
