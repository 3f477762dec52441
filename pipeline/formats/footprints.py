"""Where a GeoTIFF lies on the map."""

import io
from typing import Any, NamedTuple

import numpy as np
from imagecodecs import tiff_check

RIM = 0.002  # the share of a side that is left out at each end, so that tiles which only touch stay apart


class Footprint(NamedTuple):
    """The rectangle around an image, in the units of its reference system."""

    system: str
    west: float
    south: float
    east: float
    north: float
    origin: tuple[float, float]
    """The place of its first pixel."""

    def without_rim(self, share: float) -> "Footprint":
        across, along = share * (self.east - self.west), share * (self.north - self.south)
        return self._replace(
            west=self.west + across,
            south=self.south + along,
            east=self.east - across,
            north=self.north - along,
        )


def tiff_footprint(page: Any) -> Footprint | None:
    """Returns a tifffile page's footprint, or None unless its tags place it on a map."""
    keys = page.geotiff_tags or {}
    scale = keys.get("ModelPixelScale")
    tie = np.ravel(keys.get("ModelTiepoint", ()))
    corners = np.array([[0, 0], [0, 1], [1, 0], [1, 1]]) * (page.imagewidth, page.imagelength)
    if matrix := keys.get("ModelTransformation"):
        places = corners @ np.array(matrix)[:2, :2].T + np.array(matrix)[:2, 3]
    elif scale and len(tie) == 6:
        places = (corners - tie[:2]) * (scale[0], -scale[1]) + tie[3:5]
    else:
        return None
    if not np.isfinite(places).all() or not np.ptp(places, axis=0).all():
        return None
    system = keys.get("ProjectedCSTypeGeoKey") or keys.get("GeographicTypeGeoKey") or 0
    (west, south), (east, north) = places.min(axis=0).tolist(), places.max(axis=0).tolist()
    return Footprint(str(int(system)), west, south, east, north, tuple(places[0].tolist())).without_rim(RIM)


def stored_footprint(encoded: bytes) -> Footprint | None:
    """Returns the footprint of a sound photo's file, if that is a GeoTIFF with a reference system."""
    if not tiff_check(encoded):
        return None
    import tifffile

    with tifffile.TiffFile(io.BytesIO(encoded)) as file:
        footprint = tiff_footprint(file.pages.first)
    return footprint if footprint and footprint.system != "0" else None
