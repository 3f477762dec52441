import io

import numpy as np
import pytest
from PIL import Image
from rasters import write_geotiff
from readings import deep_png, planar, tiff

from scenelab.models.images.rasters import SeveralPicturesError, decode_raster
from scenelab.models.levels import Extent, Levels
from scenelab.models.photos import as_shown, extent, no_data_mask, photo_doubts, to_rgb

GREY = np.arange(256, dtype=np.uint8).reshape(8, 32)
SAVED = {
    "grey": (Image.fromarray(GREY), "PNG"),
    **{mode: (Image.fromarray(GREY).convert(mode), "TIFF") for mode in ("LA", "P", "RGBA", "CMYK", "I", "F")},
    "16 bits": (Image.fromarray(GREY.astype(np.uint16) * 257), "PNG"),
    "16-bit PGM": (Image.fromarray(GREY.astype(np.uint16) * 257), "PPM"),
    "floats up to 1": (Image.fromarray(GREY.astype(np.float32) / 255), "TIFF"),
}


@pytest.mark.parametrize(("picture", "format"), SAVED.values(), ids=SAVED)
def test_any_mode_or_depth_shows_the_same(picture, format):
    picture.save(file := io.BytesIO(), format)
    assert np.array_equal(as_shown(Image.open(file)), np.dstack([GREY] * 3))


def test_floats_of_no_known_scale_are_refused():
    with pytest.raises(ValueError, match="no known scale"):
        as_shown(Image.fromarray(GREY.astype(np.float32) - 9))


RGB = np.random.default_rng(0).integers(0, 256, (9, 7, 3), np.uint8)
DEEP = RGB * np.uint16(257)
FILES = {
    "planar 16 bits": planar(DEEP, photometric="rgb"),
    "big-endian 16 bits": tiff(DEEP, photometric="rgb", byteorder=">", compression="lzw", predictor=True),
    "planes tagged as grey": planar(RGB, photometric="minisblack", compression="zlib"),
    "ImageJ's channels": tiff(np.moveaxis(RGB, 2, 0), imagej=True, metadata={"axes": "CYX"}),
    "16-bit PNG": deep_png(DEEP),
    "12 bits in 16": tiff((RGB * (4095 / 255)).round().astype(np.uint16), photometric="rgb"),
    "64-bit integers": tiff(RGB.astype(np.int64), photometric="rgb"),
    "floats": tiff(RGB / 255, photometric="rgb"),
    "half floats": tiff(RGB.astype(np.float16), photometric="rgb"),
    "turned": tiff(np.rot90(DEEP), photometric="rgb", extratags=[(274, "H", 1, 6, True)]),
}


@pytest.mark.parametrize("content", FILES.values(), ids=FILES)
def test_deep_and_planar_files_show_their_colours(content):
    raster = decode_raster(content)
    assert np.array_equal(to_rgb(raster, Levels.choose([extent(raster)])), RGB)


@pytest.mark.parametrize("values", [GREY, GREY * np.uint16(257)])
def test_a_white_is_zero_photo_is_shown_as_viewers_show_it(values):
    raster = decode_raster(tiff(values, photometric="miniswhite"))
    assert np.array_equal(to_rgb(raster, Levels()).getchannel(0), 255 - GREY)


@pytest.mark.parametrize("hole", [np.nan, -9999, -3.4e38, 77])
def test_missing_data_is_black_and_does_not_stretch_the_range(hole):
    values = np.where(GREY == 100, hole, GREY / 255).astype(np.float32)
    raster = decode_raster(tiff(values, extratags=[(42113, "s", 0, "77", True)]))
    assert np.array_equal(to_rgb(raster, Levels.choose([extent(raster)])).getchannel(0), GREY * (GREY != 100))


@pytest.mark.parametrize(
    ("low", "high", "chosen"),
    [
        (3, 3900, (0, 4095)),
        (0, 25700, (0, 65535)),
        (0, 1.01, (0, 1)),
        (-1000, 3000, (-1024, 3072)),
        (29000, 31000, (28928, 31104)),
    ],
)
def test_the_range_is_round_and_holds_all_photos(low, high, chosen):
    assert Levels.choose([Extent(low, low, True), Extent(high, high, True), Extent(0, 255)]).deep == chosen


@pytest.mark.parametrize(
    ("values", "levels", "effect"),
    [
        (GREY * np.uint16(16), None, "nearly black"),
        (GREY * np.uint16(16), Levels(dim=250), "nearly black"),
        (GREY * np.uint16(16), Levels(deep=(0, 65535), dim=250), "nearly black"),
        (GREY * np.uint16(257), Levels(deep=(0, 4095)), "clipped"),
        (GREY, Levels(deep=(0, 4095)), "8 bits"),
        (GREY * np.uint16(16), Levels(deep=(0, 4095)), None),
        (GREY * np.uint16(257), Levels(), None),
        (GREY // 20, Levels(dim=10), None),
    ],
    ids=lambda value: "",
)
def test_levels_far_from_the_training_photos_are_a_doubt(values, levels, effect):
    doubts = photo_doubts(decode_raster(tiff(values)), levels)
    assert [effect in doubt for doubt in doubts] == [True] * bool(effect)


def test_a_stack_is_not_taken_for_bands():
    with pytest.raises(SeveralPicturesError):
        decode_raster(tiff(np.stack([GREY] * 5), photometric="minisblack"))


@pytest.mark.parametrize(
    ("dtype", "no_data"),
    [
        ("int16", 32767),
        ("int16", 9999),
        ("int32", 2**31 - 1),
        ("float32", -3.4028234663852886e38),
        ("float32", -0.1),
    ],
)
def test_the_stated_no_data_value_is_missing_and_zero_is_not(tmp_path, dtype, no_data):
    path = write_geotiff(tmp_path / "a.tif", np.array([[0, 5, no_data]], dtype), nodata=no_data)
    assert no_data_mask(decode_raster(path.read_bytes())).tolist() == [[False, False, True]]
