"""Programs that were written against a released layout keep working."""

from importlib import import_module

import pytest

from scenelab.pipeline._compat.tables import MOVED, SHRUNK


@pytest.mark.parametrize("name", MOVED | SHRUNK)
def test_a_former_module_offers_what_its_successors_define(name):
    former = import_module(f"scenelab.{name}")
    for place in (MOVED | SHRUNK)[name].split():
        today = import_module(f"scenelab.{place}")
        own = [
            key for key, value in vars(today).items() if getattr(value, "__module__", "") == today.__name__
        ]
        assert [key for key in own if key[0] != "_" and getattr(former, key) is not getattr(today, key)] == []
    assert not hasattr(former, "never_released")


def test_a_program_with_the_released_imports_runs(workspace, dataset, trained):
    from scenelab.jobs.recipes import load_recipe
    from scenelab.pipeline import tracking
    from scenelab.pipeline.datasets import Dataset
    from scenelab.pipeline.formats import files, recognise
    from scenelab.pipeline.formats.legend import Legend
    from scenelab.pipeline.run_start import earlier_record
    from scenelab.pipeline.runs import RunFolder, RunRecord, load_model

    folder = RunFolder(workspace.run(trained.run))
    recipe = RunRecord.read(folder.record).recipe
    assert earlier_record(folder, recipe, Dataset.open(workspace, "scenes"))[1] == recipe
    assert not folder.predates_set_up()
    assert (
        tracking.connect(workspace).get_run(load_model(trained.model).card.mlflow_run_id).info.run_name
        == "first"
    )
    assert Legend(["a"], inks={7: 0}).inks == Legend(["a"], {7: 0}).values == {7: 0}
    assert load_recipe("default", ["loss.k=3"]).plain() == load_recipe("resnet18", ["loss.k=3"])
    assert (callable(recognise), files.plain_text("a")) == (True, "a")
