"""The map pairs photos with masks, aligns them, and keeps overlapping tiles in one split."""

import numpy as np
import pytest
import tifffile
from layouts import save
from rasterio import Affine
from rasterio.warp import calculate_default_transform, reproject
from rasters import CRS, NORTH, WEST, grid, make_field, write_geotiff, write_jp2, write_with_world_file
from readings import by_id, errors_of, ingested, warnings_of

from scenelab.models.images.labels import VOID
from scenelab.models.images.rasters import decode_raster

VALUES, LABELS = make_field(96, 128, bands=3, dtype="uint8")
CORNERS = {"a": (0, 0), "b": (64, 0), "c": (0, 48), "d": (64, 48)}


def part(values, left, top):
    return values[top : top + 48, left : left + 64]


def write_tiles(root, corners=CORNERS, yaml=""):
    for name, corner in corners.items():
        write_geotiff(root / f"images/{name}.tif", part(VALUES, *corner), transform=grid(*corner))
    save(root, "dataset.yaml", f"classes: [soil, crop]\n{yaml}")
    return root


def labels_of(source):
    return {id: image.labels for id, (_, image) in by_id(ingested(source)).items()}


def test_a_shifted_mask_is_read_where_it_lies(tmp_path):
    source = write_tiles(tmp_path / "data", {"a": (0, 0)})
    write_geotiff(source / "masks/a.tif", part(LABELS, 7, 0), transform=grid(7, 0))
    assert "lies elsewhere on the map than a.tif, and is read where it lies. It covers 89%" in warnings_of(
        source
    )
    found = labels_of(source)["a"]
    assert (found[:, :7] == VOID).all()
    assert np.array_equal(found[:, 7:], LABELS[:48, 7:64])


@pytest.mark.parametrize(
    ("stored", "transform"),
    [
        (part(LABELS, 0, 0)[::-1], Affine(0.5, 0, WEST, 0, 0.5, NORTH - 24)),
        (part(LABELS, 0, 0).repeat(3, 0).repeat(3, 1), grid(pixel=0.5 / 3)),
        (part(LABELS, 0, 0), grid(0.5, 0.5)),
    ],
    ids=["south up", "finer", "half a pixel apart"],
)
def test_a_mask_on_another_grid_gives_the_same_labels(tmp_path, stored, transform):
    source = write_tiles(tmp_path / "data", {"a": (0, 0)})
    write_geotiff(source / "masks/a.tif", stored, transform=transform)
    assert np.array_equal(labels_of(source)["a"], part(LABELS, 0, 0))


def test_a_mask_that_covers_nothing_of_its_photo_is_an_error(tmp_path):
    source = write_tiles(tmp_path / "data", {"a": (0, 0)})
    write_geotiff(source / "masks/a.tif", part(LABELS, 64, 0), transform=grid(64, 0))
    assert "a.tif: it lies elsewhere on the map than a.tif, and covers none of it" in errors_of(source)


def test_masks_whose_place_was_copied_are_paired_pixel_by_pixel(tmp_path):
    corners = {"a": (0, 0), "b": (32, 0), "c": (64, 48)}
    source = write_tiles(tmp_path / "data", corners)
    for name, corner in corners.items():
        write_geotiff(source / f"masks/{name}.tif", part(LABELS, *corner))
    assert "than b.tif. They are paired pixel by pixel" in warnings_of(source)
    found = labels_of(source)
    assert all(np.array_equal(found[name], part(LABELS, *corner)) for name, corner in corners.items())


@pytest.mark.parametrize("crs", [None, "EPSG:4326", 'LOCAL_CS["unnamed"]', "IAU_2015:49900"])
def test_a_mask_whose_coordinates_are_pixels_is_paired_pixel_by_pixel(tmp_path, crs):
    source = tmp_path / "data"
    write_geotiff(
        source / "images/a.tif", VALUES, crs="EPSG:4326", transform=Affine(1e-5, 0, 15, 0, -1e-5, 48)
    )
    write_geotiff(source / "masks/a.tif", LABELS, crs=crs, transform=Affine(1, 0, 0, 0, -1, 96))
    assert np.array_equal(labels_of(source)["a"], LABELS)


@pytest.mark.parametrize("seed", range(8))
def test_a_mask_in_any_turn_and_resolution_reads_back(tmp_path, seed):
    rng = np.random.default_rng(seed)
    left, top, zoom = rng.integers([1, 1, 1], [64, 48, 4]).tolist()
    stored, transform = LABELS.repeat(zoom, 0).repeat(zoom, 1), grid(pixel=0.5 / zoom)
    for _ in range(seed % 4):
        transform @= Affine(0, -1, stored.shape[1], 1, 0, 0)
        stored = np.rot90(stored)
    source = write_tiles(tmp_path / "data", {"a": (left, top)})
    if seed < 4:
        write_geotiff(source / "masks/a.tif", stored, transform=transform)
    else:
        write_with_world_file(source / "masks/a.png", stored, transform)
    assert np.array_equal(labels_of(source)["a"], part(LABELS, left, top))


def write_in_mercator(path):
    box = WEST - 4, NORTH - 52, WEST + 68, NORTH + 4
    transform, width, height = calculate_default_transform(CRS, "EPSG:3857", 128, 96, *box, resolution=0.1)
    grids = {"src_transform": grid(), "src_crs": CRS, "dst_transform": transform, "dst_crs": "EPSG:3857"}
    warped = reproject(LABELS, np.zeros((height, width), np.uint8), **grids)[0]
    write_geotiff(path, warped, crs="EPSG:3857", transform=transform)


@pytest.mark.parametrize(
    "write",
    [
        lambda root: write_geotiff(root / "labels/county.tif", LABELS),
        lambda root: write_with_world_file(root / "masks/county.png", LABELS, ending=".pgw"),
        lambda root: write_in_mercator(root / "labels/county.tif"),
        lambda root: [
            write_geotiff(root / f"masks/{name}.tif", LABELS[top : top + 48], transform=grid(0, top))
            for name, top in (("north", 0), ("south", 48))
        ],
    ],
    ids=["a GeoTIFF", "a world file", "another system", "two sheets"],
)
def test_one_mask_serves_the_tiles_that_it_covers(tmp_path, write):
    write(source := write_tiles(tmp_path / "data"))
    found = labels_of(source)
    assert all(np.array_equal(found[name], part(LABELS, *corner)) for name, corner in CORNERS.items())


def test_a_photo_that_is_cut_takes_its_part_of_a_larger_mask(tmp_path):
    source = write_tiles(tmp_path / "data", {"d": (64, 48)}, "tile: 32")
    write_geotiff(source / "masks/county.tif", LABELS)
    assert np.array_equal(labels_of(source)["d-y000024-x000032"], LABELS[72:, 96:])


def test_a_photo_outside_the_mask_or_under_two_has_no_label(tmp_path):
    source = write_tiles(tmp_path / "data", {"b": (64, 0), "c": (0, 48)})
    write_geotiff(source / "masks/spring.tif", LABELS[:48])
    assert [line.partition(":")[0][-5:] for line in errors_of(source).splitlines()] == ["c.tif"]
    write_geotiff(source / "masks/autumn.tif", LABELS[:48])
    assert "b.tif" in errors_of(source)


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".tif"])
def test_tiles_that_world_files_place_stay_with_those_they_overlap(tmp_path, suffix):
    source = tmp_path / "data"
    for site, step in np.ndindex(5, 3):
        values, labels = make_field(bands=3, dtype="uint8", seed=3 * site + step)
        write_with_world_file(
            source / f"images/{site}-{step}{suffix}", values, grid(40 * step, 99 * site), crs=CRS
        )
        save(source, f"masks/{site}-{step}.png", labels)
    dataset = ingested(source)
    assert len({(id[0], split) for id, (split, _) in by_id(dataset).items()}) == 5
    assert (dataset.sizes(), dataset.manifest.levels.pixel_size) == ({"train": 12, "val": 3}, 0.5)


def test_gdals_jpeg_2000_is_ingested_in_its_colours(tmp_path):
    write_jp2(tmp_path / "data/images/a.jp2", VALUES)
    save(tmp_path, "data/masks/a.png", LABELS)
    assert np.array_equal(by_id(ingested(tmp_path / "data"))["a"][1].image, VALUES)


def test_what_a_sidecar_states_is_stored_with_the_photo_and_a_change_is_noticed(tmp_path):
    source = tmp_path / "data"
    values = VALUES[..., ::-1].copy()
    values[:5] = 7
    save(source, "masks/a.png", LABELS)
    (source / "images").mkdir()
    tifffile.imwrite(source / "images/a.tif", values)
    assert np.array_equal(labels_of(source)["a"], LABELS)
    bands = "".join(
        f'<PAMRasterBand band="{number}"><Description>{name}</Description>'
        "<NoDataValue>7</NoDataValue></PAMRasterBand>"
        for number, name in enumerate(["blue", "green", "red"], 1)
    )
    save(source, "images/a.tif.aux.xml", f"<PAMDataset>{bands}</PAMDataset>")
    images = ingested(source).images(["train"])
    assert (images[0].labels[:5] == VOID).all()
    assert np.array_equal(np.asarray(images[0].image)[5:], VALUES[5:])
    assert decode_raster(images.row(0)[1]["image"]).no_data == 7
