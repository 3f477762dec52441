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
EPSG_UNITS = {9001: 1.0, 9002: 0.3048, 9003: 1200 / 3937}
PROJECTED = 1  # a GeoTIFF's model type, where coordinates are lengths and not degrees
LARGEST_FROM_DENSITY = 5e-6  # a coarser density is for printing, or a scanner's
TOLERANCE = 1.05  # sizes within this factor are one size
MOST_ZOOM = 16
PIXEL_SIZE_FIX = "if its own is wrong, give the right one with --pixel-size, or in dataset.yaml."


class PixelSizeError(ValueError):
    """A photo's pixels are too unlike a model's to be resampled."""


def parse_length(text: str) -> float | None:
    """Of a text such as `0.1 um` or `0,6m`."""
    match = re.fullmatch(r"(\d*[.,]?\d+(?:e[-+]?\d+)?)\s*(\S+)", text.strip().lower())
    unit = match and METRES.get(SPELLINGS.get(match[2], match[2]))
    length = float(match[1].replace(",", ".")) * unit if match and unit else 0
    return length if 0 < length < math.inf else None


def usual_unit(pixel_size: float) -> str:
    return "m" if pixel_size >= 0.01 else "mm" if pixel_size >= 1e-4 else "µm"


def length_text(metres: float) -> str:
    return f"{metres / METRES[usual_unit(metres)]:.4g} {usual_unit(metres)}"


def zoom_between(own: float | None, wanted: float | None) -> float:
    """The resizing that gives pixels of the size `own` the size `wanted`. It is 1 if either is unknown."""
    if not own or not wanted or 1 / TOLERANCE <= own / wanted <= TOLERANCE:
        return 1
    if not 1 / MOST_ZOOM <= own / wanted <= MOST_ZOOM:
        raise PixelSizeError(
            f"its pixels measure {length_text(own)}, and those of the training photos {length_text(wanted)}."
        )
    return own / wanted


@contextmanager
def pixel_size_of(photo: object) -> Iterator[None]:
    """Explains a `PixelSizeError`, with the photo's name."""
    try:
        yield
    except PixelSizeError as error:
        raise InputError(photo, str(error), PIXEL_SIZE_FIX) from error


def tiff_pixel_size(page: Any) -> float | None:
    """From the tags of a GeoTIFF, of OME, of ImageJ, or from a microscope's density. Of a tifffile page."""
    if page.is_geotiff:
        keys = page.geotiff_tags
        matrix, scale = keys.get("ModelTransformation"), keys.get("ModelPixelScale")
        area = matrix[0][0] * matrix[1][1] - matrix[0][1] * matrix[1][0] if matrix else None
        area = scale[0] * scale[1] if scale else area
        if not area or keys.get("GTModelTypeGeoKey") != PROJECTED:
            return None
        metres = EPSG_UNITS.get(keys.get("ProjLinearUnitsGeoKey")) or _unit_of(
            keys.get("ProjectedCSTypeGeoKey")
        )
        return metres and math.sqrt(abs(area)) * metres
    if size := re.search(r'PhysicalSizeX="([^"]+)"', page.description):
        unit = re.search(r'PhysicalSizeXUnit="([^"]+)"', page.description)
        return parse_length(f"{size[1]} {unit[1] if unit else 'µm'}")
    pixels, units = page.tags.valueof("XResolution", (0, 0))
    if not pixels or not units:
        return None
    if page.is_imagej and (unit := re.search(r"^unit=(.+)", page.description, re.MULTILINE)):
        return parse_length(f"{units / pixels} {unit[1]}")
    length = units / pixels * {2: 0.0254, 3: 0.01}.get(page.resolutionunit, math.inf)
    return length if length <= LARGEST_FROM_DENSITY else None


def _unit_of(system: int | None) -> float | None:
    """In metres. A GeoTIFF need not repeat the unit that its EPSG code implies."""
    try:
        from rasterio.crs import CRS

        return CRS.from_epsg(int(system or 0)).linear_units_factor[1]
    except (ImportError, ValueError):
        return None


def sidecar_pixel_size(photo: Path) -> tuple[float, Path] | None:
    """From a BIDS sidecar, with its path. One with fewer parts in its name serves several photos."""
    parts = photo.name.partition(".")[0].split("_")
    for name in dict.fromkeys("_".join([*parts[:n], parts[-1]]) for n in reversed(range(len(parts)))):
        try:
            content = json.loads((path := photo.with_name(f"{name}.json")).read_bytes())
            if size := parse_length(f"{content['PixelSize'][0]} {content['PixelSizeUnits']}"):
                return size, path
        except (OSError, ValueError, LookupError, TypeError):  # there is none, or it is another kind of file
            continue
    return None
