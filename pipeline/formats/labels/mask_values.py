"""A mask's pixels as they were saved, in any mode or depth, before they have a meaning."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from scenelab.pipeline.formats.decoding import decoding, open_mask
from scenelab.pipeline.formats.tree.files import read_bytes


@dataclass(frozen=True)
class Mask:
    """A picture as a list of its distinct values, with a place in that list for each pixel."""

    places: np.ndarray
    counts: np.ndarray
    stored: np.ndarray | None
    """Each value's grey level or palette index. None for a picture in colour."""
    colours: np.ndarray | None
    """Each value's RGB. None where a level has no brightness, as in a 16-bit picture of indices."""
    transparent: np.ndarray | None
    mode: str
    is_lossy: bool

    @classmethod
    def open(cls, path: Path) -> "Mask":
        picture = open_mask(path)
        with decoding(path):
            mode = "P" if picture.mode == "PA" else picture.mode
            places, counts, stored, colours = _distinct(picture)
            has_alpha = picture.has_transparency_data
            clear = np.asarray(picture.convert("RGBA").getchannel("A")) == 0 if has_alpha else None
        transparent = clear if clear is not None and clear.any() else None
        return cls(places, counts, stored, colours, transparent, mode, _is_lossy(picture, path))

    def greys(self) -> np.ndarray | None:
        is_grey = self.colours is not None and (self.colours == self.colours[:, :1]).all()
        return self.colours[:, 0] if self.colours is not None and is_grey else None

    def opaque_counts(self) -> np.ndarray:
        if self.transparent is None:
            return self.counts
        return np.bincount(self.places[~self.transparent], minlength=len(self.counts))


def _is_lossy(picture: Image.Image, path: Path) -> bool:
    if picture.format == "WEBP":
        return b"VP8L" not in read_bytes(path)  # the lossless chunk, which Pillow does not report
    return picture.format in ("JPEG", "MPO", "AVIF") or "jpeg" in str(picture.info.get("compression"))


def _distinct(picture: Image.Image) -> tuple[np.ndarray, np.ndarray, np.ndarray | None, np.ndarray | None]:
    if picture.mode in ("P", "PA", "L", "LA", "1"):
        values = np.asarray(picture.convert("L") if picture.mode == "1" else picture)
        values = values[..., 0] if values.ndim == 3 else values
        counts = np.bincount(values.ravel(), minlength=256)
        stored = np.flatnonzero(counts)
        table = np.arange(256).repeat(3)
        if picture.mode[0] == "P":
            table = np.array([*(picture.getpalette() or []), *[0] * 768][:768])
        places = (np.cumsum(counts > 0) - 1).astype(np.uint8)[values]
        return places, counts[stored], stored, table.reshape(256, 3)[stored]
    deep = picture.mode[0] in "IF"
    values = (
        np.asarray(picture)
        if deep
        else np.asarray(picture.convert("RGB").convert("RGBX")).view("<u4")[..., 0]
    )
    present, counts = np.unique(values, return_counts=True)
    places = np.searchsorted(present, values).astype(np.int32)
    if deep:
        return places, counts, present.astype(np.float64), None
    return places, counts, None, (present[:, None] >> np.array([0, 8, 16]) & 255)
