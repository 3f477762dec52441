"""The size on the ground of a map's pixels. A projection stretches lengths, and degrees are no length."""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from scenelab.models.images.georeference import WEB_MERCATOR, Place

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


def map_pixel(place: Place) -> MapPixel:
    """Measures the pixel in a picture's middle."""
    side = math.sqrt(abs(place.transform.determinant))
    x, y = place.transform @ (place.shape[1] / 2, place.shape[0] / 2)
    system = place.system
    unit, is_in_degrees = _unit_of(system)
    if is_in_degrees and abs(x) <= 360 and abs(y) < 90:
        return MapPixel(side * math.sqrt(_square_degree(y)), None)
    if not unit:
        return MapPixel(None, None)
    ground_unit = _ground_unit(system, round(x / GRID) * GRID, round(y / GRID) * GRID) or unit
    if system != WEB_MERCATOR and 1 / LEAST_STRETCH <= unit / ground_unit <= LEAST_STRETCH:
        ground_unit = unit
    return MapPixel(side * ground_unit, side * unit)


@lru_cache
def _unit_of(system: str) -> tuple[float | None, bool]:
    """Returns the metres in a projection's unit, and whether the system is in degrees instead."""
    from rasterio import CRS

    crs = CRS.from_user_input(system) if system else CRS()
    is_in_degrees = crs.is_geographic and math.isclose(crs.units_factor[1], math.radians(1))
    return crs.linear_units_factor[1] if crs.is_projected else None, is_in_degrees


@lru_cache(4096)
def _ground_unit(system: str, x: float, y: float) -> float | None:
    """The metres on the ground that one unit of the map covers at this place, if that can be found."""
    from rasterio.warp import transform

    try:
        corners = np.array(transform(system, "EPSG:4326", [x, x + 1, x], [y, y, y + 1]))
    except Exception:  # the place is off the map, and GDAL's errors have no public type
        return None
    if not np.isfinite(corners).all():
        return None
    steps = (corners[:, 1:] - corners[:, :1] + 180) % 360 - 180
    return math.sqrt(abs(np.linalg.det(steps)) * _square_degree(corners[1, 0])) or None


def _square_degree(latitude: float) -> float:
    """Its area on the ellipsoid, in m²."""
    angle = math.radians(latitude)
    flattening = (1 - ECCENTRICITY_SQUARED) / (1 - ECCENTRICITY_SQUARED * math.sin(angle) ** 2) ** 2
    return math.radians(RADIUS) ** 2 * flattening * math.cos(angle)
