"""A training example, and how one is cropped from a photo.

Pillow resizes, jitters and mirrors a crop. For a GPU the loaders leave that work undone and send a *rough*
crop, which `finish_crops` completes on the device.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

import numpy as np
import torch
import torch.nn.functional as F
from PIL import ImageEnhance
from torch import Tensor

from scenelab.models.images.labels import VOID, LabelMap, resized_labels
from scenelab.models.images.pictures import Picture, Turn, turned_array
from scenelab.models.inference.soft_labels import SoftLabels
from scenelab.pipeline.data.datasets import Images, LabelledImage
from scenelab.pipeline.features.store import FeatureStore

ROUGH_MARGIN = 3  # pixels that interpolation may need beyond a crop
PADDING = (124, 116, 104)  # ImageNet's mean colour, which the network normalises to about zero
LUMA = 0.299, 0.587, 0.114

Array = TypeVar("Array", np.ndarray, Tensor)


class Example(NamedTuple):
    """What one image contributes to a step. N is 1, unless these are patches."""

    images: np.ndarray
    """[N, H, W, channels], as in `Picture`."""
    labels: LabelMap
    """[N, H, W], or [N, 1, 1] for patches."""
    features: Sequence[np.ndarray] = ()
    """The stored maps of these pixels, each float16 [N, H / s, W / s, C]."""
    soft_labels: SoftLabels | None = None
    """[N, H, W, 2 × kept], from a teacher."""
    finish: np.ndarray | None = None
    """[N, 12] for a rough crop: what `finish_crops` has yet to do to its pixels."""
    place: np.ndarray | None = None
    """In place of `features` that the device holds: the numbers of the image and view, the top and left."""

    def unlabelled(self) -> "Example":
        """Returns a copy that adds nothing to the loss."""
        soft_labels = None if self.soft_labels is None else np.zeros_like(self.soft_labels)
        return self._replace(labels=np.full_like(self.labels, VOID), soft_labels=soft_labels)


def whole_image(images: Images, index: int, store: FeatureStore | None = None, scale: float = 1) -> Example:
    """Returns an image without augmentation, and any stored features that it is labelled from at `scale`."""
    sample = images[index]
    features = store.read_for_labelling(sample.picture, scale) if store else ()
    return Example(np.asarray(sample.picture)[None], sample.labels[None], features)


@dataclass(frozen=True)
class Crop:
    """A part of a resized photo, which is then turned, jittered, padded and mirrored, in this order."""

    size: tuple[int, int]
    """The size to which the whole photo is resized."""
    corner: tuple[int, int]
    part: tuple[int, int]
    """The part's top left and its size, in the resized photo."""
    window: tuple[int, int]
    """The example's size. What the part does not fill is padded."""
    jitter: tuple[float, ...]
    """The factors of brightness, contrast and saturation, or none."""
    turn: Turn | None = None
    mirrored: bool = False

    def example(self, sample: LabelledImage, rough: bool = False, with_pixels: bool = True) -> Example:
        finish = None
        if not with_pixels:
            pixels = np.zeros((*self.window, 3), np.uint8)
        elif rough:
            pixels, finish = self._rough_pixels(sample.picture)
        else:
            pixels = self._pixels(sample.picture)
        labels = self._nearest(sample.labels, VOID, np.int16)
        soft_labels = None if sample.soft is None else self._nearest(sample.soft, 0, sample.soft.dtype)[None]
        return Example(pixels[None], labels[None], soft_labels=soft_labels, finish=finish)

    def _nearest(self, values: np.ndarray, padding: int, dtype: Any) -> np.ndarray:
        """Crops values [H, W, ...] that cover the photo, by the nearest pixel."""
        part = turned_array(resized_labels(values, self.size, self.corner, self.part), self.turn)
        window = np.full((*self.window, *part.shape[2:]), padding, dtype)
        unmirrored = window[:, ::-1] if self.mirrored else window
        unmirrored[: part.shape[0], : part.shape[1]] = part
        return window

    def _pixels(self, photo: Picture) -> np.ndarray:
        jittered = _jitter_picture(self._resized_part(photo), self.jitter)
        part = np.array(jittered.turned(Turn.FLIP_LEFT_RIGHT if self.mirrored else None))
        height, width = part.shape[:2]
        if (height, width) == self.window:
            return part
        return padded(part, self.window, top=0, left=self.window[1] - width if self.mirrored else 0)

    def _rough_pixels(self, photo: Picture) -> tuple[np.ndarray, np.ndarray]:
        """Returns the pixels under the crop, and its `finish`.

        A crop that shrinks is resized here, which leaves less to send. So is one that is turned.
        """
        photo_size = np.array([photo.height, photo.width])
        step = photo_size / self.size
        if step.max() > 1 or self.turn is not None:
            photo = self._resized_part(photo)
            start = np.zeros(2)
            step = np.ones(2)
            part = photo.height, photo.width
        else:
            part = self.part
            start = step * self.corner
            first = np.maximum(start.astype(int) - 1, 0)
            last = np.minimum(np.ceil(start + step * part + 0.5).astype(int), photo_size)
            photo = photo.cropped((first[1], first[0], last[1], last[0]))
            start -= first
        pixels = np.asarray(photo)
        canvas = np.zeros((*np.add(self.window, ROUGH_MARGIN), pixels.shape[2]), pixels.dtype)
        canvas[: photo.height, : photo.width] = pixels
        finish = [*start, *step, photo.height, photo.width, *part, *(self.jitter or (1, 1, 1)), self.mirrored]
        return canvas, np.array([finish], np.float32)

    def _resized_part(self, photo: Picture) -> Picture:
        """Resamples only the part, as the photo may be large, and turns it."""
        top, left = self.corner
        height, width = self.part
        box = (
            left * photo.width / self.size[1],
            top * photo.height / self.size[0],
            (left + width) * photo.width / self.size[1],
            (top + height) * photo.height / self.size[0],
        )
        return photo.resized(self.part, box).turned(self.turn)


def finish_crops(rough: Tensor, finish: Tensor) -> Tensor:
    """Enlarges, jitters, pads and mirrors [B, C, H + margin, W + margin] to float32 [B, C, H, W].

    The pairs in `finish` are for rows and columns: where the crop starts in the rough pixels, its step there,
    how many rough pixels hold the photo, and how many of the crop's pixels do.
    """
    start, step, filled, part, jitter, mirrored = finish.split([2, 2, 2, 2, 3, 1], dim=1)
    coordinates, inside = [], []
    for axis, side in enumerate(rough.shape[2:]):
        index = torch.arange(side - ROUGH_MARGIN, device=rough.device).expand(len(rough), -1)
        if axis == 1:
            index = torch.where(mirrored > 0, index.flip(1), index)
        centre = start[:, axis, None] + (index + 0.5) * step[:, axis, None] - 0.5
        coordinates.append(2 * centre.clamp(min=0).minimum(filled[:, axis, None] - 1) / (side - 1) - 1)
        inside.append(index < part[:, axis, None])
    rows, columns = coordinates
    grid = torch.stack(torch.broadcast_tensors(columns[:, None], rows[:, :, None]), dim=3)
    pixels = F.grid_sample(rough.float(), grid, align_corners=True).permute(0, 2, 3, 1)

    in_photo = inside[0][:, :, None] & inside[1][:, None]
    pixels = _jitter(pixels, jitter.T[..., None, None, None], in_photo[..., None])
    bands = zip(pixels.unbind(3), _padding_colour(pixels.shape[3]), strict=True)
    return torch.stack([band.where(in_photo, level) for band, level in bands], 1)


def _jitter(pixels: Array, factors: Any, in_photo: Any) -> Array:
    """Changes the brightness, contrast and saturation of floats [..., H, W, C], in NumPy or in PyTorch.

    Bands beyond RGB follow the brightness alone, as they were lit by the same light.
    """
    brightness, contrast, saturation = factors
    pixels = (brightness * pixels).clip(max=255)
    rgb = pixels[..., :3]
    per_image = {"axis": (-3, -2), "keepdims": True}
    mean = (_grey(rgb) * in_photo).sum(**per_image) / in_photo.sum(**per_image, dtype=pixels.dtype)
    rgb = (contrast * rgb + (1 - contrast) * mean).clip(0, 255)
    pixels[..., :3] = (saturation * rgb + (1 - saturation) * _grey(rgb)).clip(0, 255)
    return pixels


def _grey(rgb: Any) -> Any:
    """The weights stay numbers, as the host would wait for a tensor of them to reach the GPU."""
    return LUMA[0] * rgb[..., :1] + LUMA[1] * rgb[..., 1:2] + LUMA[2] * rgb[..., 2:]


def _jitter_picture(photo: Picture, factors: tuple[float, ...]) -> Picture:
    """Pillow does to 8 bits what `_jitter` does to floats, but rounds down after each of the three steps."""
    if not factors:
        return photo
    if photo.is_deep:
        return Picture.of(_jitter(np.asarray(photo), factors, np.ones((photo.height, photo.width, 1), bool)))
    brightness, contrast, saturation = factors
    rgb, *further = (ImageEnhance.Brightness(plane).enhance(brightness) for plane in photo.planes)
    rgb = ImageEnhance.Contrast(rgb).enhance(contrast)
    return Picture((ImageEnhance.Color(rgb).enhance(saturation), *further))


def padded(image: np.ndarray, size: tuple[int, int], top: int, left: int) -> np.ndarray:
    """Places an image [H, W, C] on a larger one of the padding's colour."""
    height, width, channels = image.shape
    canvas = np.full((*size, channels), _padding_colour(channels), image.dtype)
    canvas[top : top + height, left : left + width] = image
    return canvas


def _padding_colour(channels: int) -> tuple[int, ...]:
    return PADDING + (PADDING[1],) * (channels - 3)
