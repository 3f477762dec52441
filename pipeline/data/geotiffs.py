"""The GeoTIFFs that `predict` writes: tiled, compressed, and in the same place as their photo."""

import hashlib
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

from scenelab.models.images.georeference import Place, opened_raster
from scenelab.models.images.labels import VOID, Colour, LabelMap

STRIP_PIXELS = 4 << 20
BLOCK = 256  # the side of GDAL's tiles


@contextmanager
def new_geotiff(path: Path, like: Any, bands: int = 1, palette: list[Colour] | None = None) -> Iterator[Any]:
    """Yields an open file, which appears at `path` when it is whole. With a `palette`, it holds labels."""
    import rasterio

    dtype = "uint16" if palette and len(palette) > 255 else "uint8"
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    points, points_crs = like.gcps
    crs = like.crs or (own.system if (own := Place.of(like)) else None) or None
    place = {"gcps": points, "crs": points_crs} if points else {"crs": crs, "transform": like.transform}
    layout = {"height": like.height, "width": like.width, "count": bands, "dtype": dtype, "rpcs": like.rpcs}
    storage = {"tiled": True, "compress": "deflate", "zlevel": 6 if palette else 1, "bigtiff": "if_safer"}
    no_data = np.iinfo(dtype).max if palette else None
    try:
        with rasterio.open(partial, "w+", "GTiff", nodata=no_data, **place, **layout, **storage) as file:
            if palette:
                file.write_colormap(1, dict(enumerate(palette)))
            yield file
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def pixel_digest(file: Any) -> str:
    """Returns a digest of an open file's values, whatever its blocks and its compression."""
    total = hashlib.sha256()
    for top, left in product(range(0, file.height, BLOCK), range(0, file.width, BLOCK)):
        window = (top, min(top + BLOCK, file.height)), (left, min(left + BLOCK, file.width))
        total.update(file.read(window=window).data)
    return total.hexdigest()[:24]


def label_strips(path: Path) -> Iterator[LabelMap]:
    """Yields the labels in strips of whole rows, from the top down."""
    with opened_raster(path) as file:
        rows = max(1, STRIP_PIXELS // file.width)
        for top in range(0, file.height, rows):
            values = file.read(1, window=((top, min(top + rows, file.height)), (0, file.width)))
            yield np.where(values == file.nodata, VOID, values.astype(np.int16))
