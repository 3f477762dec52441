"""No score includes, unmarked, a photo that a model has seen."""

import csv
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from rasterio.transform import from_origin
from rasters import make_field, write_geotiff

from scenelab import api
from scenelab.pipeline.context import Context
from scenelab.pipeline.data import folds
from scenelab.pipeline.data.datasets import Dataset
from scenelab.pipeline.evaluate.stage import EvaluateOptions, evaluate, is_evaluated
from scenelab.pipeline.storage.workspace import Workspace

TRAINING = {"recipe": "demo", "settings": {"train.epochs": 1, "model.hidden": 4}}
FIRST = {"train": "a b c d", "val": "v w", "test": "x y"}
REDRAWN = {"train": "c d x", "val": "w y", "test": "a b-small d-mate v n o"}
GROUPS = {"d": "monday", "d-mate": "monday"}


def write_source(folder, splits, groups=GROUPS, rare=()):
    """A photo follows from its name, and NAME-small is a smaller JPEG of NAME. The `rare` show a crack."""
    folder.mkdir()
    rows = ["image,mask,split,group"]
    for split, names in splits.items():
        for name in names.split():
            rng = np.random.default_rng(list(name.removesuffix("-small").encode()))
            side, ending = (40, "jpg") if name.endswith("-small") else (48, "png")
            photo = Image.fromarray(rng.integers(256, size=(16, 16, 3), dtype=np.uint8)).resize((48, 48))
            photo.resize((side, side)).save(folder / f"{name}.{ending}")
            labels = np.tri(side, k=rng.integers(-9, 9), dtype=np.uint8)
            labels[:4, :4] = 2 if not rare or name in rare else 0
            Image.fromarray(labels).save(folder / f"{name}-mask.png")
            rows.append(f"{name}.{ending},{name}-mask.png,{split},{groups.get(name, '')}")
    (folder / "list.csv").write_text("\n".join(rows))
    (folder / "dataset.yaml").write_text("table: list.csv\nclasses: [above, below, <crack>]\nvalidation: 0")
    return folder


@pytest.fixture(scope="module")
def place(tmp_path_factory):
    """The run `old` has trained on the data set `first`, and the run `new` on `redrawn`."""
    folder = tmp_path_factory.mktemp("seen")
    place = {"workspace": folder / "workspace", "progress": False}
    for data, splits, run in (("first", FIRST, "old"), ("redrawn", REDRAWN, "new")):
        groups = GROUPS if data == "first" else {"d-mate": "monday"}
        api.ingest(write_source(folder / data, splits, groups), **place)
        api.train(data, run, **TRAINING, **place)
    return place


def add(place, folder, splits, **options):
    return api.ingest(write_source(folder, splits, **options), **place).dataset


def table(page, name):
    return list(csv.DictReader(Path(page).with_name(name).read_text().splitlines()))


def scored(result):
    return sorted(row["image"] for row in table(result.report, "per-image.csv"))


def test_training_photos_their_near_duplicates_and_their_groups_are_left_out(place):
    result = api.evaluate("old", "redrawn", **place)
    assert (result.images, scored(result), np.sum(result.confusion)) == (3, ["n", "o", "v"], 3 * 48 * 48)
    assert (result.left_out, result.flattered) == (3, False)
    assert result.seen == {"trained_on": 1, "near_duplicate": 1, "same_group": 1}
    assert {row["image"] for row in table(result.report, "seen-images.csv")} == {"a", "b-small", "d-mate"}
    for text in (str(result), Path(result.report).read_text()):
        assert "Left out: 3 of the 6 images of test" in text

    whole = api.evaluate("old", "redrawn", keep_seen=True, **place)
    assert (whole.images, whole.left_out, whole.flattered) == (6, 0, True)
    assert "mean IoU, flattered" in Path(whole.report).read_text()
    assert scored(result) == ["n", "o", "v"]


def test_a_group_that_was_named_after_the_training_counts(place, tmp_path):
    data = add(place, tmp_path / "named", {"train": "k", "test": "a m n"}, groups={"a": "7", "m": "7"})
    assert scored(api.evaluate("old", data, **place)) == ["n"]


def test_numbered_groups_of_unrelated_data_sets_are_not_the_same(place, tmp_path):
    ward = add(place, tmp_path / "ward", {"train": "p q"}, groups={"p": "patient 1", "q": "A7731-x"})
    api.train(ward, "ward", **TRAINING, **place)
    groups = {"m": "patient 1", "n": "A7731-x"}
    other = api.evaluate("ward", add(place, tmp_path / "other", {"test": "m n o"}, groups=groups), **place)
    assert scored(other) == ["m", "o"]
    assert "also had groups named 'patient 1'. These count as others" in str(other)
    related = add(place, tmp_path / "related", {"train": "q", "test": "m n o"}, groups=groups)
    assert scored(api.evaluate("ward", related, **place)) == ["o"]


def test_map_tiles_that_overlap_a_training_tile_are_left_out(place, tmp_path):
    corners = {"train/a": 0, "train/b": 500, "test/half": 32, "test/next": 64, "test/rim": 438}
    for seed, (name, x) in enumerate(corners.items()):
        for suffix, values in zip(("", "_mask"), make_field(seed=seed, bands=3, dtype="uint8"), strict=True):
            write_geotiff(tmp_path / f"map/{name}{suffix}.tif", values, transform=from_origin(x, 900, 1, 1))
    (tmp_path / "map/dataset.yaml").write_text("classes: [background, crop]\nvalidation: 0")
    api.train(api.ingest(tmp_path / "map", **place).dataset, "map", **TRAINING, **place)
    result = api.evaluate("map", "map", **place)
    assert scored(result) == ["next", "rim"]
    assert result.seen == {"overlapping": 1}

    path = place["workspace"] / "runs/map/model/provenance.json"  # as a release wrote it
    stored = json.loads(path.read_text())
    del stored["checksum"], stored["seen"]["footprints"]
    path.write_text(json.dumps(stored | {"format_version": 1}))
    assert api.evaluate("map", "map", **place).seen == {"overlapping": 1}


def test_a_roboflow_copy_of_a_training_photo_is_left_out(place, tmp_path):
    first, second = (f"street_jpg.rf.{digit * 32}" for digit in "01")
    data = add(place, tmp_path / "roboflow", {"train": f"{first} k", "test": f"{second} n"})
    api.train(data, "roboflow", **TRAINING, **place)
    assert scored(api.evaluate("roboflow", data, **place)) == ["n"]


@pytest.mark.slow
def test_an_export_is_scored_on_photos_that_the_model_has_not_seen(place, tmp_path):
    data = add(place, tmp_path / "exported", {"train": "k", "val": "a b n o"})
    result = api.export("old", tmp_path / "model.onnx", data=data, **place)
    fair = api.evaluate("old", data, split="val", **place)
    assert (result.validation.images, result.validation.predict_mean_iou) == (2, fair.mean_iou)
    assert "Left out: 2 of the 4 images of val" in str(result)


def test_a_cross_validation_resumes_on_the_folds_that_it_began_with(place, tmp_path, monkeypatch):
    data = add(place, tmp_path / "begun", {"train": "k l m n o p"})
    with monkeypatch.context() as patch:  # as a release with another draw would have begun it
        patch.setattr(folds, "folds_of", lambda photos, count: np.array([2, 1, 1, 0, 0, 0]))
        workspace = Workspace.at(place["workspace"])
        begun = folds.fold_versions(Context(workspace), Dataset.open(workspace, data), 3)
    settings = TRAINING["settings"] | {"data.val_split": None}
    api.train(begun[0].reference, "begun-fold1", recipe="demo", settings=settings, **place)
    result = api.cross_validate(data, 3, "begun", **TRAINING, **place)
    assert [fold.dataset for fold in result.folds] == [version.reference for version in begun]


def test_model_labelled_images_are_left_out(place, tmp_path):
    workspace = Workspace.at(place["workspace"])
    dataset = Dataset.open(workspace, add(place, tmp_path / "drafted", {"train": "k l"}))
    dataset.manifest.model_labelled["train"] = ["k"]
    assert scored(evaluate(Context(workspace), "old", dataset, EvaluateOptions("train"))) == ["l"]


def test_a_comparison_uses_the_photos_that_no_model_has_seen(place):
    alone = api.evaluate("new", "redrawn", **place)
    # A released version stored every image of the split, and did not say which.
    path = Path(alone.report).with_name("per-image-confusion.json")
    stored = json.loads(path.read_text())
    released = {key: stored[key] for key in ("weights", "classes", "seconds_per_image", "images", "tracked")}
    path.write_text(json.dumps(released | {"format_version": 1}))
    rows = table(alone.report, "per-image.csv")
    fair = np.mean([float(row["accuracy"]) for row in rows if row["image"] in ("n", "o", "v")])

    result = api.compare(["new", "old"], **place)
    assert result.variants[0].global_accuracy == pytest.approx(fair)
    assert result.variants[1].mean_iou == pytest.approx(api.evaluate("old", "redrawn", **place).mean_iou)
    assert (alone.images, result.images, result.left_out) == (6, 3, 3)
    for text in (str(result), Path(result.page).read_text()):
        assert "Left out: 3 of the 6 images of test" in text

    whole = api.compare(["new", "old"], keep_seen=True, **place)
    assert (whole.variants[0].mean_iou, whole.flattered) == (pytest.approx(alone.mean_iou), True)
    assert "flattered" in Path(whole.page).with_name("summary.md").read_text()
    assert api.compare(["old", "new"], "redrawn", **place).variants[0].mean_iou == result.variants[1].mean_iou


def test_a_study_scores_a_run_again_whose_stored_evaluation_is_flattered(place):
    workspace = Workspace.at(place["workspace"])
    dataset = Dataset.open(workspace, "redrawn")
    fair = Path(api.evaluate("old", "redrawn", **place).report).parent
    assert is_evaluated(Context(workspace), "old", dataset, "test")
    shutil.rmtree(fair)
    Path(api.evaluate("old", "redrawn", keep_seen=True, **place).report).parent.rename(fair)
    assert not is_evaluated(Context(workspace), "old", dataset, "test")


def test_a_split_that_is_wholly_seen_is_scored_only_on_purpose(place, tmp_path):
    data = add(place, tmp_path / "known", {"train": "k", "test": "a b"})
    with pytest.raises(api.InputError, match=r"(?s)2 trained on.*--keep-seen"):
        api.evaluate("old", data, **place)
    with pytest.raises(api.InputError, match="--keep-seen"):
        api.compare(["new", "old"], data, **place)
    result = api.evaluate("old", "first", split="train", **place)
    assert (result.images, result.flattered) == (4, True)
    assert "Flattered: the figures include 4 of the 4 images" in Path(result.report).read_text()


def test_a_teacher_and_its_student_are_scored_on_what_neither_has_seen(place):
    result = api.distill("old", "redrawn", **TRAINING, **place)
    assert scored(result.evaluate) == ["n", "o", "v"]
    assert result.teacher.mean_iou == api.evaluate("old", "redrawn", **place).mean_iou


def test_folds_leave_out_what_the_starting_model_saw_and_gain_nothing_by_lacking_a_class(place, tmp_path):
    data = add(place, tmp_path / "folded", {"train": "a k l m n o"}, rare=["k"])
    settings = TRAINING["settings"] | {"train.init_from": "old"}
    result = api.cross_validate(data, 2, recipe="demo", settings=settings, **place)
    assert sum(fold.images for fold in result.folds) == 5
    assert result.mean_iou[0] == pytest.approx(np.mean([mean for mean, _ in result.iou.values()]))
    assert "Left out: 1 " in str(result)
    assert "± 0.0" not in str(result)  # which one fold would give
    assert "Some folds lack '<crack>'" in str(result)


def test_a_copied_model_knows_its_photos_or_says_that_it_does_not(place, workspace, tmp_path):
    sources, elsewhere = place["workspace"].parent, {"workspace": workspace, "progress": False}
    model = shutil.copytree(place["workspace"] / "runs/old/model", tmp_path / "model")
    api.ingest(sources / "redrawn", **elsewhere)
    assert scored(api.evaluate(model, "redrawn", **elsewhere)) == ["n", "o", "v"]

    (model / "provenance.json").unlink()
    result = api.evaluate(model, "redrawn", **elsewhere)
    assert (result.images, len(result.unchecked), result.calibration_error) == (6, 1, None)
    assert "Possibly flattered: the training photos in first@" in Path(result.report).read_text()

    api.ingest(sources / "first", "renamed", **elsewhere)
    assert scored(api.evaluate(model, "redrawn", **elsewhere)) == ["n", "o", "v"]


def test_calibration_error_is_not_measured_where_the_calibration_was_fitted(place, tmp_path):
    fitted = api.evaluate("old", "first", split="val", **place)
    assert (fitted.calibration_error, fitted.images) == (None, 2)
    assert "The calibration error is not measured" in Path(fitted.report).read_text()
    new = api.evaluate("old", add(place, tmp_path / "fresh", {"train": "k", "test": "n o"}), **place)
    mixed = api.evaluate("old", "redrawn", **place)  # whose test split has a photo of the former `val`
    assert mixed.calibration_error == pytest.approx(new.calibration_error)


def test_a_mean_that_lacks_a_class_says_so(place, tmp_path):
    data = add(place, tmp_path / "sound", {"train": "k", "test": "n o"}, rare=["k"])
    result, compared = api.evaluate("old", data, **place), api.compare(["old", "new"], data, **place)
    pages = [Path(page).read_text() for page in (result.report, compared.page)]
    assert all("cover only 2 of the 3 classes" in text for text in (str(result), str(compared), *pages))
    assert result.absent_classes == ["<crack>"]
    assert "mean IoU of 2 of 3 classes" in pages[0]
    assert not any("<crack>" in page for page in pages)


def test_a_trainings_own_validation_leaves_them_out_too(place, tmp_path):
    data = add(place, tmp_path / "leaky", {"train": "e f g", "val": "e-small h i"})
    trained = api.train(data, "leaky", **TRAINING, **place)
    fair, whole = (
        api.evaluate("leaky", data, split="val", keep_seen=keep, **place) for keep in (False, True)
    )
    (point,) = api.load_model(trained.model).card.curve
    assert point.validation_mean_iou == pytest.approx(fair.mean_iou, abs=1e-9)
    assert (fair.images, fair.mean_iou != whole.mean_iou) == (2, True)
