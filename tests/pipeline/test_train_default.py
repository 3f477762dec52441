"""Runs whose recipes leave keys to the set-up, on Ray."""

import shutil
from pathlib import Path

import pytest
from scenes import CLASSES
from untrained import make_model

from scenelab.jobs.ablate import list_runs
from scenelab.jobs.recipes import load_recipe
from scenelab.jobs.run import run_name
from scenelab.jobs.studies.plan import load_study
from scenelab.models import InputError, Model
from scenelab.pipeline.recipe import OPEN_KEYS
from scenelab.pipeline.train import train
from scenelab.pipeline.training.run_folder import RunFolder, RunRecord
from scenelab.pipeline.training.run_start import earlier_record
from scenelab.pipeline.workspace import Workspace


def test_default_sets_itself_up_and_two_workers_stop_together_on_time(workspace, dataset, caplog):
    recipe = load_recipe("default", ["train.max_minutes=0.1"])
    result = train(workspace, dataset, recipe, "self-made", workers=2)
    record = RunRecord.read(RunFolder(workspace.run("self-made")).record)
    assert tuple(record.choices) == OPEN_KEYS
    assert all(f"Chose {key}=" in caplog.text for key in OPEN_KEYS)
    assert record.history[-1].out_of_time
    assert record.history[-1].validation
    card = Model.load(result.model).card
    assert card.recipe["data"]["scale"] == record.choices["data.scale"].value > 1
    assert len(result.losses) < card.recipe["train"]["epochs"]

    shutil.rmtree(result.model)
    again = train(workspace, dataset, recipe, "self-made")
    assert (again.losses, again.resumed_from_epoch) == (result.losses, len(result.losses))
    assert Model.load(again.model).card == card


def test_runs_from_when_default_was_resnet18_are_found_and_go_on(workspace, dataset, trained, tmp_path):
    own, recipe = Workspace.at(tmp_path), load_recipe("default")
    record = RunRecord.read(RunFolder(workspace.run(trained.run)).record)

    def store(name, recipe, choices):
        changes = {"recipe": recipe, "choices": choices, "history": []}
        record.model_copy(update=changes).write(own.run(name) / "run.json")
        (own.run(name) / "checkpoints/epoch-0001").mkdir(parents=True, exist_ok=True)

    former = run_name(own, dataset, load_recipe("resnet18"))
    store(former, load_recipe("resnet18"), {})
    assert run_name(own, dataset, recipe) != former
    with pytest.raises(InputError, match="other settings"):
        train(own, dataset, recipe, former)
    store(former, load_recipe("resnet18"), None)
    assert run_name(own, dataset, recipe) == former
    assert earlier_record(RunFolder(own.run(former)), recipe, dataset)[1] == load_recipe("resnet18")

    (path := tmp_path / "mine.yaml").write_text("recipe: resnet18\ngrid: {loss.k: [2, 3]}")
    begun = [run.name for run in list_runs(own, load_study(path), dataset)]
    path.write_text("grid: {loss.k: [2, 3]}")
    assert [run.epochs for run in list_runs(own, load_study(path), dataset)] == ["auto"] * 2
    store(begun[0], load_recipe("resnet18"), None)
    assert [run.name for run in list_runs(own, load_study(path), dataset)] == begun


def test_default_builds_on_a_resnet18_model_and_repeats_that_run(workspace, dataset, tmp_path):
    """As commands did when `default` was the recipe `resnet18`."""
    start = make_model(backbone="resnet18.a1_in1k")
    card = start.card.model_copy(update={"classes": CLASSES, "recipe": load_recipe("resnet18").model_dump()})
    Model(start.network, card).save(tmp_path / "old")
    settings = [f"train.init_from={tmp_path / 'old'}", "train.epochs=1", "model.context=enn"]
    first = train(workspace, dataset, load_recipe("default", settings), "on-old")
    assert RunRecord.read(Path(first.model).parent / "run.json").recipe == load_recipe("resnet18", settings)
    again = train(workspace, dataset, load_recipe("default", settings), "on-old")
    assert (again.mlflow_run_id, again.resumed_from_epoch) == (first.mlflow_run_id, 1)
    with pytest.raises(InputError, match="other settings"):
        train(workspace, dataset, load_recipe("default", [*settings, "loss.k=3"]), "on-old")
