"""Synthetic aerial pictures, in which only the last band tells the classes apart."""

import numpy as np
import rasterio
import tifffile
from affine import dumpsw
from PIL import Image
from rasterio.transform import from_origin

CRS, WEST, NORTH = "EPSG:32617", 500_000, 4_300_000


def make_field(height=48, width=64, seed=0, bands=4, dtype="uint16"):
    """Values [H, W, bands], and labels."""
    rng = np.random.default_rng(seed)
    coarse = rng.normal(size=(height // 12 + 1, width // 12 + 1)).astype(np.float32)
    labels = (np.asarray(Image.fromarray(coarse).resize((width, height))) > 0).astype(np.uint8)
    values = rng.uniform(40, 200, (height, width, bands))
    values[..., -1] = rng.uniform(40, 100, labels.shape) + 100 * labels
    return (values * {"uint8": 1, "float32": 0.001}.get(dtype, 20)).astype(dtype), labels


def write_geotiff(path, values, pixel=0.5, names=None, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    values = np.moveaxis(np.atleast_3d(values), 2, 0)
    count, height, width = values.shape
    options = {"crs": CRS, "transform": from_origin(WEST, NORTH, pixel, pixel)} | options
    with rasterio.open(path, "w", "GTiff", width, height, count, dtype=values.dtype, **options) as file:
        file.write(values)
        if names:
            file.descriptions = names
    return path


def web_mercator(latitude, pixel):
    """Options for a GeoTIFF at this latitude, whose pixels measure `pixel` in the map's units."""
    north = 6_378_137 * np.arcsinh(np.tan(np.radians(latitude)))
    return {"crs": "EPSG:3857", "transform": from_origin(1_190_000, north, pixel, pixel)}


def write_fields(root, sizes=None, yaml="", tags=None, **field):
    seeds = iter(range(1000))
    for split, count in (sizes or {"train": 4, "val": 2}).items():
        for number in range(count):
            values, labels = make_field(seed=next(seeds), **field)
            write_geotiff(root / split / "images" / f"{number}.tif", values, **(tags or {}))
            write_geotiff(root / split / "masks" / f"{number}.tif", labels)
    (root / "dataset.yaml").write_text(f"classes: [background, crop]\n{yaml}")
    return root


def grid(left=0, top=0, pixel=0.5):
    """A transform that starts this many pixels of half a metre from the usual corner."""
    return from_origin(WEST + left / 2, NORTH - top / 2, pixel, pixel)


def write_with_world_file(path, values, transform=None, ending=".wld", crs=None):
    """Saves a plain picture, which only the files beside it place."""
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix.lower() == ".tif":
        tifffile.imwrite(path, values, photometric="minisblack", planarconfig="contig")
    else:
        Image.fromarray(values).save(path)
    path.with_suffix(ending).write_text(dumpsw(transform or grid()))
    if crs:
        path.with_suffix(".prj").write_text(rasterio.CRS.from_user_input(crs).to_wkt(version="WKT1_ESRI"))
    return path


def write_jp2(path, values):
    path.parent.mkdir(parents=True, exist_ok=True)
    values = np.moveaxis(np.atleast_3d(values), 2, 0)
    options = {"crs": CRS, "transform": grid(), "reversible": True, "quality": 100, "dtype": values.dtype}
    with rasterio.open(path, "w", "JP2OpenJPEG", *values.shape[::-1], **options) as file:
        file.write(values)
    return path


def write_mask_beside(path, shown):
    """Writes GDAL's NAME.msk."""
    with rasterio.Env(GDAL_TIFF_INTERNAL_MASK=False), rasterio.open(path, "r+") as file:
        file.write_mask(shown)
    assert path.with_name(f"{path.name}.msk").is_file()
