"""Photos and label maps, to and from their encoded bytes."""

import io

import numpy as np
from imagecodecs import PNG, png_decode, png_encode
from PIL import Image

from scenelab.models.images.labels import VOID, Colour, LabelMap
from scenelab.models.images.rasters import Raster
from scenelab.models.photos import as_shown, to_rgb

PREVIEW_SIDE = 480


def decode_photo(encoded: bytes) -> Image.Image:
    """Decodes with Pillow alone, as the data sets that store no levels did when they were ingested."""
    return as_shown(Image.open(io.BytesIO(encoded)), in_place=True)


def suits_pillow(encoded: bytes, raster: Raster) -> bool:
    """Whether `decode_photo` gives the right photo."""
    if not isinstance(raster.content, Image.Image):
        return False
    if raster.content.format:  # Pillow has opened it
        return True
    try:
        return decode_photo(encoded).tobytes() == to_rgb(raster, None).tobytes()
    except Exception:  # whichever its decoder chooses
        return False


def photo_suffix(encoded: bytes) -> str:
    """Returns .jpg or .png, the two kinds that labelling tools take as they are."""
    return ".jpg" if encoded.startswith(b"\xff\xd8") else ".png"


def encode_labels(labels: LabelMap, classes: int) -> bytes:
    """Returns a PNG in which void is 255, or 65535 with more than 255 classes."""
    values = np.ascontiguousarray(labels, np.uint8 if classes <= 255 else np.uint16)
    # For label maps this is as small as Pillow's, in a third of the time.
    return bytes(png_encode(values, level=1, strategy=PNG.STRATEGY.RLE, filter=PNG.FILTER.UP))


def decode_labels(encoded: bytes) -> LabelMap:
    values = png_decode(encoded)
    labels = values.astype(np.int16)
    labels[values == np.iinfo(values.dtype).max] = VOID
    return labels


def paint(labels: LabelMap, palette: list[Colour]) -> Image.Image:
    return Image.fromarray(np.array([*palette, (0, 0, 0)], np.uint8)[labels])


def overlay(
    photo: Image.Image, labels: LabelMap, palette: list[Colour], clear: int | None = None
) -> Image.Image:
    """Paints the labels over the photo, apart from the class `clear`."""
    blended = Image.blend(photo, paint(labels, palette), 0.55)
    return blended if clear is None else Image.composite(photo, blended, Image.fromarray(labels == clear))


def confidence_levels(confidence: np.ndarray) -> np.ndarray:
    """Converts probabilities to grey levels."""
    return (255 * confidence + 0.5).astype(np.uint8)


def error_map(
    photo: Image.Image, truth: LabelMap, prediction: LabelMap, palette: list[Colour]
) -> Image.Image:
    """Paints wrong pixels in the colour of the class that they were given, on the photo in a dim grey."""
    dimmed = photo.convert("L").point(lambda level: level // 3).convert("RGB")
    wrong = Image.fromarray((truth != prediction) & (truth != VOID))
    return Image.composite(paint(prediction, palette), dimmed, wrong)


def shrunk(labels: LabelMap) -> LabelMap:
    """Returns the labels at no more than the size of a page's previews."""
    if max(labels.shape) <= PREVIEW_SIDE:
        return labels
    picture = Image.fromarray(labels.astype(np.int32))
    picture.thumbnail((PREVIEW_SIDE, PREVIEW_SIDE), Image.Resampling.NEAREST, reducing_gap=None)
    return np.asarray(picture).astype(np.int16)
