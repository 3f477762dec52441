"""A picture has the place that GDAL finds, in its own tags or beside it."""

import numpy as np
import pytest
from PIL import Image
from rasterio import Affine
from rasters import CRS, grid, make_field, write_geotiff, write_jp2, write_mask_beside, write_with_world_file

from scenelab.models.errors import InputError
from scenelab.models.images.georeference import Place, read_place
from scenelab.models.images.rasters import decode_raster
from scenelab.models.photos import read_photo, read_picture

RGB = make_field(bands=3, dtype="uint8")[0]


@pytest.mark.parametrize(
    ("name", "ending"),
    [
        ("a.tif", ".tfw"),
        ("A.TIF", ".TFW"),
        ("a.jpg", ".jgw"),
        ("a.jpeg", ".jgw"),
        ("a.png", ".pngw"),
        ("a.bmp", ".wld"),
    ],
)
def test_a_world_file_gives_the_place_and_its_prj_the_pixel_size(tmp_path, name, ending):
    path = write_with_world_file(tmp_path / name, RGB, ending=ending)
    assert (read_place(path), read_picture(path).pixel_size) == (Place("", grid(), (48, 64)), None)
    write_with_world_file(path, RGB, ending=ending, crs=CRS)
    assert (read_place(path), read_picture(path).pixel_size) == (Place(CRS, grid(), (48, 64)), 0.5)


@pytest.mark.parametrize("transform", [Affine.identity(), Affine(0, 0, 5, 0, 0, 5)])
def test_a_placeholder_is_no_place(tmp_path, transform):
    assert read_place(write_geotiff(tmp_path / "a.tif", RGB, transform=transform)) is None


@pytest.mark.parametrize("dtype", ["uint8", "uint16"])
@pytest.mark.parametrize("bands", [1, 3, 4, 6])
def test_gdals_jpeg_2000_keeps_its_values_and_its_place(tmp_path, bands, dtype):
    values = make_field(bands=bands, dtype=dtype)[0]
    encoded = write_jp2(tmp_path / "a.jp2", values).read_bytes()
    raster = decode_raster(encoded)
    assert np.array_equal(raster.values(), values)
    assert (raster.place, raster.pixel_size) == (Place(CRS, grid(), (48, 64)), 0.5)
    with pytest.raises(Image.DecompressionBombError):
        decode_raster(encoded, most_pixels=1000)


def test_a_mask_beside_a_photo_is_read_unless_it_points_to_other_files(tmp_path):
    path = write_geotiff(tmp_path / "a.tif", RGB)
    write_mask_beside(path, RGB[..., 0] > 100)
    assert np.array_equal(read_photo(path)[1], RGB[..., 0] <= 100)
    (tmp_path / "a.tif.msk").write_text('<VRTDataset rasterXSize="64" rasterYSize="48"></VRTDataset>')
    with pytest.raises(InputError, match=r"a\.tif\.msk beside it is no mask"):
        read_photo(path)
