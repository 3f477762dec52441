"""A mask's pixels as they were saved, in any mode or depth, before they have a meaning."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from PIL import Image

from scenelab.models.images.labels import Colour
from scenelab.models.images.rasters import Raster
from scenelab.models.photos import no_data_mask
from scenelab.pipeline.formats.decoding import decoding, open_label
from scenelab.pipeline.formats.problems import AmbiguousMask

DEEP = "I"  # the mode of one band with more than 8 bits


@dataclass(frozen=True)
class Mask:
    """A picture as a list of its distinct values, with a place in that list for each pixel."""

    places: np.ndarray
    counts: np.ndarray
    stored: np.ndarray | None
    """Each value's grey level or palette index. None for a picture in colour."""
    colours: np.ndarray | None
    """Each value's RGB. None where a level has no brightness, as in a picture of 32-bit indices."""
    transparent: np.ndarray | None
    mode: str
    """Pillow's, or DEEP."""
    is_lossy: bool
    white_is_zero: bool = False
    missing: np.ndarray | None = None
    """[H, W]: where the file says that it has no data. These pixels are not counted."""
    no_data: int | None = None
    """The place in the list of a no-data value from 0 to 255, as that may be a class all the same."""
    planes: int = 0
    """How many it has, if it is one-hot. A pixel's value is then its plane, from 1, or 0 for none."""

    @classmethod
    def open(cls, path: Path, as_planes: bool = False) -> "Mask":
        raster = open_label(path)
        content = raster.content
        further = raster.further
        if as_planes and (planes := _planes(raster)) is not None:
            numbers = np.where(planes.any(axis=2), planes.argmax(axis=2) + 1, 0)
            return cls(*_distinct_levels(numbers)[:3], None, None, DEEP, False, planes=planes.shape[2])
        if further is not None and (further.shape[2] > 1 or (not raster.has_alpha and np.ptp(further * 1))):
            cause = "it has more bands than a grey or a colour, and they are not read as one-hot planes."
            fix = "save it with one band of class indices, or save each band as a binary mask of its own."
            raise AmbiguousMask(path, cause, fix)
        with decoding(path):
            sure = None if raster.no_data in range(256) else raster.no_data
            missing = no_data_mask(replace(raster, further=None, has_alpha=False, no_data=sure))
            if missing is not None and isinstance(content, np.ndarray):
                content = np.where(missing.T, 0, content.T).T
            if isinstance(content, np.ndarray) and content.ndim == 3:
                content = _grey_or_colour(content)
            mode = DEEP if isinstance(content, np.ndarray) else content.mode.replace("PA", "P")
            distinct = _distinct_levels(content) if isinstance(content, np.ndarray) else _distinct(content)
        places, counts, stored, colours = distinct
        clear = further[..., 0] == 0 if further is not None and raster.has_alpha else None
        if missing is not None:
            counts -= np.bincount(places[missing], minlength=len(counts))
            clear = None if clear is None else clear & ~missing
        transparent = clear if clear is not None and clear.any() else None
        no_data = None
        if raster.no_data is not None:
            values = colours if stored is None else stored[:, None]
            no_data = next(iter(np.flatnonzero(np.all(values == raster.no_data, axis=1)).tolist()), None)
        return cls(*distinct, transparent, mode, raster.is_lossy, raster.white_is_zero, missing, no_data)

    def solid(self) -> np.ndarray:
        """Tells for each value whether it fills some square of 3 × 3 pixels. A smoothed edge does not."""
        places = self.places
        middle = places[:, 1:-1]
        rows = (places[:, :-2] == middle) & (places[:, 2:] == middle)
        centres = middle[1:-1]
        filled = rows[:-2] & rows[1:-1] & rows[2:] & (middle[:-2] == centres) & (middle[2:] == centres)
        return np.bincount(centres[filled], minlength=len(self.counts)) * self.counts > 0

    def colour_list(self) -> list[Colour]:
        return [] if self.colours is None else [(r, g, b) for r, g, b in self.colours.tolist()]

    def greys(self) -> np.ndarray | None:
        return None if self.colours is None or np.ptp(self.colours, axis=1).any() else self.colours[:, 0]

    def opaque_counts(self) -> np.ndarray:
        if self.transparent is None:
            return self.counts
        return self.counts - np.bincount(self.places[self.transparent], minlength=len(self.counts))


def _planes(raster: Raster) -> np.ndarray | None:
    """Returns [H, W, planes] if at most one band is set at each pixel. The bands may be stored first."""
    if raster.further is None or (raster.has_alpha and raster.further.max() > 1):
        return None
    values = raster.values()
    is_binary = raster.further.dtype == bool or np.isin(values, (0, values.max())).all()
    if not is_binary or (raster.has_alpha and values.max() != 1):
        return None
    for planes in sorted((values, np.moveaxis(values, 0, 2)), key=lambda planes: planes.shape[2]):
        if np.count_nonzero(planes, axis=2).max() <= 1:
            return planes != 0
    return None


def _grey_or_colour(values: np.ndarray) -> np.ndarray | Image.Image:
    """Of three deep bands."""
    if (values == values[..., :1]).all():
        return values[..., 0]
    if (levels := _eight_bits(values)) is None:
        raise ValueError(f"its three bands hold {values.min():g} to {values.max():g}, which are no colours")
    return Image.fromarray(levels.astype(np.uint8))


def _eight_bits(values: np.ndarray) -> np.ndarray | None:
    """A program stores 8-bit levels as they are, and an editor multiplies them by 257 or 256."""
    has_fractions = values.dtype.kind == "f" and (values % 1).any()
    if has_fractions or not 0 <= values.min() <= float(values.max()) <= 65535:
        return None
    if values.max() <= 255:
        return values.astype(int)
    return (values / (257 if (values % 256).any() else 256)).round().astype(int)


def _distinct_levels(values: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray | None]:
    present, counts = np.unique(values, return_counts=True)
    greys = _eight_bits(present)
    # Indices past 255 are no shades of black.
    is_shown = greys is not None and not 255 < float(present[-1]) < 16 * 257
    colours = greys[:, None].repeat(3, axis=1) if greys is not None and is_shown else None
    return np.searchsorted(present, values).astype(np.int32), counts, present.astype(np.float64), colours


def _distinct(picture: Image.Image) -> tuple[np.ndarray, np.ndarray, np.ndarray | None, np.ndarray | None]:
    if picture.mode in ("P", "PA", "L", "LA", "1"):
        values = np.asarray(picture.convert("L") if picture.mode == "1" else picture)
        values = values[..., 0] if values.ndim == 3 else values
        counts = np.array(picture.histogram()[:256])  # of the first band
        stored = np.flatnonzero(counts)
        table = np.arange(256).repeat(3)
        if picture.mode[0] == "P":
            table = np.array([*(picture.getpalette() or []), *[0] * 768][:768])
        places = (np.cumsum(counts > 0) - 1).astype(np.uint8).take(values)
        return places, counts[stored], stored, table.reshape(256, 3)[stored]
    values = np.asarray(picture.convert("RGB").convert("RGBX")).view("<u4")[..., 0]
    present, counts = np.unique(values, return_counts=True)
    places = np.searchsorted(present, values).astype(np.int32)
    return places, counts, None, (present[:, None] >> np.array([0, 8, 16]) & 255)
