"""A photo as every stage handles it: any number of bands, on the scale of 0 to 255, at their full depth."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from PIL import Image

from scenelab.models.images.map_scale import MapPixel

Turn = Image.Transpose


@dataclass(frozen=True)
class Picture:
    """Its first three channels are those that a person sees, and that pretrained weights take as RGB."""

    planes: tuple[Image.Image, ...]
    """With 8 bits, an RGB image and a grey one for each further band. Else a float image for each channel."""
    pixel_size: float | None = None
    """In metres on the ground."""
    map_pixel: MapPixel | None = None
    """Of the GeoTIFF that it was read from."""

    @classmethod
    def of(cls, photo: "Picture | Image.Image | np.ndarray") -> "Picture":
        """Wraps an RGB image, or an array [H, W, channels] of uint8 or float32."""
        if isinstance(photo, Picture):
            return photo
        if isinstance(photo, Image.Image):
            return cls((photo,))
        planes = list(np.moveaxis(photo, 2, 0))
        planes[:3] = [photo[..., :3]] if photo.dtype == np.uint8 else planes[:3]
        return cls(tuple(Image.fromarray(np.ascontiguousarray(plane)) for plane in planes))

    def __array__(self, dtype: np.dtype | None = None, copy: bool | None = None) -> np.ndarray:
        """[H, W, channels], as uint8 or float32."""
        first, *others = (np.array(plane, dtype, copy=copy) for plane in self.planes)
        return np.dstack([first, *others]) if others else first

    @property
    def height(self) -> int:
        return self.planes[0].height

    @property
    def width(self) -> int:
        return self.planes[0].width

    @property
    def is_deep(self) -> bool:
        return self.planes[0].mode == "F"

    @property
    def nbytes(self) -> int:
        """Pillow pads RGB to four bytes."""
        return self.height * self.width * sum(1 if plane.mode == "L" else 4 for plane in self.planes)

    def colours(self) -> "Picture":
        """Returns the first three channels."""
        return replace(self, planes=self.planes[: 3 if self.is_deep else 1])

    def shown(self) -> Image.Image:
        """Returns the first three channels as 8-bit RGB."""
        if not self.is_deep:
            return self.planes[0]
        return Image.fromarray(np.asarray(self.colours()).round().astype(np.uint8))

    def resized(
        self, size: tuple[int, int], box: tuple[float, float, float, float] | None = None
    ) -> "Picture":
        """Resizes to this height and width. `box` is the part to take: left, top, right and bottom."""
        return self._each(lambda plane: plane.resize(size[::-1], Image.Resampling.BILINEAR, box))

    def cropped(self, box: tuple[int, int, int, int]) -> "Picture":
        return self._each(lambda plane: plane.crop(box))

    def turned(self, turn: Turn | None) -> "Picture":
        return self if turn is None else self._each(lambda plane: plane.transpose(turn))

    @cached_property
    def colour_digest(self) -> str:
        parts = (f"{plane.mode} {plane.size}".encode() + plane.tobytes() for plane in self.colours().planes)
        return hashlib.sha256(b"".join(parts)).hexdigest()

    def _each(self, change: Callable[[Image.Image], Image.Image]) -> "Picture":
        return replace(self, planes=tuple(map(change, self.planes)))


def turned_array(values: np.ndarray, turn: Turn | None) -> np.ndarray:
    """Flips or turns an array, as `Picture.turned` does a picture."""
    if turn in (Turn.ROTATE_90, Turn.ROTATE_270, Turn.TRANSPOSE, Turn.TRANSVERSE):
        values = values.swapaxes(0, 1)
    rows = turn in (Turn.FLIP_TOP_BOTTOM, Turn.ROTATE_90, Turn.ROTATE_180, Turn.TRANSVERSE)
    columns = turn in (Turn.FLIP_LEFT_RIGHT, Turn.ROTATE_270, Turn.ROTATE_180, Turn.TRANSVERSE)
    return values[:: -1 if rows else 1, :: -1 if columns else 1]
