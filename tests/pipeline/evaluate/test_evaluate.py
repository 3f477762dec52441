import csv
from pathlib import Path

import numpy as np
import pytest
from scenes import CLASSES, write_scenes

from scenelab.models import Views
from scenelab.models.errors import InputError
from scenelab.pipeline.compute.resources import Resources
from scenelab.pipeline.context import Context
from scenelab.pipeline.data.datasets import Dataset
from scenelab.pipeline.evaluate.stage import EvaluateOptions, evaluate
from scenelab.pipeline.ingest.stage import ingest
from scenelab.pipeline.ingest.stats import class_statistics
from scenelab.pipeline.tracking.connection import connect, tracking_uri
from scenelab.pipeline.tracking.model_lookup import find_model


@pytest.fixture(scope="module")
def result(workspace, dataset, trained):
    return evaluate(Context(workspace, Resources(workers=1)), "first", dataset, EvaluateOptions())


def test_every_pixel_counts_once(workspace, dataset, result):
    statistics = class_statistics(Context(workspace), dataset, ["test"])
    assert result.images == 11
    assert np.sum(result.confusion, 1).tolist() == [entry.pixels for entry in statistics.classes]


def test_ray_counts_the_same(workspace, dataset, trained, result, ray_address):
    on_ray = evaluate(Context(workspace, Resources(workers=2)), trained.model, dataset, EvaluateOptions())
    assert on_ray.confusion == result.confusion


def test_the_tables_and_the_report_are_written(result):
    folder = Path(result.report).parent
    rows = {row["class"]: row for row in csv.DictReader((folder / "per-class.csv").read_text().splitlines())}
    assert float(rows["sky"]["IoU"]) == result.classes[0].iou
    assert all("sky" in (folder / f"per-class.{suffix}").read_text() for suffix in ("md", "tex"))
    assert len((folder / "per-image.csv").read_text().splitlines()) == 1 + 11
    page = Path(result.report).read_text(encoding="utf-8")
    assert "tree, (old) &amp; &lt;b&gt;" in page
    assert CLASSES[1] not in page
    assert page.count("<img") == page.count('src="data:') == 4 + 8 * 4
    assert "time budget" not in page


def test_the_evaluation_joins_the_trainings_mlflow_run(workspace, trained, result):
    client = connect(workspace)
    assert client.get_run(trained.mlflow_run_id).data.metrics["test/mean_iou"] == result.mean_iou
    files = client.list_artifacts(trained.mlflow_run_id, "evaluation/test")
    assert {"report.html", "per-class.tex"} <= {Path(file.path).name for file in files}


def test_averaged_views_are_reported_apart(workspace, dataset, trained, result):
    single = Path(result.report).read_bytes()
    averaged = evaluate(Context(workspace), "first", dataset, EvaluateOptions(views=Views(True, [1, 1.5])))
    assert averaged.confusion != result.confusion
    assert "1, 1.5 times the usual size, each also mirrored" in Path(averaged.report).read_text("utf-8")
    assert Path(result.report).read_bytes() == single
    metrics = connect(workspace).get_run(trained.mlflow_run_id).data.metrics
    assert metrics["test/mean_iou"] == result.mean_iou
    assert metrics["test-flip-x1-x1_5/mean_iou"] == averaged.mean_iou


def test_a_registered_model_is_found_by_its_alias(workspace, trained, monkeypatch):
    client = connect(workspace)
    output = client.get_run(trained.mlflow_run_id).outputs.model_outputs[0]
    client.create_registered_model("aliased")
    with monkeypatch.context() as patch:  # MLflow's registry looks the model up in the default store
        patch.setenv("MLFLOW_TRACKING_URI", tracking_uri(workspace))
        version = client.create_model_version("aliased", f"models:/{output.model_id}")
    client.set_registered_model_alias("aliased", "champion", version.version)
    found = find_model(workspace, "models:/aliased@champion")
    assert (found / "model.safetensors").read_bytes() == Path(trained.model, "model.safetensors").read_bytes()
    with pytest.raises(InputError, match="no such model"):
        find_model(workspace, "models:/aliased@other")


def test_a_second_data_sets_classes_are_matched_by_name(workspace, result, tmp_path):
    write_scenes(tmp_path, {"train": 9, "val": 3, "test": 11})
    (tmp_path / "dataset.yaml").write_text('classes: {"=road": 2, shrub: 1, SKY: 0}')
    ingest(Context(workspace), tmp_path, "second")
    second = Dataset.open(workspace, "second")
    with pytest.raises(InputError, match=r"(?s)no class named 'shrub'. Only the model has 'tree.*merge"):
        evaluate(Context(workspace), "first", second, EvaluateOptions())
    confusion = evaluate(Context(workspace), "first", second, EvaluateOptions(ignore_unknown=True)).confusion
    assert confusion == [result.confusion[0], [0, 0, 0], result.confusion[2]]


def test_the_calibration_from_validation_lowers_the_error_on_test(result):
    assert 0 < result.calibration_error < result.softmax_error
