"""A photo in any mode as the 8-bit RGB that a viewer shows."""

import os

import numpy as np
from PIL import Image, ImageOps

from scenelab.models.errors import InputError

Photo = Image.Image | np.ndarray | str | os.PathLike[str]


def rgb_pixels(photo: Photo) -> np.ndarray:
    """uint8 [H, W, 3], from a PIL image, an array or a file's path."""
    if isinstance(photo, Image.Image):
        return np.asarray(as_shown(photo))
    if isinstance(photo, np.ndarray):
        if photo.dtype != np.uint8 or photo.ndim < 2 or photo.shape[2:] not in ((), (3,)) or not photo.size:
            raise InputError(
                f"an array of {photo.dtype} with the shape {photo.shape}",
                "it is not one 8-bit photo.",
                "give uint8 values as [H, W, 3] in RGB order, or [H, W] for grey. For several, give a list.",
            )
        return rgb_pixels(Image.fromarray(photo))
    if not isinstance(photo, str | os.PathLike):
        raise TypeError(f"give a PIL image, a NumPy array or a path, not {type(photo).__name__}")
    try:
        with Image.open(os.path.expanduser(photo)) as opened:
            return rgb_pixels(opened)
    except (OSError, ValueError, Image.DecompressionBombError) as error:
        reason = getattr(error, "strerror", None) or error
        raise InputError(
            photo, f"cannot be read as a photo ({reason}).", "give a whole JPEG or PNG file."
        ) from error


def as_shown(photo: Image.Image, in_place: bool = False) -> Image.Image:
    """With its EXIF orientation applied, and without transparency. `in_place` saves a copy of `photo`."""
    if in_place:
        ImageOps.exif_transpose(photo, in_place=True)
    else:
        photo = ImageOps.exif_transpose(photo)
    if photo.mode.startswith("I;16"):  # Pillow's own conversion would clip these modes at 255
        photo = Image.fromarray((np.asarray(photo) >> 8).astype(np.uint8))
    elif photo.mode in ("I", "F"):
        photo = Image.fromarray(_eight_bits(np.asarray(photo)))
    return photo if photo.mode == "RGB" else photo.convert("RGB")


def _eight_bits(values: np.ndarray) -> np.ndarray:
    """32-bit files do not say what white is. Editors write 1.0, and converters keep 255 or 65535."""
    low, high = values.min(), values.max()
    for white in (1, 255, 65535) if values.dtype.kind == "f" else (255, 65535):
        if low >= 0 and high <= white:
            return (values * (255 / white)).round().astype(np.uint8)
    raise ValueError(f"its values run from {low} to {high}, which is no known scale of brightness")
