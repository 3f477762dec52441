"""Bands are matched by name wherever both sides' names are known."""

import json

import numpy as np
import pytest
import rasterio
import tifffile
import torch
from rasterio.enums import ColorInterp
from rasters import make_field, write_fields, write_geotiff
from readings import errors_of, ingested
from untrained import make_levels, make_model

from scenelab.jobs.recipes import load_recipe
from scenelab.models.errors import InputError
from scenelab.models.levels import Levels
from scenelab.models.model import Model
from scenelab.models.photos import read_picture
from scenelab.pipeline.train.initialization import initial_network

RGBN = ["red", "green", "blue", "nir"]
BGRN = ["Blue", "Green", "Red", "Near infrared"]
VALUES = make_field(dtype="uint8")[0]


def named_levels(names):
    levels = make_levels(len(names))
    levels.bands.names = names
    return levels


def rewrite(source, order, names, numbers="*"):
    """Saves the training photos again, with their bands in this order."""
    for path in source.glob(f"train/images/{numbers}.tif"):
        write_geotiff(path, tifffile.imread(path)[..., order], names=names)
    return source


def first_picture(source, levels=None):
    images = ingested(source).images(["train"])
    return np.asarray((images.seen_with(levels) if levels else images)[0].picture)


@pytest.mark.parametrize(
    ("order", "names"),
    [
        ([2, 1, 0, 3], BGRN),
        ([3, 0, 1, 2], ["NIR", "R", "G", "B"]),
        ([3, 3, 2, 1, 0], ["swir", *RGBN[::-1]]),
        ([2, 1, 0, 3], ["B2_blue", "B3_green", "B4_red", "nir"]),
        ([2, 1, 3, 0, 3], ["Blue (490 nm)", "Green (560 nm)", "Red edge", "Red (665 nm)", "Near infra-red"]),
    ],
)
def test_a_model_finds_its_bands_in_a_file_that_names_them(tmp_path, order, names):
    path = write_geotiff(tmp_path / "a.tif", VALUES[..., order], names=names)
    assert np.array_equal(read_picture(path, named_levels(RGBN)), VALUES)
    assert np.array_equal(read_picture(path, Levels()), VALUES[..., :3])


def test_the_channels_of_ome_and_imagej_and_the_colours_of_gdal_are_names_too(tmp_path):
    planes = np.moveaxis(VALUES[..., ::-1], 2, 0)
    metadata = {"axes": "CYX", "Channel": {"Name": RGBN[::-1]}}
    tifffile.imwrite(tmp_path / "a.tif", planes, ome=True, photometric="minisblack", metadata=metadata)
    write_geotiff(tmp_path / "b.tif", VALUES[..., [2, 1, 0, 3]], photometric="minisblack")
    with rasterio.open(tmp_path / "b.tif", "r+") as file:
        file.colorinterp = [ColorInterp.blue, ColorInterp.green, ColorInterp.red, ColorInterp.undefined]
    tifffile.imwrite(tmp_path / "c.tif", planes, imagej=True, metadata={"axes": "CYX", "Labels": RGBN[::-1]})
    for name in ("a.tif", "b.tif", "c.tif"):
        assert np.array_equal(read_picture(tmp_path / name, named_levels(RGBN)), VALUES)


def test_a_file_that_names_another_band_is_refused(tmp_path):
    path = write_geotiff(tmp_path / "a.tif", VALUES, names=["red", "green", "blue", "swir"])
    with pytest.raises(InputError, match="blue, swir, and the model needs nir"):
        read_picture(path, named_levels(RGBN))


@pytest.mark.parametrize("yaml", ["", "bands: [red, green, blue, nir]"])
def test_one_source_may_have_two_orders(tmp_path, yaml):
    source = write_fields(tmp_path / "data", yaml=yaml, tags={"names": RGBN}, dtype="uint8")
    usual = ingested(source).manifest
    mixed = ingested(rewrite(source, [2, 1, 0, 3], BGRN, "0"))
    assert np.array_equal(mixed.images(["train"])[0].picture, VALUES)
    assert mixed.manifest.levels.bands == usual.levels.bands
    assert usual.levels.bands.names == RGBN
    assert (usual.levels.needs_tags, mixed.manifest.levels.needs_tags) == (False, True)


@pytest.mark.parametrize("count", [3, 4])
def test_the_names_in_the_files_choose_the_shown_bands(tmp_path, count):
    source = write_fields(tmp_path / "data", {"train": 2, "val": 1}, dtype="uint8")
    rewrite(source, [2, 1, 0, 3][:count], BGRN[:count])
    assert np.array_equal(first_picture(source), VALUES[..., :count])


def test_dataset_yaml_may_rename_the_bands_of_the_files(tmp_path):
    codes = ["B04", "B03", "B02", "B08"]
    source = write_fields(tmp_path / "data", yaml=f"bands: {RGBN}", tags={"names": codes}, dtype="uint8")
    assert np.array_equal(first_picture(rewrite(source, [3, 2, 1, 0], codes[::-1], "0")), VALUES)


def test_tiles_keep_the_names(tmp_path):
    source = write_fields(tmp_path / "data", {"train": 2, "val": 1}, yaml="tile: 32", dtype="uint8")
    assert np.array_equal(first_picture(rewrite(source, [2, 1, 0, 3], BGRN)), VALUES[:24, :32])


def test_a_photo_of_other_bands_is_an_error_of_its_source(tmp_path):
    source = write_fields(tmp_path / "data", tags={"names": RGBN})
    rewrite(source, [0, 1, 2, 3], ["red", "green", "blue", "swir"], "0")
    assert "0.tif: its bands are red, green, blue, swir, and the others" in errors_of(source)


@pytest.mark.parametrize(
    ("order", "names", "levels", "expected"),
    [
        ([2, 1, 0, 3], BGRN, named_levels(RGBN), [0, 1, 2, 3]),
        ([2, 1, 0, 3], BGRN, Levels(), [0, 1, 2]),
        ([0, 1, 2], RGBN[:3], named_levels(BGRN[:3]), [2, 1, 0]),
    ],
)
def test_a_model_sees_a_data_set_by_the_names_in_dataset_yaml(tmp_path, order, names, levels, expected):
    source = write_fields(tmp_path / "data", {"train": 2, "val": 1}, yaml=f"bands: {names}", dtype="uint8")
    assert np.array_equal(first_picture(rewrite(source, order, None), levels), VALUES[..., expected])


def test_a_training_starts_from_a_model_whose_bands_are_in_another_order():
    start = make_model(levels=named_levels([*RGBN, "swir"]))
    bands = named_levels(["red", "green", "blue", "swir", "nir"]).bands
    bands.colours = np.array(bands.colours)[:, [0, 1, 2, 4, 3]].tolist()
    recipe = load_recipe("demo").model_copy(update={"model": start.network.config})
    network = initial_network(recipe, start.classes, start, bands).eval()
    start.network.normalise(start.card.bands)
    images = torch.tensor(make_field(bands=5, dtype="uint8")[0]).permute(2, 0, 1)[None]
    assert torch.allclose(network(images[:, [0, 1, 2, 4, 3]]), start.network(images), atol=1e-4)


def test_a_released_rgb_model_keeps_the_order_that_it_may_have_trained_on(tmp_path, caplog):
    make_model(levels=Levels()).save(tmp_path)
    card = json.loads((tmp_path / "model.json").read_text())
    card.pop("checksum", None)
    (tmp_path / "model.json").write_text(json.dumps(card | {"levels": {"dim": 96}}))
    path = write_geotiff(tmp_path / "a.tif", VALUES[..., :3], names=BGRN[:3])
    assert np.array_equal(read_picture(path, Model.load(tmp_path).card.levels), VALUES[..., :3])
    assert "this older model takes them in that order" in caplog.text
