"""A folder that several commands write to: nothing in it is stale, and nothing of the user's is lost."""

import csv
import json
import shutil
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import rasterio
import tifffile
from PIL import Image
from rasterio.transform import from_origin
from scipy import ndimage
from untrained import make_model, make_photo

from scenelab import api
from scenelab.models.errors import InputError
from scenelab.models.levels import Levels
from scenelab.pipeline.context import Context
from scenelab.pipeline.predict.stage import PredictOptions, predict
from scenelab.pipeline.storage.workspace import Workspace

OBJECTS, PHOTOS = Path("out/predicted-objects.csv"), Path("out/predicted-photos.csv")


@pytest.fixture(autouse=True)
def photos_and_a_model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    make_model().save(Path("model"))
    Path("in/day1").mkdir(parents=True)
    for seed, name in enumerate(["a.png", "a.jpg", "day1/b.png"]):
        make_photo(30, 40, seed).save(f"in/{name}")


def label(*inputs, **options):
    return api.predict("model", inputs or ["in"], "out", workspace="w", progress=False, **options)


def rows_of(path):
    return list(csv.DictReader(path.read_text().splitlines()))


def regions_of(path):
    labels = np.asarray(Image.open(path))
    return [
        (f"c{index}", int(pixels))
        for index in range(3)
        for pixels in np.bincount(ndimage.label(labels == index)[0].ravel())[1:]
    ]


def assert_tables_describe_the_labels(count):
    labels = list(Path("out").rglob("*.png"))
    assert len(labels) == len({row["photo"] for row in rows_of(PHOTOS)}) == len(rows_of(PHOTOS)) == count
    listed = Counter((row["class"], int(row["pixels"])) for row in rows_of(OBJECTS))
    assert listed == Counter(region for path in labels for region in regions_of(path))


def write_map(path, west):
    place = {"crs": "EPSG:4326", "transform": from_origin(west, 37.7, 1e-5, 1e-5)}
    with rasterio.open(path, "w", "GTiff", 40, 30, 3, dtype="uint8", **place) as file:
        file.write(np.moveaxis(np.asarray(make_photo(30, 40)), 2, 0))


def test_a_corrected_sidecar_labels_its_photo_again():
    make_model(levels=Levels(pixel_size=1e-6)).save(Path("model"))
    found = []
    for size in (2, 1):
        Path("in/day1/b.json").write_text(json.dumps({"PixelSize": [size, size], "PixelSizeUnits": "um"}))
        result = label(objects=True)
        found.append(np.array(Image.open("out/day1/b.png")))
    assert result.already_done == 2
    assert not np.array_equal(*found)
    assert np.array_equal(found[1], api.load_model("model").predict(Image.open("in/day1/b.png")))
    assert all(float(row["area"]) == int(row["pixels"]) for row in rows_of(OBJECTS) if row["area"])


@pytest.mark.parametrize("stated_in", ["sidecar", "ome", "imagej"])
def test_the_areas_of_oblong_pixels_are_true(stated_in):
    tags = {
        "sidecar": {},
        "ome": {"ome": True, "metadata": {"PhysicalSizeX": 2, "PhysicalSizeY": 5}},
        "imagej": {"imagej": True, "resolution": (1 / 2, 1 / 5), "metadata": {"unit": "um"}},
    }
    tifffile.imwrite("scan.tif", np.asarray(make_photo(30, 40)), photometric="rgb", **tags[stated_in])
    if stated_in == "sidecar":
        Path("scan.json").write_text(json.dumps({"PixelSize": [2, 5], "PixelSizeUnits": "um"}))
    label("scan.tif", objects=True)
    assert sum(float(row["area"]) for row in rows_of(OBJECTS)) == pytest.approx(30 * 2 * 40 * 5)


def test_a_place_that_is_corrected_beside_a_map_moves_its_labels():
    write_map("map.tif", 10)
    label("map.tif")
    Path("map.tif.aux.xml").write_text(
        "<PAMDataset><GeoTransform>20, 1e-5, 0, 37.7, 0, -1e-5</GeoTransform></PAMDataset>"
    )
    label("map.tif")
    with rasterio.open("out/map.tif") as file:
        assert file.transform.c == 20


def test_a_photo_that_is_no_map_any_more_keeps_no_geotiff():
    write_map("map.tif", 10)
    label("map.tif")
    make_photo(30, 40, 5).save("map.tif")
    label("map.tif")
    assert not Path("out/map.tif").exists()


@pytest.mark.parametrize(("old", "new"), [("in", "moved"), ("in/day1", "in/day2")])
def test_a_renamed_folder_doubles_nothing(old, new):
    label(objects=True)
    Path(old).rename(new)
    root = Path(new).parts[0]
    label(root, objects=True)
    assert_tables_describe_the_labels(3)
    assert all(Path(row["photo"]).exists() for row in rows_of(OBJECTS))
    make_photo(30, 40, 9).save(f"{root}/a.jpg")
    label(root)
    assert_tables_describe_the_labels(3)


def test_a_renamed_photo_doubles_nothing_and_a_deleted_twin_keeps_its_labels():
    shutil.copy("in/day1/b.png", "in/day1/twin.png")
    label(objects=True)
    Path("in/day1/twin.png").unlink()
    Path("in/day1/b.png").rename("in/day1/c.png")
    for _ in range(2):
        label()
        assert_tables_describe_the_labels(4)
    assert Path("out/day1/c.png").exists()


def test_new_photos_under_a_renamed_folders_name_replace_none_of_its_labels():
    label("in/day1", objects=True)
    Path("in/day1").rename("archive")
    before = Path(*label("archive").outputs.values()).read_bytes()
    Path("in/day1").mkdir()
    make_photo(30, 40, 9).save("in/day1/b.png")
    label("in/day1")
    assert Path("out/b.png").read_bytes() == before
    assert_tables_describe_the_labels(2)


def test_the_tables_follow_another_model_and_what_is_gone():
    label("in/day1", pixel_size="2 um")
    shutil.rmtree("in/day1")
    label(objects=True)
    assert_tables_describe_the_labels(3)
    gone = [row for row in rows_of(OBJECTS) if row["photo"].endswith("b.png")]
    assert {float(row["area"]) / int(row["pixels"]) for row in gone} == {4}
    make_model(context="enn").save(Path("model"))
    Path("out/b.png").unlink()
    label()
    assert_tables_describe_the_labels(2)


def test_an_interrupted_command_leaves_true_tables():
    def interrupt(stage, done, total, detail):
        if done:
            raise KeyboardInterrupt

    label(objects=True)
    make_model(context="enn").save(Path("model"))
    with pytest.raises(KeyboardInterrupt):
        predict(Context(Workspace.at("w"), progress=interrupt), "model", ["in"], "out", PredictOptions())
    assert_tables_describe_the_labels(3)


def test_a_second_command_keeps_numbers_numbers():
    write_map("map.tif", -122.3)
    label("map.tif", objects=True)
    before = OBJECTS.read_text().splitlines()
    label(objects=True)
    assert ",-122.29" in before[1]
    assert set(before) < set(OBJECTS.read_text().splitlines())


def test_a_folder_without_its_index_keeps_its_rows():
    label("in/day1", objects=True, overlays=True)
    Path("out/.predicted.json").unlink(missing_ok=True)
    shutil.rmtree("out/overlays")
    label("in/a.png")
    assert_tables_describe_the_labels(2)


@pytest.mark.parametrize("table", [OBJECTS, PHOTOS])
@pytest.mark.parametrize("was_written", [False, True])
def test_a_table_of_the_users_is_never_replaced(table, was_written):
    Path("out").mkdir()
    if was_written:
        label(objects=True)
    with table.open("a") as file:
        file.write("checked by Ana\n")
    before = table.read_bytes()
    with pytest.raises(InputError, match=f"{table.name}: this file is not as scenelab wrote it"):
        label(objects=True, flip=True)
    assert table.read_bytes() == before


def test_hidden_files_and_links_outlive_new_labels_and_drafts():
    Path("out").mkdir()
    Path("out/b.png").symlink_to("unmounted/b.png")
    label("in/day1", format="labelme")
    planted = [Path("out/drafts-labelme", name) for name in (".git/HEAD", "b.json~")]
    for path in planted:
        path.parent.mkdir(exist_ok=True)
        path.write_text("mine")
    label("in/day1", format="labelme", flip=True)
    assert [path.read_text() for path in planted] == ["mine", "mine"]
    assert Path("out/b.png").is_symlink()


def test_every_region_is_listed_and_specks_are_marked():
    model = make_model()
    model.card.least_areas = [20, 8192, 1]
    model.save(Path("model"))
    result = label(objects=True)
    assert_tables_describe_the_labels(3)
    rows = rows_of(OBJECTS)
    is_speck = [int(row["pixels"]) < model.card.least_areas[int(row["class"][1])] for row in rows]
    assert [row["speck"] == "yes" for row in rows] == is_speck
    assert 0 < sum(result.specks.values()) == sum(is_speck) < sum(result.objects.values()) == len(rows)
    label(least_area=30)
    assert len(rows_of(OBJECTS)) == sum(int(row["pixels"]) >= 30 for row in rows)


@pytest.mark.parametrize("format", [None, "coco"])
def test_missing_data_is_no_object_in_a_photo_that_is_no_map(format):
    values = np.asarray(make_photo(30, 40)).clip(1)
    values[:, :15] = 0
    tifffile.imwrite("scan.tif", values, photometric="rgb", extratags=[(42113, "s", 0, "0", True)])
    label("scan.tif", objects=True, format=format)
    assert sum(int(row["pixels"]) for row in rows_of(OBJECTS)) == 30 * 25
    assert (np.asarray(Image.open("out/scan.png"))[:, :15] == 255).all()
    if format:
        shapes = json.loads(Path("out/drafts-coco/annotations/instances_default.json").read_text())
        assert sum(shape["area"] for shape in shapes["annotations"]) == 30 * 25
