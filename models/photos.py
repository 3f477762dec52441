"""A photo in any mode as the 8-bit RGB that a viewer shows."""

import numpy as np
from PIL import Image, ImageOps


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
