"""What a mask or a class file states about the values is applied."""

import json

import numpy as np
import pytest
import rasterio.shutil
from layouts import save
from rasters import write_geotiff, write_mask_beside
from readings import by_id, ingested, texture, warnings_of

from scenelab.models.errors import InputError
from scenelab.models.images.labels import VOID

STRIPES = np.arange(4, dtype=np.uint8).repeat(16)[None].repeat(48, axis=0)


def write_pair(root, mask=STRIPES, **options):
    save(root, "images/a.png", texture(0, (48, 64)))
    write_geotiff(root / "masks/a.tif", mask, **options)
    return root


def read(source):
    """The classes, and the class of each stripe."""
    dataset = ingested(source)
    labels = by_id(dataset)["a"][1].labels
    assert np.array_equal(labels, labels[0, ::16][STRIPES])
    return dataset.manifest.classes, labels[0, ::16].tolist()


def test_a_no_data_value_that_no_class_has_is_void(tmp_path):
    assert read(write_pair(tmp_path / "data", nodata=0)) == (["1", "2", "3"], [VOID, 0, 1, 2])


def test_gdals_png_keeps_its_no_data_value(tmp_path):
    mask = write_pair(tmp_path / "data", nodata=0) / "masks/a.tif"
    rasterio.shutil.copy(mask, mask.with_suffix(".png"), driver="PNG")
    mask.unlink()
    assert read(tmp_path / "data") == (["1", "2", "3"], [VOID, 0, 1, 2])


def test_the_names_in_any_other_yaml_file_are_not_taken(tmp_path):
    save(source := write_pair(tmp_path / "data"), "detector.yaml", "names: [a, b, c, d]")
    assert "detector.yaml: it looks like a class table" in warnings_of(source)
    assert read(source)[0] == ["0", "1", "2", "3"]


@pytest.mark.parametrize(
    ("dtype", "gap", "stated"),
    [
        ("float32", np.nan, np.nan),
        ("float32", np.nan, None),
        ("float32", -3.4e38, -3.4e38),
        ("int16", -9999, -9999),
        ("uint16", 999, 999),
        ("uint8", 99, 99),
    ],
)
def test_the_gaps_of_a_mask_are_void(tmp_path, dtype, gap, stated):
    source = write_pair(tmp_path / "data", np.array([0, gap, 1, 1], dtype)[STRIPES], nodata=stated)
    save(source, "classes.txt", "dry\nflooded")
    assert read(source) == (["dry", "flooded"], [0, VOID, 1, 1])


def test_a_no_data_value_that_a_class_has_stays_that_class_with_a_warning(tmp_path):
    source = write_pair(tmp_path / "data", nodata=0)
    save(source, "classes.txt", "a\nb\nc\nd")
    assert "its no-data value is also that of the class 'a'" in warnings_of(source)
    assert read(source)[1] == [0, 1, 2, 3]


@pytest.mark.parametrize("yaml", ["", "classes: [a, b, c]"])
def test_what_gdals_mask_hides_is_void_whatever_its_value(tmp_path, yaml):
    source = write_pair(tmp_path / "data")
    write_mask_beside(source / "masks/a.tif", STRIPES < 3)
    save(source, "dataset.yaml", yaml)
    assert read(source)[1] == [0, 1, 2, VOID]


@pytest.mark.parametrize("name", ["data.yaml", "dataset.yaml", "fields.yml"])
@pytest.mark.parametrize(
    ("mapping", "expected"),
    [("{2: 0, 0: 1, 1: 2, 3: 2}", [1, 2, 0, 2]), ("{3: ignore_label, -1: 255}", [0, 1, 2, VOID])],
)
def test_label_mapping_turns_values_into_classes(tmp_path, name, mapping, expected):
    source = write_pair(tmp_path / "data")
    save(source, name, f"train: images\nnames: [soil, crop, weed]\nlabel_mapping: {mapping}")
    assert read(source) == (["soil", "crop", "weed"], expected)


@pytest.mark.parametrize("mapping", ["{3: 7}", "{weed: 1}", "[1, 2]", "{3: [1]}"])
def test_a_label_mapping_that_leads_to_no_class_is_refused(tmp_path, mapping):
    source = write_pair(tmp_path / "data")
    save(source, "data.yaml", f"names: [soil, crop, weed]\nlabel_mapping: {mapping}")
    with pytest.raises(InputError, match=r"data\.yaml.*`label_mapping` has"):
        ingested(source)


def test_a_value_in_several_regions_is_the_smallest_of_them(tmp_path):
    source = write_pair(tmp_path / "data")
    regions = {"background": 0, "cyst": 3, "kidney": [1, 2, 3], "mass": [2, 3]}
    save(source, "dataset.json", json.dumps({"labels": regions}))
    assert "dataset.json: its regions overlap" in warnings_of(source)
    assert read(source) == (["background", "kidney", "mass", "cyst"], [0, 1, 2, 3])


def test_a_dataset_json_that_cannot_be_read_is_named(tmp_path):
    save(source := write_pair(tmp_path / "data"), "dataset.json", '{"labels": {"background": 0, "a": 1,}}')
    assert "dataset.json: it looks like a class table" in warnings_of(source)


@pytest.mark.parametrize(
    ("values", "expected"), [([0, 1, 1, 255], [0, 1, 1, VOID]), ([0, 0, 0, 255], [0, 0, 0, VOID])]
)
def test_the_no_data_of_a_binary_mask_is_no_object(tmp_path, values, expected):
    source = write_pair(tmp_path / "data", np.array(values, np.uint8)[STRIPES], nodata=255)
    save(source, "dataset.yaml", 'photos: "images/{id}.png"\nmasks: {roof: "masks/{id}.tif"}')
    assert read(source)[1] == expected
