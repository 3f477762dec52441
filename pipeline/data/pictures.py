"""Photos and label maps, to and from their encoded bytes."""

import io
import zlib

import numpy as np
from PIL import Image

from scenelab.models.labels import VOID, Colour, LabelMap
from scenelab.models.photos import as_shown

PREVIEW_SIDE = 480


def decode_photo(encoded: bytes) -> Image.Image:
    return as_shown(Image.open(io.BytesIO(encoded)), in_place=True)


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
