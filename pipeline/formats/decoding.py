"""Opening a source's pictures, so that any failure names the file."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from PIL import Image, ImageOps, UnidentifiedImageError

from scenelab.models.errors import InputError
from scenelab.models.photos import as_shown
from scenelab.pipeline.formats.problems import TooLarge, Unreadable
from scenelab.pipeline.formats.tree.files import read_bytes

MOST_PIXELS = 178_956_970  # where Pillow refuses a picture, from its header


@contextmanager
def decoding(path: Path) -> Iterator[None]:
    """Names the file when a decoder gives up, whichever exception it chooses."""
    try:
        yield
    except InputError:
        raise
    except Image.DecompressionBombError as error:
        raise too_large(path) from error
    except Exception as error:
        reason = "no known picture format" if isinstance(error, UnidentifiedImageError) else str(error)
        raise Unreadable(
            path, f"cannot be decoded ({reason}).", "replace it with a whole copy, or save it again as PNG."
        ) from error


def too_large(path: Path) -> TooLarge:
    return TooLarge(
        path, f"its image has more than {MOST_PIXELS:,} pixels.", "cut it into parts, or shrink it."
    )


def open_photo(path: Path, encoded: bytes) -> Image.Image:
    with decoding(path):
        return as_shown(_one_page(path, encoded), in_place=True)


def open_mask(path: Path) -> Image.Image:
    """Upright, and in the mode in which it was saved."""
    with decoding(path):
        picture = _one_page(path, read_bytes(path))
        ImageOps.exif_transpose(picture, in_place=True)
        return picture


def _one_page(path: Path, encoded: bytes) -> Image.Image:
    picture = Image.open(io.BytesIO(encoded))
    if picture.format in ("TIFF", "GIF", "PNG", "WEBP") and getattr(picture, "is_animated", False):
        with Image.open(io.BytesIO(encoded)) as second:
            second.seek(1)
            if second.size == picture.size:  # a smaller page is a preview
                raise Unreadable(path, "it holds several pictures.", "save each as a file of its own.")
    return picture
