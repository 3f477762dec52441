"""Four bands of 16 bits, from the source to a map."""

import csv
from pathlib import Path

import mlflow
import numpy as np
import pytest
import rasterio
from PIL import Image
from rasters import (
    CRS,
    NORTH,
    WEST,
    grid,
    make_field,
    write_fields,
    write_geotiff,
    write_jp2,
    write_mask_beside,
    write_with_world_file,
)
from scipy import ndimage
from untrained import SMALL_DEFAULT

from scenelab import api
from scenelab.models.images.labels import VOID
from scenelab.pipeline.context import Context
from scenelab.pipeline.data.datasets import SELF_LABELLED, Dataset
from scenelab.pipeline.labels.self_label import self_label
from scenelab.pipeline.labels.unlabelled_shards import store_unlabelled
from scenelab.pipeline.storage.workspace import Workspace
from scenelab.pipeline.tracking.connection import as_default_store

SETTINGS = {"train.epochs": 20, "train.validate_every": 20, "model.context": "none", "data.jitter": 0.1}


@pytest.fixture(scope="module")
def place(tmp_path_factory):
    return {"workspace": tmp_path_factory.mktemp("rasters"), "progress": False}


@pytest.fixture(scope="module")
def result(tmp_path_factory, place):
    source = write_fields(tmp_path_factory.mktemp("source") / "fields", {"train": 8, "val": 2, "test": 2})
    return api.run(source, "bands", recipe="demo", settings=SETTINGS, **place)


def rows_of(path):
    return list(csv.DictReader(path.read_text("utf-8-sig").splitlines()))


def test_the_network_learns_what_only_the_fourth_band_shows(result, place):
    assert result.evaluate.mean_iou > 0.75
    crop = result.evaluate.classes[1]
    assert crop.boundary_iou < crop.iou < crop.dice == pytest.approx(2 * crop.iou / (1 + crop.iou))
    (folder,) = (place["workspace"] / "evaluations/bands").iterdir()
    assert [row["class"] for row in rows_of(folder / "per-image-classes.csv")] == ["background", "crop"] * 2
    values, labels = make_field(seed=10)
    predicted = api.load_model(result.train.model).predict(values)
    errors = np.asarray(Image.open(folder / "errors/01-0.png"))
    assert np.array_equal(np.ptp(errors, axis=2) > 0, predicted != labels)


def test_mlflow_serves_the_stored_values(result, place):
    values = make_field(seed=20)[0]
    with as_default_store(Workspace.at(place["workspace"])):
        served = mlflow.pyfunc.load_model(f"runs:/{result.train.mlflow_run_id}/model")
    expected = api.load_model(result.train.model).predict(values)
    assert np.array_equal(served.predict(values[None].astype(np.float32))[0], expected)


def test_stored_features_and_turned_views_train_on_all_bands(result, place):
    settings = SMALL_DEFAULT | {
        "data.turns": True,
        "data.views": 3,
        "train.epochs": 1,
    }
    model = api.load_model(api.train("fields", "stored", settings=settings, **place).model)
    assert all(layer.weight.any() for layer in model.network.band_path.outputs.values())
    assert len({path.name for path in place["workspace"].glob("datasets/fields/features/*/*")}) == 3
    stored = set(place["workspace"].glob("datasets/fields/features/*/*/*"))
    api.gc(**place)
    assert all(path.exists() for path in stored)


@pytest.mark.parametrize("by_windows", [False, True])
def test_a_geotiff_gives_a_geotiff_in_the_same_place(result, place, tmp_path, monkeypatch, by_windows):
    if by_windows:
        monkeypatch.setattr("scenelab.models.photos.MOST_WHOLE_PIXELS", 128**2)
    values, labels = make_field(200, 300, seed=30)
    values[:9] = 0
    photo, out = write_geotiff(tmp_path / "in/ortho.tif", values, nodata=0), tmp_path / "out"
    options = {"objects": True, "least_area": 20, "clear": "background", "confidence": True} | place
    first = api.predict("bands", photo.parent, out, **options)
    assert (first.geotiffs, first.warnings) == ({str(photo): str(out / "ortho.tif")}, [])
    assert (out / "ortho.png").exists() != by_windows
    with rasterio.open(photo) as source, rasterio.open(out / "ortho.tif") as file:
        assert (file.crs, file.transform, file.shape) == (source.crs, source.transform, source.shape)
        assert (file.profile["tiled"], file.profile["compress"], file.nodata) == (True, "deflate", 255)
        assert file.colormap(1)[1][:3] == tuple(api.load_model(result.train.model).card.palette[1])
        found = file.read(1)
    assert (found[:9] == 255).all()
    assert (found[9:] == labels[9:]).mean() > 0.85

    (overlay,) = (out / "overlays").iterdir()
    shown = np.asarray(api.load_model(result.train.model).card.levels.bands.scaled(values)[..., :3]).round()
    assert np.array_equal((np.asarray(Image.open(overlay)) != shown).any(2)[9:], found[9:] == 1)

    areas = np.bincount(ndimage.label(found == 1)[0].ravel())[1:]
    rows = rows_of(out / "predicted-objects.csv")
    assert sorted(float(row["area"]) for row in rows) == sorted(0.25 * areas[areas >= 20])
    assert (first.objects, rows[0]["unit"]) == ({"crop": len(rows)}, "m²")
    place_on_map = WEST + float(rows[0]["x"]) / 2, NORTH - float(rows[0]["y"]) / 2
    assert (float(rows[0]["map x"]), float(rows[0]["map y"])) == pytest.approx(place_on_map, abs=0.01)
    assert api.predict("bands", photo.parent, out, **options).already_done == 1
    assert rows_of(out / "predicted-objects.csv") == rows


def test_every_photo_with_a_place_gives_a_geotiff_there(result, place, tmp_path):
    values = make_field()[0]
    write_jp2(tmp_path / "in/a.jp2", values)
    write_with_world_file(tmp_path / "in/b.tif", values, ending=".tfw", crs=CRS)
    write_with_world_file(tmp_path / "in/c.tif", values, ending=".tfw")
    write_mask_beside(write_geotiff(tmp_path / "in/d.tif", values), values[..., 0] > 2000)
    assert len(api.predict("bands", tmp_path / "in", tmp_path / "out", **place).geotiffs) == 4
    for name in "abcd":
        with rasterio.open(tmp_path / f"out/{name}.tif") as file:
            assert (file.crs, file.transform) == (None if name == "c" else CRS, grid())
            assert np.array_equal(file.read(1) == 255, (values[..., 0] <= 2000) & (name == "d"))


def test_neither_the_photo_nor_a_corrected_map_is_replaced(result, place, tmp_path):
    photo = write_geotiff(tmp_path / "ortho.tif", make_field(seed=31)[0])
    before = photo.read_bytes()
    (first,) = api.predict("bands", tmp_path, tmp_path, **place).geotiffs.values()
    assert photo.read_bytes() == before
    with rasterio.open(first, "r+") as file:
        file.write(1 - file.read())
    with pytest.raises(api.InputError, match="in the way"):
        api.predict("bands", tmp_path, tmp_path, flip=True, **place)


def test_a_photo_with_other_bands_is_named_and_the_others_are_labelled(result, place, tmp_path):
    for count in (4, 5):
        write_geotiff(tmp_path / f"in/{count}.tif", make_field(bands=count)[0])
    with pytest.raises(api.InputError, match=r"5.tif.*it has 5 bands, and the model takes 4"):
        api.predict("bands", tmp_path / "in", tmp_path / "out", **place)
    assert (tmp_path / "out/4.tif").exists()


def test_plain_transparency_in_place_of_a_band_is_said(result, place, tmp_path):
    Image.fromarray(make_field(bands=3, dtype="uint8")[0]).convert("RGBA").save(tmp_path / "a.png")
    warnings = api.predict("bands", tmp_path / "a.png", tmp_path / "out", **place).warnings
    assert any("plain alpha, and is read as band 4" in text for text in warnings)


def test_unlabelled_photos_keep_their_pixel_size_and_their_gaps(result, place, tmp_path):
    values = make_field(seed=40)[0]
    values[:8] = 0
    write_geotiff(tmp_path / "coarse.tif", values, pixel=1, nodata=0)
    write_geotiff(tmp_path / "rgb.tif", make_field(seed=41, bands=3)[0])
    dataset = Dataset.open(workspace := Workspace.at(place["workspace"]), "fields")
    stored = store_unlabelled(Context(workspace), dataset, str(tmp_path), ["train"])
    assert stored.left_out == {"other bands or pixel size": 1}
    grown = self_label(Context(workspace), dataset, Path(result.train.model), stored, api.Recipe().execution)
    labels = grown.images([SELF_LABELLED]).resampled()[0].labels
    assert labels.shape == (96, 128)
    assert (labels[:16] == VOID).all()
    assert (labels[16:] != VOID).any()
