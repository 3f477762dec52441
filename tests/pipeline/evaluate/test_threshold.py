import csv
import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from scenelab import api
from scenelab.pipeline.storage.workspace import Workspace
from scenelab.pipeline.tracking.connection import connect
from scenelab.pipeline.tracking.downloads import forget_downloads
from scenelab.pipeline.tracking.run_folder import RunRecord


def rows_of(path):
    return list(csv.DictReader(path.read_text().splitlines()))


def threshold_of(model, factory):
    return api.load_model(model, workspace=factory.place["workspace"]).card.operating_point.threshold


def test_the_report_leads_with_misses_and_false_alarms(factory):
    result = api.evaluate("inspector", "plates", **factory.place)
    model, folder = api.load_model(factory.model), Path(result.report).parent
    is_flagged = np.array([model.inspect(photo).verdict == "flagged" for photo in factory.photos()])
    missed, false_alarms = result.detection.missed, result.detection.false_alarms
    assert (missed.count, missed.total) == ((~is_flagged[1::2]).sum(), 12)
    assert (false_alarms.count, false_alarms.total) == (is_flagged[::2].sum(), 12)
    assert [row["verdict"] == "flagged" for row in rows_of(folder / "per-image.csv")] == is_flagged.tolist()
    page = Path(result.report).read_text()
    assert f"{missed.count} of 12 images with objects" in page
    assert "Labelling every pixel as sound" in page
    assert "Worst misses" in page
    assert "Best images" not in page


def test_a_street_scene_has_no_detection(workspace, trained):
    result = api.evaluate("first", "scenes", workspace=workspace, progress=False)
    assert result.detection is None
    assert "Best images" in Path(result.report).read_text()
    with pytest.raises(api.InputError, match="no background class"):
        api.threshold("first", miss_at_most=0.5, workspace=workspace, progress=False)


def test_another_tools_false_pixels_are_counted_and_listed(factory, tmp_path):
    masks = shutil.copytree(factory.source / "labels" / "test", tmp_path / "masks")
    spot = np.zeros((40, 40), np.uint8)
    spot[3:5, 3:6] = 1
    Image.fromarray(spot).save(masks / "test-000.png")
    Image.fromarray(0 * spot).save(masks / "test-003.png")
    result = api.evaluate(masks, "plates", **factory.place)
    pit, scratch = result.detection.classes
    assert (result.detection.missed.count, result.detection.false_alarms.count) == (1, 1)
    assert (pit.objects.precision.value, scratch.images.recall.value) == (6 / 7, 5 / 6)
    assert "'sound' counts as the background" in str(result)
    listed = rows_of(Path(result.report).with_name("per-image-classes.csv"))[1]
    assert [listed[key] for key in ("image", "class", "IoU", "predicted pixels")] == [
        "test-000",
        "pit",
        "0.0",
        "6",
    ]


def test_dataset_yaml_states_the_background_and_evaluate_falls_back_to_val(own_factory):
    factory = own_factory
    for folder in factory.source.glob("*/test"):
        shutil.rmtree(folder)
    (factory.source / "dataset.yaml").write_text("background: none")
    api.ingest(factory.source, **factory.place)
    result = api.evaluate(factory.source / "labels" / "val", "plates", **factory.place)
    assert (result.split, result.detection) == ("val", None)
    (factory.source / "dataset.yaml").write_text("background: suond")
    with pytest.raises(api.InputError, match="did you mean 'sound'"):
        api.ingest(factory.source, **factory.place)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"miss_at_most": "2%"}, "takes 49 unseen images with an object, and it has 20"),
        ({"miss_at_most": "2"}, "such as 2% or 0.02"),
        ({"miss_at_most": "0%"}, "above 0"),
        ({"miss_at_most": 0.2, "false_alarms_at_most": 0.2}, "leave one out"),
        ({}, "needs a goal"),
        ({"miss_at_most": 0.2, "split": "train"}, "has seen its images"),
        ({"miss_at_most": 0.2, "split": "test"}, "kept for the final score"),
    ],
)
def test_a_goal_that_cannot_be_promised_is_refused(factory, given, message):
    with pytest.raises(api.InputError, match=message):
        api.threshold("inspector", **given, **factory.place)


def test_a_folder_gains_only_its_operating_point(factory, tmp_path):
    folder = shutil.copytree(factory.model, tmp_path / "model")
    before = json.loads((folder / "model.json").read_text())
    result = api.threshold(folder, false_alarms_at_most="10 %", **factory.place)
    after = json.loads((folder / "model.json").read_text())
    assert {key for key in after if after[key] != before[key]} == {"checksum", "operating_point"}
    model = api.load_model(folder)
    alarms = sum(model.inspect(photo).verdict == "flagged" for photo in factory.photos("val")[::2])
    assert alarms == next(s.false_alarms for s in result.settings if s.goal == result.goal) == 1


def test_a_champion_keeps_its_threshold_until_the_next_promotion(own_factory):
    factory = own_factory
    first = threshold_of("inspector", factory)
    assert threshold_of(RunRecord.read(factory.model.parent / "run.json").logged_model, factory) == first
    api.promote("inspector", "line", **factory.place)
    database, backup = factory.place["workspace"] / "mlflow.db", sqlite3.connect(":memory:")
    with closing(sqlite3.connect(database)) as current:
        current.backup(backup)
    second = api.threshold("inspector", miss_at_most="5%", **factory.place).threshold
    assert threshold_of("models:/line@champion", factory) == first > second
    assert api.promote("inspector", "line", **factory.place).champion == 2
    assert api.promote("inspector", "line", **factory.place).champion == 2
    assert threshold_of("models:/line@champion", factory) == second
    with closing(sqlite3.connect(database)) as outdated:
        backup.backup(outdated)
    assert api.restore("line", **factory.place).champion == 2
    assert threshold_of("models:/line@champion", factory) == second
    with pytest.raises(api.InputError, match="cannot be changed"):
        api.threshold("models:/line@champion", miss_at_most="5%", **factory.place)


def test_each_version_is_repaired_and_restored_with_its_own_threshold(own_factory):
    factory, workspace = own_factory, own_factory.place["workspace"]
    chosen = [threshold_of("inspector", factory)]
    for rate in ("10%", "5%"):
        api.promote("inspector", "line", **factory.place)
        chosen.append(api.threshold("inspector", miss_at_most=rate, **factory.place).threshold)
    assert len(set(chosen)) == 3

    def stored(*versions):
        forget_downloads()
        models = [*(f"models:/line/{version}" for version in versions), "inspector"]
        return [threshold_of(model, factory) for model in models]

    def damage():
        for card in workspace.glob("mlflow-artifacts/models/*/artifacts/artifacts/model/model.json"):
            card.write_text("")

    damage()
    assert [found.repaired for found in api.verify(repair=True, **factory.place).damaged] == [True, True]
    assert stored(1, 2) == chosen
    damage()
    assert api.restore("line", **factory.place).champion == 3
    assert stored(3) == chosen[1:]
    connect(Workspace.at(workspace)).delete_registered_model("line")
    assert api.restore("line", **factory.place).champion == 3
    assert stored(1, 3) == chosen
