"""Where a GeoTIFF lies on the map."""

from typing import Any, NamedTuple

import numpy as np

RIM = 0.002  # the share of a side that is left out at each end, so that tiles which only touch stay apart


class Footprint(NamedTuple):
    """The rectangle around an image, in the units of its reference system."""

    system: str
    west: float
    south: float
    east: float
    north: float

    def without_rim(self, share: float) -> "Footprint":
        across, along = share * (self.east - self.west), share * (self.north - self.south)
        return Footprint(
            self.system, self.west + across, self.south + along, self.east - across, self.north - along
        )


def tiff_footprint(page: Any) -> Footprint | None:
    """Of a tifffile page. None unless its tags place it on a map."""
    keys = page.geotiff_tags or {}
    scale, tie = keys.get("ModelPixelScale"), np.ravel(keys.get("ModelTiepoint", ()))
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
    bounds = [*places.min(axis=0).tolist(), *places.max(axis=0).tolist()]
    return Footprint(str(int(system)), *bounds).without_rim(RIM)
