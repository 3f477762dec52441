import json
import re

import numpy as np
import pyogrio
import pytest
import rasterio
import shapely
import tifffile
from PIL import Image
from rasterio.warp import transform
from rasters import CRS, NORTH, WEST, make_field, write_fields, write_geotiff

from scenelab import api
from scenelab.models.images.labels import VOID
from scenelab.models.images.rasters import decode_raster
from scenelab.pipeline.data.datasets import Dataset
from scenelab.pipeline.formats.layouts import geo
from scenelab.pipeline.storage.workspace import Workspace


def ingested(source):
    api.ingest(source, "big", workspace=source.parent / "ws", progress=False)
    return Dataset.open(Workspace.at(source.parent / "ws"), "big")


def reassembled(dataset, size):
    """The labels, the stored values, and where validation lies."""
    labels, values, is_val = np.full(size, -9), np.zeros((*size, 4)), np.zeros(size, bool)
    for split in dataset.sizes():
        images = dataset.images([split])
        for index in range(len(images)):
            sample = images[index]
            top, left = map(int, re.findall(r"-[yx](\d+)", sample.id) or (0, 0))
            place = np.s_[top : top + sample.labels.shape[0], left : left + sample.labels.shape[1]]
            labels[place], is_val[place] = sample.labels, split == "val"
            values[place] = decode_raster(images.row(index)[1]["image"]).values()[..., :4]
    return labels, values, is_val


def test_a_lone_large_image_is_cut_and_validated_on_a_block(tmp_path):
    source = write_fields(tmp_path / "data", {"train": 1}, height=700, width=1600)
    (source / "dataset.yaml").unlink()
    values, labels = make_field(700, 1600)
    found = reassembled(ingested(source), labels.shape)
    assert np.array_equal(found[0], labels)
    assert np.array_equal(found[1], values)
    assert found[2][:, 1280:].all()
    assert not found[2][:, :1280].any()


def test_the_tiles_of_an_image_stay_together_and_those_without_data_are_dropped(tmp_path):
    source = write_fields(tmp_path / "data", {"train": 6}, "tile: 32\nvalidation: 0.4", height=64, width=64)
    values = make_field(64, 64)[0]
    values[:32, :32] = 0
    write_geotiff(source / "train/images/0.tif", values, nodata=0)
    dataset = ingested(source)
    train, val = (set(dataset.manifest.groups[split].values()) for split in ("train", "val"))
    assert sum(dataset.sizes().values()) == 23
    assert (len(train | val), train & val) == (6, set())


def test_a_mask_of_another_size_is_refused_though_every_tile_fits(tmp_path):
    source = write_fields(tmp_path / "data", yaml="tile: 32")
    write_geotiff(source / "train/masks/1.tif", make_field(60, 64)[1])
    with pytest.raises(api.InputError, match=r"the label is 64×60, but its image 1\.tif is 64×48"):
        ingested(source)


def test_without_the_extra_the_message_gives_the_install_line(tmp_path, monkeypatch):
    monkeypatch.setattr(geo, "find_spec", lambda name: None)
    source = write_geotiff(tmp_path / "data/ortho.tif", make_field()[0]).parent
    write_polygons(source / "a.gpkg", CRS)
    with pytest.raises(api.InputError, match="pip install pyogrio"):
        ingested(source)


BOXES = [("pond", (10, 8, 20, 16)), ("field", (4, 4, 50, 40)), ("field", (900, 900, 950, 950))]


def write_polygons(path, crs, column="class"):
    def on_map(points):
        east, north = WEST + 0.5 * points[:, 0], NORTH - 0.5 * points[:, 1]
        return np.column_stack(transform(CRS, crs, east, north))

    shapes = shapely.transform([shapely.box(*box) for _, box in BOXES], on_map)
    names = [np.array([name for name, _ in BOXES], object)]
    pyogrio.raw.write(path, shapely.to_wkb(shapes), names, [column], crs=crs, geometry_type="Polygon")


def drawn():
    labels = np.zeros((48, 64))
    labels[4:40, 4:50], labels[8:16, 10:20] = 1, 2
    return labels


@pytest.mark.parametrize("yaml", ["", "tile: 32"])
@pytest.mark.parametrize(
    ("name", "crs"), [("a.geojson", "EPSG:4326"), ("a.gpkg", CRS), ("a.gpkg", "EPSG:3857")]
)
def test_polygons_in_any_reference_system_land_on_their_pixels(tmp_path, name, crs, yaml):
    source = write_geotiff(tmp_path / "data/ortho.tif", make_field()[0]).parent
    write_polygons(source / name, crs)
    (source / "dataset.yaml").write_text(yaml)
    dataset = ingested(source)
    assert (dataset.manifest.format, dataset.manifest.classes) == ("geo", ["background", "field", "pond"])
    assert np.array_equal(reassembled(dataset, (48, 64))[0], drawn())


def test_an_image_without_a_place_takes_polygons_in_pixels(tmp_path):
    source = write_geotiff(tmp_path / "data/slide.tif", make_field()[0], crs=None, transform=None).parent
    features = [
        {"type": "Feature", "properties": {"label": name}, "geometry": shapely.box(*box).__geo_interface__}
        for name, box in BOXES
    ]
    (source / "slide.geojson").write_text(json.dumps({"type": "FeatureCollection", "features": features}))
    assert np.array_equal(reassembled(ingested(source), (48, 64))[0], drawn())


def test_an_unusual_column_is_named_until_dataset_yaml_chooses_it(tmp_path):
    source = write_geotiff(tmp_path / "data/ortho.tif", make_field()[0]).parent
    write_polygons(source / "land.gpkg", CRS, "Nutzung")
    assert "`class_column`: Nutzung" in str(api.check(source, workspace=tmp_path / "ws", progress=False))
    (source / "dataset.yaml").write_text("class_column: nutzung")
    assert ingested(source).manifest.classes == ["background", "field", "pond"]


def test_polygons_that_miss_every_image_or_are_damaged_are_refused(tmp_path):
    source = write_geotiff(tmp_path / "data/ortho.tif", make_field()[0], crs="EPSG:32618").parent
    write_polygons(source / "a.geojson", CRS)
    with pytest.raises(api.InputError, match="none of its polygons lies on any image"):
        ingested(source)
    (source / "a.geojson").write_text('{"type": "FeatureColl')
    with pytest.raises(api.InputError, match=r"a.geojson.*cannot be read as polygons"):
        ingested(source)


def test_polygons_of_one_name_in_two_folders_stay_apart_and_qupath_names_their_classes(tmp_path):
    for split, box in (("train", (0, 0, 10, 10)), ("val", (20, 20, 25, 25))):
        write_geotiff(tmp_path / f"data/{split}/1.tif", make_field(seed=box[0])[0], crs=None, transform=None)
        properties = {"classification": {"name": "Tumor", "color": [200, 0, 0]}}
        feature = {
            "type": "Feature",
            "properties": properties,
            "geometry": shapely.box(*box).__geo_interface__,
        }
        (tmp_path / f"data/{split}/1.geojson").write_text(json.dumps(feature))
    dataset = ingested(tmp_path / "data")
    assert dataset.manifest.classes == ["background", "Tumor"]
    assert [dataset.images([split])[0].labels.sum() for split in ("train", "val")] == [100, 25]


def test_bands_in_several_pages_are_not_cut_down_to_the_first(tmp_path):
    source = write_fields(tmp_path / "data", {"train": 1}, "tile: 32")
    values = make_field()[0]
    tifffile.imwrite(source / "train/images/0.tif", values.transpose(2, 0, 1), imagej=True)
    assert np.array_equal(reassembled(ingested(source), (48, 64))[1], values)


@pytest.mark.parametrize("name", ["0.png", "0.bmp", "0.tif"])
def test_a_mask_of_one_bit_gives_its_tiles_what_it_gives_whole(tmp_path, name):
    source, labels = write_fields(tmp_path / "data", {"train": 1}), make_field()[1]
    (source / "train/masks/0.tif").unlink()
    Image.fromarray(labels > 0).save(source / "train/masks" / name)
    (source / "dataset.yaml").write_text("classes: {background: 0, cell: 255}\ntile: 32")
    assert np.array_equal(reassembled(ingested(source), (48, 64))[0], labels)


@pytest.mark.parametrize("yaml", ["", "tile: 32"])
@pytest.mark.parametrize("by_alpha", [False, True])
def test_an_internal_mask_and_alpha_after_several_bands_are_void(tmp_path, by_alpha, yaml):
    source, (values, labels) = write_fields(tmp_path / "data", {"train": 1}, yaml), make_field()
    shown = np.full(labels.shape, 255, np.uint8)
    shown[:5] = 0
    if by_alpha:
        options = {"photometric": "minisblack", "planarconfig": "contig", "extrasamples": [0, 0, 0, 2]}
        tifffile.imwrite(source / "train/images/0.tif", np.dstack([values, shown]), **options)
    with rasterio.open(source / "train/images/0.tif", "r+") as file:
        file.crs = CRS
        file.transform = rasterio.transform.from_origin(WEST, NORTH, 0.5, 0.5)
        if not by_alpha:
            file.write_mask(shown)
    dataset = ingested(source)
    assert dataset.manifest.levels.stored_bands == 4
    assert np.array_equal(reassembled(dataset, (48, 64))[0], np.where(shown, labels.astype(int), VOID))
