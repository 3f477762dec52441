"""The side of a pixel in the world. In memory it is in metres."""

import json
import math
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from scenelab.models.errors import InputError

METRES = {"nm": 1e-9, "µm": 1e-6, "mm": 1e-3, "cm": 1e-2, "m": 1.0, "km": 1e3, "ft": 0.3048}
SPELLINGS = {"um": "µm", "μm": "µm", "\\u00b5m": "µm", "micron": "µm", "microns": "µm"}
LARGEST_FROM_DENSITY = 5e-6  # a coarser density is for printing, or a scanner's
TOLERANCE = 1.05  # sizes within this factor are one size
MOST_ZOOM = 16
PIXEL_SIZE_FIX = "if its own is wrong, give the right one with --pixel-size, or in dataset.yaml."


class PixelSizeError(ValueError):
    """A photo's pixels are too unlike a model's to be resampled."""


def parse_length(text: str) -> float | None:
    """Returns the metres in a text such as `0.1 um` or `0,6m`, or None if it is no length."""
    match = re.fullmatch(r"(\d*[.,]?\d+(?:e[-+]?\d+)?)\s*(\S+)", text.strip().lower())
    unit = match and METRES.get(SPELLINGS.get(match[2], match[2]))
    length = float(match[1].replace(",", ".")) * unit if match and unit else 0
    return length if 0 < length < math.inf else None


def usual_unit(pixel_size: float) -> str:
    return "m" if pixel_size >= 0.01 else "mm" if pixel_size >= 1e-4 else "µm"


def length_text(metres: float) -> str:
    return f"{metres / METRES[usual_unit(metres)]:.4g} {usual_unit(metres)}"


def zoom_between(size: float | None, wanted: float | None) -> float:
    """Returns the zoom that turns pixels of this `size` into the `wanted` ones, or 1 if either is unknown."""
    if not size or not wanted or 1 / TOLERANCE <= size / wanted <= TOLERANCE:
        return 1
    if not 1 / MOST_ZOOM <= size / wanted <= MOST_ZOOM:
        raise PixelSizeError(
            f"its pixels measure {length_text(size)}, and those of the training photos {length_text(wanted)}."
        )
    return size / wanted


def converted(size: float | None, stated: float | None, wanted: float | None) -> float | None:
    """Converts a size that came from a file, which is `stated` in one measure and `wanted` in another.

    A size that is unlike the file's came from elsewhere, such as a sidecar, and stays as it is.
    """
    if not size or not stated or stated == wanted or not 1 / TOLERANCE <= size / stated <= TOLERANCE:
        return size
    return wanted and size / stated * wanted


@contextmanager
def pixel_size_of(photo: object) -> Iterator[None]:
    """Explains a `PixelSizeError`, with the photo's name."""
    try:
        yield
    except PixelSizeError as error:
        raise InputError(photo, str(error), PIXEL_SIZE_FIX) from error


def tiff_pixel_size(page: Any) -> float | None:
    """Reads a tifffile page's pixel size from the tags of OME or ImageJ, or from its density."""
    if page.is_geotiff:  # its place on the map tells
        return None
    if 'PhysicalSizeX="' in page.description:
        return _ome_length(page.description, "X")
    pixels, units = page.tags.valueof("XResolution", (0, 0))
    if not pixels or not units:
        return None
    if page.is_imagej and (unit := re.search(r"^unit=(.+)", page.description, re.MULTILINE)):
        return parse_length(f"{units / pixels} {unit[1]}")
    length = units / pixels * {2: 0.0254, 3: 0.01}.get(page.resolutionunit, math.inf)
    return length if length <= LARGEST_FROM_DENSITY else None


def tiff_pixel_aspect(page: Any) -> float:
    """Returns a pixel's area over the square of `tiff_pixel_size`. It is not 1 if the pixels are oblong."""
    if page.is_geotiff:  # whose size is that of a square with the same area
        return 1
    if width := _ome_length(page.description, "X"):
        return (_ome_length(page.description, "Y") or width) / width
    (columns, width), (rows, height) = (page.tags.valueof(f"{axis}Resolution", (0, 0)) for axis in "XY")
    return height * columns / (rows * width) if columns and width and rows and height else 1


def _ome_length(description: str, axis: str) -> float | None:
    size = re.search(f'PhysicalSize{axis}="([^"]+)"', description)
    unit = re.search(f'PhysicalSize{axis}Unit="([^"]+)"', description)
    return size and parse_length(f"{size[1]} {unit[1] if unit else 'µm'}")


def sidecar_pixel_aspect(sidecar: Path) -> float:
    """Returns a pixel's height over its width, by a file that `sidecar_pixel_size` has found."""
    try:
        width, height = map(float, json.loads(sidecar.read_bytes())["PixelSize"][:2])
    except (ValueError, TypeError):
        return 1
    return height / width if 0 < height < math.inf else 1


def sidecar_pixel_size(photo: Path) -> tuple[float, Path] | None:
    """Returns the size that a BIDS sidecar states, and its path. A shorter name serves several photos."""
    parts = photo.name.partition(".")[0].split("_")
    for name in dict.fromkeys("_".join([*parts[:n], parts[-1]]) for n in reversed(range(len(parts)))):
        try:
            path = photo.with_name(f"{name}.json")
            content = json.loads(path.read_bytes())
            if size := parse_length(f"{content['PixelSize'][0]} {content['PixelSizeUnits']}"):
                return size, path
        except RecursionError:
            raise InputError(path, "this JSON nests too deeply.", "correct it, or delete it.") from None
        except (OSError, ValueError, LookupError, TypeError):  # there is none, or it is another kind of file
            continue
    return None
