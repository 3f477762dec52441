"""Reading a part of a raster that is too large for memory."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from itertools import pairwise, product
from pathlib import Path
from typing import Any, NamedTuple

from scenelab.models.images.georeference import Place, opened_raster
from scenelab.models.images.pixel_sizes import tiff_pixel_aspect, tiff_pixel_size
from scenelab.models.images.rasters import MOST_PIXELS, UPRIGHT, ends_in_alpha

TIFFS = (".tif", ".tiff")
LARGE_PIXELS = 2048**2
TILE = 1024
RAW = 1  # TIFF's code for no compression
PLAIN_COLOURS = 1, 2, 3  # TIFF's grey from black, RGB, and palette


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
current_window = _window.get


@contextmanager
def within(window: Window) -> Iterator[None]:
    """Makes this thread read only this part of label files, whichever layout's reader opens them."""
    token = _window.set(window)
    try:
        yield
    finally:
        _window.reset(token)


class Header(NamedTuple):
    size: tuple[int, int]
    """Height and width."""
    bands: int
    """Without alpha."""
    has_windows: bool
    """Whether GDAL's windows are parts of what decoding it whole gives. A stack's are not."""
    is_upright: bool
    pixel_size: float | None
    """Where no place on the map gives it."""
    pixel_aspect: float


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
            size = page.imagelength, page.imagewidth
            is_plain &= page.bitspersample >= 8 or math.prod(size) > MOST_PIXELS
            bands = page.samplesperpixel - ends_in_alpha(page)
            is_whole = len(page.dataoffsets) == math.prod(page.chunked)  # GDAL would fill gaps with black
            is_whole &= page.compression != RAW or page.is_tiled or 8 * max(page.databytecounts) >= size[1]
            can_cut = is_upright and is_one_page and is_plain and is_whole
            return Header(size, bands, can_cut, is_upright, tiff_pixel_size(page), tiff_pixel_aspect(page))
    except Exception:  # reading it will explain why
        return None


def read_window(path: Path, window: Window) -> bytes:
    with opened_raster(path) as source:
        return window_as_tiff(source, window, compress="zstd", zstd_level=1, predictor=2)


def window_as_tiff(source: Any, window: Window, **options: object) -> bytes:
    """Returns the window as a TIFF, with the values, no-data, palette and place that it has in `source`."""
    from rasterio import MemoryFile
    from rasterio.enums import ColorInterp, MaskFlags

    values = source.read(window=window.spans())
    kinds = source.colorinterp
    single = "palette" if kinds[0] == ColorInterp.palette else "minisblack"
    options |= {"alpha": "unspecified", "photometric": "rgb" if len(kinds) > 2 else single}
    if place := Place.of(source):
        options |= {"crs": place.system or None, "transform": source.window_transform(window.spans())}
    with MemoryFile() as memory:
        shape = {"count": source.count, "height": window.height, "width": window.width, "dtype": values.dtype}
        with memory.open(driver="GTiff", nodata=source.nodata, **shape, **options) as tile:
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
