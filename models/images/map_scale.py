"""The size on the ground of a GeoTIFF's pixels. A projection stretches lengths, and degrees are no length."""

import io
import math
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

PROJECTED, GEOGRAPHIC = 1, 2  # a GeoTIFF's model types
EPSG_UNITS = {9001: 1.0, 9002: 0.3048, 9003: 1200 / 3937}
DEGREES = 9102
USER_DEFINED = 32767
GEO_KEY_TAGS = (34735, 34736, 34737)
WEB_MERCATOR = 3857
WEB_MERCATOR_CODES = (3785, 3857)
WEB_MERCATOR_NAMES = ("pseudo-mercator", "pseudo_mercator", "web_mercator", "mercator_auxiliary", "google")
RADIUS, ECCENTRICITY_SQUARED = 6_378_137, 0.00669437999014  # of WGS 84
GRID = 1000  # map units. A projection's scale is measured on this grid, so that neighbouring tiles share it
LEAST_STRETCH = 1.03  # UTM and national grids stay within this, and their lengths are taken as they are


class MapPixel(NamedTuple):
    """The side of a square with a pixel's area, in metres."""

    ground: float | None
    projected: float | None
    """As the map's own units give it. None for degrees."""

    @property
    def is_stretched(self) -> bool:
        return self.ground != self.projected


def map_pixel(page: Any) -> MapPixel:
    """Measures the middle pixel of a GeoTIFF, which is given as a tifffile page."""
    keys = page.geotiff_tags
    area, x, y = _pixel_area_and_centre(keys, page.imagewidth / 2, page.imagelength / 2)
    if not 0 < area < math.inf or not math.isfinite(x + y):
        return MapPixel(None, None)
    if keys.get("GTModelTypeGeoKey") == GEOGRAPHIC:
        is_on_earth = abs(x) <= 360 and abs(y) < 90 and keys.get("GeogAngularUnitsGeoKey", DEGREES) == DEGREES
        return MapPixel(math.sqrt(area * _square_degree(y)) if is_on_earth else None, None)
    system = _projection(page)
    unit = EPSG_UNITS.get(keys.get("ProjLinearUnitsGeoKey")) or _unit_of(system)
    if not unit or (keys.get("GTModelTypeGeoKey") != PROJECTED and system != WEB_MERCATOR):
        return MapPixel(None, None)
    projected = math.sqrt(area) * unit
    ground_unit = _ground_unit(system, round(x / GRID) * GRID, round(y / GRID) * GRID) or unit
    if system != WEB_MERCATOR and 1 / LEAST_STRETCH <= unit / ground_unit <= LEAST_STRETCH:
        return MapPixel(projected, projected)
    return MapPixel(math.sqrt(area) * ground_unit, projected)


def _pixel_area_and_centre(keys: dict[str, Any], column: float, row: float) -> tuple[float, float, float]:
    """In the map's units. The area is 0 if the file states none."""
    if scale := keys.get("ModelPixelScale"):
        tie_column, tie_row, _, x, y, _ = np.ravel(keys.get("ModelTiepoint", [0] * 6))[:6].tolist()
        x += (column - tie_column) * scale[0]
        y -= (row - tie_row) * scale[1]
        return abs(scale[0] * scale[1]), x, y
    if matrix := keys.get("ModelTransformation"):
        (a, b, _, x), (c, d, _, y) = matrix[:2]
        return abs(a * d - b * c), x + a * column + b * row, y + c * column + d * row
    return 0, 0, 0


def _projection(page: Any) -> int | str:
    """Its EPSG code, or else its WKT. ArcGIS and older tools give Web Mercator by its name alone."""
    keys = page.geotiff_tags
    code = int(keys.get("ProjectedCSTypeGeoKey") or 0)
    citation = f"{keys.get('GTCitationGeoKey')} {keys.get('PCSCitationGeoKey')}".casefold()
    is_web_mercator = code in WEB_MERCATOR_CODES or any(name in citation for name in WEB_MERCATOR_NAMES)
    if is_web_mercator:
        return WEB_MERCATOR
    if code not in (0, USER_DEFINED) or not keys.get("ProjLinearUnitsGeoKey"):
        return code
    tags = [page.tags[number] for number in GEO_KEY_TAGS if number in page.tags]
    return _as_wkt(tuple((tag.code, tag.dtype, tag.count, tag.value) for tag in tags)) or code


@lru_cache
def _as_wkt(tags: tuple[Any, ...]) -> str | None:
    """Lets GDAL read a projection's parameters, from a TIFF of one pixel with these tags."""
    import tifffile

    try:
        from rasterio import MemoryFile

        placed: list[Any] = [*tags, (33550, "d", 3, (2, 2, 0)), (33922, "d", 6, (0, 0, 0, 1, 1, 0))]
        tifffile.imwrite(content := io.BytesIO(), np.zeros((1, 1), np.uint8), extratags=placed)
        with MemoryFile(content.getvalue()) as memory, memory.open(driver="GTiff") as file:
            return str(file.crs.to_wkt())
    except Exception:  # rasterio is missing, or the tags state no projection
        return None


@lru_cache
def _unit_of(system: int | str) -> float | None:
    """In metres. A GeoTIFF need not repeat the unit that its EPSG code implies."""
    if system == WEB_MERCATOR:
        return 1.0
    try:
        from rasterio.crs import CRS

        return CRS.from_user_input(system).linear_units_factor[1]
    except (ImportError, ValueError):
        return None


@lru_cache(4096)
def _ground_unit(system: int | str, x: float, y: float) -> float | None:
    """The metres on the ground that one unit of the map covers at this place, if that can be found."""
    corners = _in_degrees(system, np.array([x, x + 1, x]), np.array([y, y, y + 1]))
    if corners is None or not np.isfinite(corners).all():
        return None
    steps = (corners[:, 1:] - corners[:, :1] + 180) % 360 - 180
    return math.sqrt(abs(np.linalg.det(steps)) * _square_degree(corners[1, 0])) or None


def _in_degrees(system: int | str, xs: np.ndarray, ys: np.ndarray) -> np.ndarray | None:
    """Longitudes and latitudes [2, N]. Any projection but Web Mercator needs rasterio."""
    if system == WEB_MERCATOR:
        return np.degrees([xs / RADIUS, np.arcsin(np.tanh(ys / RADIUS))])
    try:
        from rasterio import CRS, Env
        from rasterio.warp import transform

        with Env():
            return np.array(transform(CRS.from_user_input(system), "EPSG:4326", xs, ys))
    except Exception:  # rasterio is missing, the code is unknown, or the place is off the map
        return None


def _square_degree(latitude: float) -> float:
    """Its area on the ellipsoid, in m²."""
    angle = math.radians(latitude)
    flattening = (1 - ECCENTRICITY_SQUARED) / (1 - ECCENTRICITY_SQUARED * math.sin(angle) ** 2) ** 2
    return math.radians(RADIUS) ** 2 * flattening * math.cos(angle)
