"""`--name RUN` without recipe options goes on with the recipe that the run stored."""

from pathlib import Path

import pytest
from scenes import write_scenes

from scenelab import api
from scenelab.jobs.runs.resume import recipe_to_resume
from scenelab.pipeline.data.datasets import SELF_LABELLED
from scenelab.pipeline.storage.workspace import Workspace
from scenelab.pipeline.tracking.run_folder import RunFolder, RunRecord


def interrupt(stage, done, total, detail):
    if stage == "Training" and done == total:
        raise KeyboardInterrupt


def test_an_interrupted_run_is_named_by_other_commands_and_resumes_by_its_name(tmp_path, caplog):
    source = write_scenes(tmp_path / "scenes", {"train": 4, "val": 2})
    place = {"workspace": tmp_path / "workspace"}
    settings = {"model.hidden": 4, "train.epochs": 3, "execution.checkpoint_minutes": 0}
    with pytest.raises(KeyboardInterrupt):
        api.run(source, recipe="demo", settings=settings, progress=interrupt, **place)
    (name,) = (run.name for run in api.inventory(**place).runs)

    other = api.run(source, recipe="demo", settings={"train.epochs": 1}, **place)
    assert other.train.run != name
    assert f"To resume that one, give --name {name} without --recipe and --set" in caplog.text
    for options in ({"recipe": "demo"}, {"settings": {"train.seed": 0}}):
        with pytest.raises(
            api.InputError, match=f"(?s)other settings.*--name {name} without --recipe and --set"
        ):
            api.run(source, name, **options, **place)

    resumed = api.run(source, name, settings={"execution.max_failures": 1}, **place).train
    assert (len(resumed.losses), resumed.resumed_from_epoch) == (3, 2)
    execution = RunRecord.read(Path(resumed.model).parent / "run.json").recipe.execution
    assert (execution.max_failures, execution.checkpoint_minutes) == (1, 0)


@pytest.fixture
def store(workspace, trained, tmp_path):
    """Stores the record of a run with these settings, and returns its workspace."""
    record = RunRecord.read(RunFolder(workspace.run(trained.run)).record)

    def store(name, settings):
        place = Workspace.at(tmp_path)
        changed = record.model_copy(update={"recipe": api.load_recipe("fast", settings)})
        changed.write(RunFolder(place.run(name)).record)
        return place

    return store


def test_the_stored_recipe_keeps_its_auto_keys_but_not_its_machines(store):
    workspace = store("old", {"execution.engine": "local", "execution.device": "gpu"})
    assert recipe_to_resume(workspace, "old", ["execution.device"]).flat() == api.load_recipe("fast").flat()
    assert recipe_to_resume(workspace, "old", ["execution.device", "train.seed"]) is None
    assert recipe_to_resume(workspace, "new") is recipe_to_resume(workspace, None) is None


@pytest.mark.parametrize(("run", "splits"), [("old-first", ["train"]), ("old", ["train", SELF_LABELLED])])
def test_self_training_resumes_from_either_of_its_runs(store, run, splits):
    workspace = store(run, {"data.train_splits": splits})
    assert recipe_to_resume(workspace, "old", unlabelled=True).flat() == api.load_recipe("fast").flat()
