import io
import json

import numpy as np
import pytest
import tifffile
from rasters import write_geotiff

from scenelab.models.images.pixel_sizes import parse_length, sidecar_pixel_size
from scenelab.models.images.rasters import decode_raster

GREY = np.zeros((8, 8), np.uint8)


@pytest.mark.parametrize(
    ("text", "metres"),
    [("0.1 um", 1e-7), ("0,6m", 0.6), (" 70 NM ", 7e-8), ("1e-1 μm", 1e-7), ("0.1", None), ("0 m", None)],
)
def test_lengths_as_people_write_them(text, metres):
    assert parse_length(text) == (metres and pytest.approx(metres))


@pytest.mark.parametrize(
    ("options", "metres"),
    [
        ({"imagej": True, "resolution": (4, 4), "metadata": {"unit": "um"}}, 2.5e-7),
        ({"ome": True, "metadata": {"PhysicalSizeX": 70, "PhysicalSizeXUnit": "nm"}}, 7e-8),
        ({"resolution": (20_000, 20_000), "resolutionunit": "centimeter"}, 5e-7),
        ({"resolution": (300, 300), "resolutionunit": "inch"}, None),
        ({"imagej": True, "resolution": (1, 1), "metadata": {"unit": "pixel"}}, None),
        ({}, None),
    ],
)
def test_a_microscopes_tags_give_the_size_and_a_printers_do_not(options, metres):
    tifffile.imwrite(file := io.BytesIO(), GREY, **options)
    assert decode_raster(file.getvalue()).pixel_size == (metres and pytest.approx(metres))


@pytest.mark.parametrize(
    ("crs", "metres"),
    [("EPSG:32617", 2), ("EPSG:2263", 0.6096), ("EPSG:2263+6360", 0.6096), ("EPSG:4326", None)],
)
def test_a_geotiff_gives_metres_or_feet_and_degrees_are_no_length(tmp_path, crs, metres):
    raster = decode_raster(write_geotiff(tmp_path / "a.tif", GREY, 2, crs=crs).read_bytes())
    assert raster.pixel_size == (metres and pytest.approx(metres, rel=1e-4))


def test_the_nearest_sidecar_counts(tmp_path):
    for name, size in (("sub-1_SEM", 0.1), ("sub-1_sample-b_SEM", 0.2)):
        (tmp_path / f"{name}.json").write_text(json.dumps({"PixelSize": [size] * 2, "PixelSizeUnits": "um"}))
    sizes = [sidecar_pixel_size(tmp_path / f"sub-1_sample-{own}_SEM.png")[0] for own in "ab"]
    assert sizes == pytest.approx([1e-7, 2e-7])
    assert sidecar_pixel_size(tmp_path / "sub-2_sample-a_SEM.png") is None
