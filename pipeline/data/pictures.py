"""Photos and label maps, to and from their encoded bytes."""

import io
import zlib

import numpy as np
from PIL import Image

from scenelab.models.labels import VOID, Colour, LabelMap
from scenelab.models.levels import Levels
from scenelab.models.photos import as_shown, to_rgb
from scenelab.models.rasters import Raster, decode_raster

PREVIEW_SIDE = 480


def decode_photo(encoded: bytes, levels: Levels | None = None) -> Image.Image:
    """A data set that stores no `levels` is decoded by Pillow alone, as it was when it was ingested."""
    if levels is None:
        return as_shown(Image.open(io.BytesIO(encoded)), in_place=True)
    return to_rgb(decode_raster(encoded), levels)


def suits_pillow(encoded: bytes, raster: Raster) -> bool:
    """Whether `decode_photo` gives the right photo without levels."""
    if not isinstance(raster.content, Image.Image):
        return False
    if raster.content.format:  # Pillow has opened it
        return True
    try:
        return decode_photo(encoded).tobytes() == to_rgb(raster, None).tobytes()
    except Exception:  # whichever its decoder chooses
        return False


def encode_labels(labels: LabelMap, classes: int) -> bytes:
    """A PNG in which void is 255, or 65535 with more than 255 classes."""
    encoded = io.BytesIO()
    picture = Image.fromarray(labels.astype(np.uint8 if classes <= 255 else np.uint16))
    picture.save(encoded, "PNG", compress_type=zlib.Z_RLE)  # as small for label maps, in half the time
    return encoded.getvalue()


def decode_labels(encoded: bytes) -> LabelMap:
    values = np.asarray(Image.open(io.BytesIO(encoded)))
    labels = values.astype(np.int16)
    labels[values == np.iinfo(values.dtype).max] = VOID
    return labels


def paint(labels: LabelMap, palette: list[Colour]) -> Image.Image:
    return Image.fromarray(np.array([*palette, (0, 0, 0)], np.uint8)[labels])


def overlay(photo: Image.Image, labels: LabelMap, palette: list[Colour]) -> Image.Image:
    return Image.blend(photo, paint(labels, palette), 0.55)


def shrunk(labels: LabelMap) -> LabelMap:
    picture = Image.fromarray(labels.astype(np.int32))
    picture.thumbnail((PREVIEW_SIDE, PREVIEW_SIDE), Image.Resampling.NEAREST, reducing_gap=None)
    return np.asarray(picture).astype(np.int16)
