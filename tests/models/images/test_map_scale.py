"""Pixel sizes are those on the ground, and what earlier releases stored keeps its meaning."""

import json

import numpy as np
import pytest
from rasterio.transform import from_origin
from rasters import web_mercator, write_fields, write_geotiff
from readings import ingested
from untrained import make_model

from scenelab.models.images.rasters import decode_raster
from scenelab.models.levels import Levels
from scenelab.models.model import Model
from scenelab.models.photos import read_picture
from scenelab.pipeline.data.datasets import Dataset
from scenelab.pipeline.storage.workspace import Workspace

GREY = np.zeros((8, 8), np.uint8)
AT_60_NORTH = web_mercator(60, 0.6)


def as_released(path, pixel_size):
    content = json.loads(path.read_text())
    content.pop("checksum", None)
    levels = {key: content["levels"][key] for key in ("deep", "dim", "full_depth", "bands")}
    path.write_text(
        json.dumps(content | {"format_version": 3, "levels": levels | {"pixel_size": pixel_size}})
    )


@pytest.mark.parametrize(
    ("options", "metres"),
    [
        (AT_60_NORTH, 0.3),
        (web_mercator(-45, 1), 0.707),
        (web_mercator(12, 1), 0.975),
        (AT_60_NORTH | {"crs": "ESRI:102100"}, 0.3),
        (AT_60_NORTH | {"crs": "EPSG:3395"}, 0.3),
        (AT_60_NORTH | {"crs": "ESRI:54004"}, 0.3),
        (AT_60_NORTH | {"crs": "+proj=merc +a=6378137 +b=6378137 +units=m"}, 0.3),
        ({"crs": "+proj=tmerc +lon_0=9.5 +x_0=500000 +ellps=GRS80 +units=m"}, 0.5),
        # There, a degree of latitude is 111,412 m, and one of longitude 55,800 m.
        ({"crs": "EPSG:4326", "transform": from_origin(10, 60, 2e-5, 1e-5)}, 1.115),
    ],
)
def test_a_pixel_is_measured_on_the_ground(tmp_path, options, metres):
    raster = decode_raster(write_geotiff(tmp_path / "a.tif", GREY, **options).read_bytes())
    assert raster.pixel_size == pytest.approx(metres, rel=0.005)


def test_a_released_model_sees_mercator_photos_as_it_did(tmp_path):
    source = write_fields(tmp_path / "data", tags=AT_60_NORTH, bands=3, dtype="uint8")
    dataset = ingested(source)
    assert dataset.manifest.levels.pixel_size == pytest.approx(0.3, rel=0.005)
    new = make_model(levels=dataset.manifest.levels)
    make_model(levels=Levels()).save(tmp_path)
    as_released(tmp_path / "model.json", 0.6)
    as_released(dataset.folder / f"versions/{dataset.manifest.version}.json", 0.6)
    released_data = Dataset.open(Workspace.at(dataset.folder.parents[1]), "data")
    assert released_data.images(["train"]).resampled()[0].labels.shape == (48, 64)
    for model in (new, Model.load(tmp_path)):
        levels = model.card.levels
        stored = [data.images(["train"]).seen_with(levels)[0].picture for data in (dataset, released_data)]
        pictures = [read_picture(source / "train/images/0.tif", levels), *stored]
        assert [model.scale_for(picture) for picture in pictures] == [1, 1, 1]
