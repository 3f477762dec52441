"""Reading a part of a raster that is too large for memory. It needs the extra `geo`."""

import math
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from importlib.util import find_spec
from itertools import pairwise, product
from pathlib import Path
from typing import Any, NamedTuple

from scenelab.models.errors import InputError
from scenelab.models.images.pixel_sizes import tiff_pixel_aspect, tiff_pixel_size
from scenelab.models.images.rasters import MOST_PIXELS, UPRIGHT, ends_in_alpha
from scenelab.pipeline.formats.footprints import Footprint, tiff_footprint

TIFFS = (".tif", ".tiff")
LARGE_PIXELS = 2048**2
TILE = 1024
PLAIN_COLOURS = 1, 2, 3  # TIFF's grey from black, RGB, and palette
CACHE_BYTES = 256 << 20  # GDAL would take a twentieth of the memory

warnings.filterwarnings("ignore", "Dataset has no geotransform|The given matrix is equal to Affine.identity")


class Window(NamedTuple):
    top: int
    left: int
    height: int
    width: int

    @classmethod
    def from_slices(cls, rows: slice, columns: slice) -> "Window":
        return cls(rows.start, columns.start, rows.stop - rows.start, columns.stop - columns.start)

    def spans(self) -> tuple[tuple[int, int], tuple[int, int]]:
        """Returns it as rasterio takes it."""
        return (self.top, self.top + self.height), (self.left, self.left + self.width)


def windows(height: int, width: int, side: int = TILE) -> list[Window]:
    """Returns the parts in which a large raster is stored. They are of nearly one size, without overlap."""
    rows, columns = (
        pairwise([length * part // count for part in range(count + 1)])
        for length, count in ((height, math.ceil(height / side)), (width, math.ceil(width / side)))
    )
    return [Window(a, c, b - a, d - c) for (a, b), (c, d) in product(rows, columns)]


_window: ContextVar[Window | None] = ContextVar("window", default=None)


@contextmanager
def within(window: Window) -> Iterator[None]:
    """Makes this thread read only this part of label files, whichever layout's reader opens them."""
    token = _window.set(window)
    try:
        yield
    finally:
        _window.reset(token)


def current_window() -> Window | None:
    return _window.get()


class Header(NamedTuple):
    size: tuple[int, int]
    """Height and width."""
    bands: int
    """Without alpha."""
    has_windows: bool
    """Whether GDAL's windows are parts of what decoding it whole gives. A stack's are not."""
    is_georeferenced: bool
    """False for one that is not stored upright, as GDAL ignores an orientation."""
    pixel_size: float | None
    footprint: Footprint | None = None
    pixel_aspect: float = 1


def tiff_header(path: Path) -> Header | None:
    """Reads a TIFF's header. Returns None for any other file, or a damaged one."""
    if path.suffix.lower() not in TIFFS:
        return None
    import tifffile

    try:
        with tifffile.TiffFile(path) as file:
            page = file.pages.first
            is_upright = page.tags.valueof("Orientation", UPRIGHT) == UPRIGHT
            is_one_page = not any(p.shape == page.shape and not p.aspage().is_mask for p in file.pages[1:3])
            is_plain = page.photometric in PLAIN_COLOURS or page.compression == tifffile.COMPRESSION.JPEG
            is_plain &= page.bitspersample >= 8 or page.imagelength * page.imagewidth > MOST_PIXELS
            return Header(
                (page.imagelength, page.imagewidth),
                page.samplesperpixel - ends_in_alpha(page),
                is_upright and is_one_page and is_plain,
                page.is_geotiff and is_upright,
                tiff_pixel_size(page),
                tiff_footprint(page),
                tiff_pixel_aspect(page),
            )
    except Exception:  # reading it will explain why
        return None


def has_rasterio() -> bool:
    return find_spec("rasterio") is not None


def require_geo(path: Path, why: str, packages: tuple[str, ...] = ("rasterio",)) -> None:
    if missing := [name for name in packages if find_spec(name) is None]:
        fix = f"run `pip install {' '.join(missing)}`, or install scenelab with its extra `geo`."
        raise InputError(path, f"{why}, which needs {' and '.join(missing)}.", fix)


@contextmanager
def opened_raster(path: Path) -> Iterator[Any]:
    """Opens a TIFF. The driver is named, as GDAL would otherwise follow a file that points to others."""
    require_geo(path, "it is read in tiles")
    import rasterio

    with (
        rasterio.Env(GDAL_CACHEMAX=CACHE_BYTES, GDAL_TIFF_INTERNAL_MASK=True),
        rasterio.open(path, driver="GTiff") as source,
    ):
        yield source


def read_window(path: Path, window: Window) -> bytes:
    with opened_raster(path) as source:
        return window_as_tiff(source, window, compress="zstd", zstd_level=1, predictor=2)


def window_as_tiff(source: Any, window: Window, **options: object) -> bytes:
    """Returns the window as a TIFF, with the values, no-data, palette and place that it has in `source`."""
    from rasterio import MemoryFile
    from rasterio.enums import ColorInterp, MaskFlags

    values = source.read(window=window.spans())
    kinds = source.colorinterp
    options["alpha"] = "unspecified"
    options["photometric"] = (
        "rgb" if len(kinds) > 2 else "palette" if kinds[0] == ColorInterp.palette else "minisblack"
    )
    place = {"crs": source.crs, "transform": source.window_transform(window.spans())} if source.crs else {}
    with MemoryFile() as memory:
        shape = {"count": source.count, "height": window.height, "width": window.width, "dtype": values.dtype}
        with memory.open(driver="GTiff", nodata=source.nodata, **shape, **place, **options) as tile:
            if kinds[0] == ColorInterp.palette:
                tile.write_colormap(1, source.colormap(1))
            if ColorInterp.red in kinds[1:] or ColorInterp.blue in kinds[:2]:  # a stated order of bands
                tile.colorinterp = kinds
            elif kinds[-1] == ColorInterp.alpha:
                tile.colorinterp = [*tile.colorinterp[:-1], ColorInterp.alpha]
            if any(source.descriptions):
                tile.descriptions = source.descriptions
            tile.write(values)
            if source.mask_flag_enums[0] == [MaskFlags.per_dataset]:
                tile.write_mask(source.read_masks(1, window=window.spans()))
        return memory.read()
