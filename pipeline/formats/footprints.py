"""The rectangles around photos and labels on the map, which show what covers or overlaps what."""

from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from scenelab.models.images.georeference import Place, read_place

RIM = 0.002  # the share of a side that is left out at each end, so that tiles which only touch stay apart
OWN_SYSTEM = "32767"  # what GeoTIFF writes for a reference system without a code


class Footprint(NamedTuple):
    """The rectangle around an image, in the units of its reference system."""

    system: str
    west: float
    south: float
    east: float
    north: float
    origin: tuple[float, float]
    """The place of its first pixel."""

    @classmethod
    def of(cls, place: Place) -> "Footprint":
        code = place.system.removeprefix("EPSG:") or "0"
        whole = cls(code if code.isdecimal() else OWN_SYSTEM, *place.box(), place.corners()[0])
        return whole.without_rim(RIM)

    def without_rim(self, share: float) -> "Footprint":
        across, along = share * (self.east - self.west), share * (self.north - self.south)
        box = self.west + across, self.south + along, self.east - across, self.north - along
        return Footprint(self.system, *box, self.origin)


def covered_shares(photo: Place, boxes: np.ndarray) -> np.ndarray:
    """Returns the share of the photo that each of the boxes [N, 4] covers, to a thousandth."""
    own = np.array(photo.box())
    sides = np.minimum(boxes[:, 2:], own[2:]) - np.maximum(boxes[:, :2], own[:2])
    return (sides.clip(0) / (own[2:] - own[:2])).prod(axis=1).round(3)


def covering_labels(photos: Iterable[Path], labels: Iterable[Path]) -> dict[Path, Path]:
    """Finds the label that covers more of each photo than any other does, where there is one."""
    places = {path: place for path in labels if (place := read_place(path))}
    boxes = cache(lambda system: np.array([place.box(system) for place in places.values()]))
    found = {}
    for path in photos if places else ():
        shares = covered_shares(photo, boxes(photo.system)) if (photo := read_place(path)) else np.zeros(1)
        if shares.max() > 0 and (shares == shares.max()).sum() == 1:
            found[path] = list(places)[shares.argmax()]
    return found
