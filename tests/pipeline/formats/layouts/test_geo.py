"""Polygons as a GIS or QuPath saves them."""

import json

import numpy as np
import pyogrio
import pytest
import shapely
import tifffile
from layouts import save
from rasters import CRS, grid, make_field, write_geotiff, write_jp2, write_with_world_file
from readings import by_id, ingested, warnings_of

from scenelab.models.errors import InputError

RGB = make_field(bands=3, dtype="uint8")[0]
BOX = shapely.box(10, 8, 20, 16)
DRAWN = np.zeros((48, 64), int)
DRAWN[8:16, 10:20] = 1


def write_on_map(path, column="class"):
    shape = shapely.affinity.affine_transform(BOX, grid().to_shapely())
    names = [np.array(["Grünland"], object)]
    pyogrio.raw.write(path, shapely.to_wkb([shape]), names, [column], crs=CRS, geometry_type="Polygon")


def qupaths_features(**classification):
    properties = {"objectType": "annotation", "classification": classification or {"name": "Tumor"}}
    return [{"type": "Feature", "geometry": BOX.__geo_interface__, "properties": properties}]


def drawn_class(source):
    dataset = ingested(source)
    ((_, image),) = by_id(dataset).values()
    assert np.array_equal(image.labels, DRAWN)
    return dataset.manifest.classes[1]


@pytest.mark.parametrize("name", ["drawn.shp", "sheet.geojson"])
@pytest.mark.parametrize(
    "write",
    [
        lambda root: write_geotiff(root / "sheet.tif", RGB),
        lambda root: write_with_world_file(root / "sheet.tif", RGB, ending=".tfw"),
        lambda root: write_with_world_file(root / "sheet.jpg", RGB, ending=".jgw", crs=CRS),
        lambda root: write_jp2(root / "sheet.jp2", RGB),
    ],
    ids=["GeoTIFF", "tfw", "jgw", "JPEG 2000"],
)
def test_polygons_land_on_any_photo_that_has_a_place(tmp_path, write, name):
    write(tmp_path / "data")
    write_on_map(tmp_path / "data" / name)
    assert drawn_class(tmp_path / "data") == "Grünland"


def test_polygons_on_the_map_are_refused_for_a_photo_without_a_place(tmp_path):
    save(tmp_path, "data/sheet.tif", RGB)
    write_on_map(tmp_path / "data/sheet.geojson")
    with pytest.raises(InputError, match="none of its polygons lies on any image"):
        ingested(tmp_path / "data")


def test_a_shapefile_without_its_parts_or_with_other_content_is_refused(tmp_path):
    source = write_geotiff(tmp_path / "data/sheet.tif", RGB).parent
    write_on_map(source / "drawn.shp")
    (source / "drawn.shx").unlink()
    with pytest.raises(InputError, match=r"A shapefile needs its \.shx"):
        ingested(source)
    save(source, "drawn.shp", "<OGRVRTDataSource></OGRVRTDataSource>")
    with pytest.raises(InputError, match="it holds something else"):
        ingested(source)


@pytest.mark.parametrize(
    ("photo", "polygons"),
    [
        ("a.ome.tif", "a"),
        ("a.ome.tiff", "a.ome"),
        ("a.png", "a"),
        ("a.1.JPG", "a.1.jpg"),
        ("a.tif", "a.tif - Image0"),
    ],
)
def test_qupaths_list_of_features_finds_its_photo(tmp_path, photo, polygons):
    save(tmp_path, f"data/{polygons}.geojson", json.dumps(qupaths_features()))
    save(tmp_path, f"data/{photo}", RGB)
    assert drawn_class(tmp_path / "data") == "Tumor"


def test_a_derived_class_keeps_its_parts_and_a_preview_is_no_photo(tmp_path):
    save(tmp_path, "data/a.geojson", "\ufeff " + json.dumps(qupaths_features(names=["Tumor", "<1"])))
    save(tmp_path, "data/a.png", RGB[::2, ::2])
    tifffile.imwrite(tmp_path / "data/a.ome.tif", RGB)
    assert drawn_class(tmp_path / "data") == "Tumor: <1"


def test_a_feature_that_gdal_passes_over_is_warned_of(tmp_path):
    [feature] = qupaths_features()
    save(tmp_path, "a.png", RGB)
    save(tmp_path, "a.geojson", json.dumps([feature, feature | {"type": "feature"}]))
    assert "a.geojson: it has shapes outside its features" in warnings_of(tmp_path)
