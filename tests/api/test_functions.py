import json
import re
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from scenes import CLASSES, TINY, write_scenes
from untrained import make_model, make_photo

from scenelab import api
from scenelab.jobs.cli.commands import COMMANDS


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return write_scenes(tmp_path_factory.mktemp("api") / "photos", {"train": 6, "val": 4, "test": 2}).parent


@pytest.fixture(scope="module")
def results(folder):
    source, own = str(folder / "photos"), {"workspace": folder / "workspace", "progress": False}
    (folder / "study.yaml").write_text("recipe: demo\ngrid: {model.context: [none, enn]}")
    return {
        "check": api.check(source, **own),
        "ingest": api.ingest(source, **own),
        "stats": api.stats("photos", splits="val", **own),
        "train": api.train("photos", "a", recipe="demo", settings={"train": {"epochs": 2}}, **own),
        "evaluate": api.evaluate("a", "photos", flip=True, **own),
        "predict": api.predict("a", folder / "photos/images/test", folder / "labels", **own),
        "run": api.run(
            source, "b", recipe=api.load_recipe("demo", TINY), settings="model.crf=gaussian", **own
        ),
        "compare": api.compare(["a", "b"], **own),
        "plan": api.plan_study(
            folder / "study.yaml", "photos", settings={"context=enn:train.epochs": 1}, **own
        ),
        "promote": api.promote("a", "streets", **own),
        "retrain": api.retrain(source, "streets", recipe="demo", settings=TINY, margin=0.99, **own),
        "rollback": api.rollback("streets", to=1, **own),
        "list": api.inventory(**own),
    }


def test_each_function_does_what_its_command_does(results):
    assert results["check"].splits == results["ingest"].splits == {"train": 6, "val": 4, "test": 2}
    assert [entry.name for entry in results["stats"].classes] == CLASSES
    assert (len(results["train"].losses), len(results["run"].train.losses)) == (2, 3)
    assert results["evaluate"].images == results["predict"].images == 2
    assert results["compare"].variants[1].mean_iou == pytest.approx(results["run"].evaluate.mean_iou)
    assert [run.epochs for run in results["plan"].runs] == [8, 1]
    outcomes = [results[name].outcome for name in ("promote", "retrain", "rollback")]
    assert outcomes == ["promoted", "rejected", "rolled back"]
    assert [(entry.run, entry.champion) for entry in results["list"].models] == [("a", True)]
    assert isinstance(results["run"].evaluate, api.EvaluateResult)


def test_every_command_that_works_on_a_workspace_is_a_function():
    functions = [getattr(api, name) for name in api.__all__]
    others = {name.split()[0] for name, command in COMMANDS.items() if command.function not in functions}
    assert others == {"deployment", "job", "recipe", "submit", "ui"}
    assert {"inventory", "load_recipe"} <= set(api.__all__)


def test_results_display_their_summary_and_names_stay_text(results):
    for name, result in results.items():
        words = re.findall(r"\w+", str(result))
        assert words[0] in result._repr_html_(), name
        assert "<b>" not in result._repr_html_(), name
    assert (
        '<td style="text-align: left">tree, (old) &amp; &lt;b&gt;</td>' in results["evaluate"]._repr_html_()
    )
    assert CLASSES[1] in str(results["evaluate"])
    assert "each also mirrored" in str(results["evaluate"])


def test_progress_goes_to_stderr_to_a_function_or_nowhere(folder, results, capsys):
    def evaluate(progress):
        api.evaluate("a", "photos", workspace=folder / "workspace", progress=progress)
        return capsys.readouterr().err

    seen = []
    assert evaluate(False) == evaluate(lambda *report: seen.append(report)) == ""
    assert seen[-1] == ("Evaluating", 2, 2, "2/2 images")
    assert "Evaluating  2/2 images" in evaluate(True)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: api.check("gone"), "gone: no such folder"),
        (lambda: api.check(".", engine="spark"), "engine: it cannot be 'spark'"),
        (lambda: api.check(".", containing="some"), "containing: it cannot be 'some'"),
        (lambda: api.run(workers=2, engine="local"), "several workers need Ray"),
        (lambda: api.run(workers=0), "workers: it cannot be 0"),
        (lambda: api.run(workers=(3, 2)), "a range such as"),
        (lambda: api.run(settings={"train.epoch": 1}), "did you mean train.epochs"),
        (lambda: api.run(settings={"train.epochs": "many"}), "valid integer.*or auto"),
        (lambda: api.retrain("demo", "m", margin=2), "margin: it cannot be 2"),
        (lambda: api.predict("a", [], "out"), "the list is empty"),
        (lambda: api.load_model("gone"), "train a model first"),
    ],
)
def test_wrong_input_raises_an_input_error_and_leaves_nothing(call, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(api.InputError, match=message):
        call()
    assert not list(tmp_path.iterdir())


def test_the_callers_mlflow_experiment_torch_mode_and_other_threads_change_no_training(
    folder, results, monkeypatch
):
    def train(name):
        with torch.inference_mode():
            return api.train(
                "photos",
                name,
                recipe="demo",
                settings={"train.epochs": 2},
                workspace=folder / "workspace",
                progress=False,
            )

    monkeypatch.setattr(
        "mlflow.tracking.fluent._active_experiment_id", "77"
    )  # as `mlflow.set_experiment` does
    monkeypatch.setenv("MLFLOW_EXPERIMENT_ID", "77")
    with ThreadPoolExecutor(2) as pool:
        for result in pool.map(train, ["left", "right"]):
            assert result.losses == results["train"].losses
            assert json.loads(Path(result.model).with_name("run.json").read_text())["logged_model"]


def test_a_loaded_model_labels_images_arrays_paths_and_lists_of_them(tmp_path):
    make_model().save(tmp_path)
    (photo := make_photo(30, 41)).save(path := tmp_path / "photo.png")
    model, grey = api.load_model(tmp_path), photo.convert("L")
    expected = model.predict(photo)
    assert len(np.unique(expected)) > 1
    np.testing.assert_array_equal(model.predict([np.asarray(photo), path, str(path)]), [expected] * 3)
    np.testing.assert_array_equal(model.predict(np.asarray(grey)), model.predict(grey))
    np.testing.assert_array_equal(model.predict(Image.open(path)), expected)
    for wrong in (np.asarray(photo) / 255, np.asarray(photo).transpose(2, 0, 1), np.asarray(photo)[None]):
        with pytest.raises(api.InputError, match="with the shape"):
            model.predict(wrong)
    with pytest.raises(api.InputError, match=r"model\.json"):
        model.predict(tmp_path / "model.json")


def test_a_named_run_without_recipe_options_keeps_its_stored_recipe(folder, results):
    place = {"workspace": folder / "workspace", "progress": False}
    assert api.train("photos", "a", **place).losses == results["train"].losses
    assert api.run(folder / "photos", "b", **place).train.losses == results["run"].train.losses
    student = api.distill("a", "photos", "student", recipe="demo", settings={"train.epochs": 1}, **place)
    assert api.distill("a", "photos", "student", **place).train.losses == student.train.losses
    with pytest.raises(api.InputError, match=r"train\.epochs"):
        api.train("photos", "a", recipe="demo", **place)
