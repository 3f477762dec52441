"""Opening a source's pictures, so that any failure names the file."""

import io
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path

import numpy as np
from PIL import Image, UnidentifiedImageError

from scenelab.models.errors import InputError
from scenelab.models.images.band_names import OtherBandsError
from scenelab.models.images.other_formats import other_format
from scenelab.models.images.pixel_sizes import PIXEL_SIZE_FIX, PixelSizeError
from scenelab.models.images.rasters import (
    MOST_PIXELS,
    UPRIGHT,
    Raster,
    SeveralPicturesError,
    decode_raster,
    with_gdal_sidecars,
)
from scenelab.models.photos import BANDS_FIX
from scenelab.pipeline.formats.problems import (
    OtherBands,
    OtherPixelSize,
    TooLarge,
    Turned,
    Unreadable,
    remark,
)
from scenelab.pipeline.formats.tree import files
from scenelab.pipeline.formats.windows import current_window, read_window, tiff_header

# Its complaints name no file. One that matters ends in an exception, which is reported.
logging.getLogger("tifffile").setLevel(logging.CRITICAL)


@contextmanager
def decoding(path: Path) -> Iterator[None]:
    """Names the file when a decoder gives up, whichever exception it chooses."""
    try:
        yield
    except InputError:
        raise
    except OtherBandsError as error:
        raise OtherBands(path, str(error), BANDS_FIX) from error
    except PixelSizeError as error:
        raise OtherPixelSize(path, str(error), PIXEL_SIZE_FIX) from error
    except Image.DecompressionBombError as error:
        raise too_large(path) from error
    except SeveralPicturesError as error:
        fix = "save each as a file of its own. If they are one photo's bands, save them in one page."
        raise Unreadable(path, "it holds several pictures.", fix) from error
    except Exception as error:
        reason = "no known picture format" if isinstance(error, UnidentifiedImageError) else str(error)
        damaged = f"cannot be decoded ({reason}).", "replace it with a whole copy, or save it again as PNG."
        raise Unreadable(path, *other_format(path) or damaged) from error


def too_large(path: Path) -> TooLarge:
    fix = "save it and its mask as TIFF, which is read in tiles, or shrink it."
    return TooLarge(path, f"its image has more than {MOST_PIXELS:,} pixels.", fix)


def open_raster(path: Path, encoded: bytes) -> Raster:
    if path.suffix.lower() == ".npy":
        raise Unreadable(path, "only masks may be NumPy files.", "save the photo as TIFF or PNG.")
    with decoding(path):
        return decode_raster(encoded)


def open_label(path: Path) -> Raster:
    """Decodes a picture, a NumPy file, or a matrix as text. For a tile, only its window."""
    if not (window := current_window()):
        raster = _whole_label(path)
    elif (header := tiff_header(path)) and header.has_windows:
        with decoding(path):
            raster = decode_raster(read_window(path, window))
    else:
        raster = kept_label(path).cropped(*(slice(*span) for span in window.spans()))
    if raster.orientation > UPRIGHT:
        remark(turned(path, raster.orientation))
    return raster


def kept_label(path: Path) -> Raster:
    """Decodes a label that cannot be read by windows, once for all its tiles."""
    with decoding(path):
        return _kept_label(path, path.stat().st_mtime_ns)


@lru_cache(2)
def _kept_label(path: Path, changed: int) -> Raster:
    return _whole_label(path)


def _whole_label(path: Path) -> Raster:
    with decoding(path):
        if path.suffix.lower() == ".npy":
            values = np.load(io.BytesIO(files.read_bytes(path)), allow_pickle=False)
            is_wrapped = values.ndim == 3 and values.shape[0] == 1 and values.shape[2] > 1
            return Raster.of_array(values[0] if is_wrapped else values)
        if path.suffix.lower() in files.TEXT_MATRICES:
            rows = [line.replace(",", " ").replace(";", " ") for line in files.read_lines(path)]
            if not (rows := [row for row in rows if row.partition("#")[0].strip()]):
                raise ValueError("it holds no numbers")
            return Raster.of_array(np.loadtxt(rows, ndmin=2, quotechar='"'))
        return with_gdal_sidecars(decode_raster(files.read_bytes(path)), path)


def photo_shape(path: Path, encoded: bytes, exif: str | None) -> tuple[int, int]:
    """Returns height and width as the labelling tool saw them, for a label that states no size."""
    raster = open_raster(path, encoded)
    if raster.orientation > UPRIGHT and exif is None:
        remark(turned(path, raster.orientation))
    return raster.size if exif == "ignored" and raster.orientation > 4 else raster.size[::-1]


def turned(path: Path, orientation: int) -> Turned:
    return Turned(
        path,
        f"its EXIF orientation ({orientation}) turns or mirrors it, and its partner is not turned with it.",
        "look at it on the page. In dataset.yaml, write `exif: applied` if the labelling tool showed "
        "the photos upright, or `exif: ignored` if it showed them as they are stored.",
    )
