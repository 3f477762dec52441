"""Which image each worker sees at each step, and how it is augmented.

Both follow from the seed, the epoch and the image's number alone. So a run sees the same batches with any
number of workers, and after a restart.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageEnhance

from scenelab.models.labels import VOID, LabelMap, scaled_size
from scenelab.pipeline.data.datasets import Images
from scenelab.pipeline.recipe import DataConfig

PATCH = 65
PADDING = (124, 116, 104)  # ImageNet's mean colour, which the network turns to about zero


class Example(NamedTuple):
    images: np.ndarray
    """uint8 [N, H, W, 3]. N is 1, unless these are patches."""
    labels: LabelMap
    """[N, H, W], or [N, 1, 1] for patches."""


class ExampleWithFeatures(Example):
    """With the stored output of the backbone's frozen part for these very pixels."""

    features: Sequence[np.ndarray] = ()
    """float16 [N, H / s, W / s, C] for each of its maps."""

    def carrying(self, features: Sequence[np.ndarray]) -> "ExampleWithFeatures":
        self.features = features
        return self


def features_of(example: Example) -> Sequence[np.ndarray]:
    return getattr(example, "features", ())


Feed = Callable[[Callable[[int], Example], Sequence[int]], Iterator[Example]]
"""Applies a function to image numbers, in order: `map`, or the same on Ray Data."""


def epoch_batches(images: int, batch_size: int, seed: int, epoch: int) -> list[list[int]]:
    """Every image once. The last batch may be short."""
    order = np.random.default_rng([seed, epoch]).permutation(images).tolist()
    return [order[start : start + batch_size] for start in range(0, images, batch_size)]


@dataclass(frozen=True)
class Augmenter:
    images: Images
    config: DataConfig
    seed: int
    epoch: int

    def __call__(self, index: int) -> Example:
        rng = np.random.default_rng([self.seed, self.epoch, index, 1])
        sample, config = self.images[index], self.config
        zoom = math.exp(rng.uniform(*sorted(np.log(config.zoom))))
        size = scaled_size(sample.labels.shape, config.scale * zoom)
        window = size
        if config.crop and not config.patches:
            tallest, widest = scaled_size(self.images.largest, config.scale)
            window = min(config.crop, tallest), min(config.crop, widest)
        is_aimed = config.rare_crops and rng.random() < config.rare_crops
        aim = rare_place(sample.labels, rng) if is_aimed else None
        part = min(size[0], window[0]), min(size[1], window[1])
        photo, labels = resized_part(
            sample.image, sample.labels, size, random_corner(size, part, rng, aim), part
        )
        photo = jittered(photo, config.jitter, rng)
        image, labels = pad(
            np.asarray(photo), labels, (0, window[0] - photo.height), (0, window[1] - photo.width)
        )
        if config.flip and rng.random() < 0.5:
            image, labels = image[:, ::-1], labels[:, ::-1]
        if config.patches:
            return _random_patches(image, labels, config.patches, rng)
        return Example(image[None].copy(), labels[None].copy())

    def onwards(self, number: int) -> Example:
        """Numbers past the last image go on into the following epochs."""
        later, index = divmod(number, len(self.images))
        return replace(self, epoch=self.epoch + later)(index)


def whole_image(images: Images, index: int) -> Example:
    sample = images[index]
    return Example(np.asarray(sample.image)[None], sample.labels[None])


def jittered(photo: Image.Image, most: float, rng: np.random.Generator) -> Image.Image:
    for enhancer in (ImageEnhance.Brightness, ImageEnhance.Contrast, ImageEnhance.Color) if most else ():
        photo = enhancer(photo).enhance(1 + rng.uniform(-most, most))
    return photo


def rare_place(labels: LabelMap, rng: np.random.Generator) -> tuple[float, float] | None:
    """A pixel of a class that is drawn by 1 / √area."""
    areas = np.bincount(labels[labels != VOID])
    if not len(present := np.flatnonzero(areas)):
        return None
    odds = areas[present] ** -0.5
    pixel = rng.choice(np.flatnonzero(labels == rng.choice(present, p=odds / odds.sum())))
    row, column = divmod(int(pixel), labels.shape[1])
    return (row + 0.5) / labels.shape[0], (column + 0.5) / labels.shape[1]


def random_corner(
    size: tuple[int, int], part: tuple[int, int], rng: np.random.Generator, aim: tuple[float, float] | None
) -> tuple[int, int]:
    """The top left of a part that holds the place `aim`, given in shares of the height and the width."""
    top, left = int(rng.integers(size[0] - part[0] + 1)), int(rng.integers(size[1] - part[1] + 1))
    if aim:
        top, left = (
            int(np.clip(share * whole - rng.uniform(0.2, 0.8) * side, 0, whole - side))
            for share, whole, side in zip(aim, size, part, strict=True)
        )
    return top, left


def resized_part(
    photo: Image.Image,
    labels: LabelMap,
    size: tuple[int, int],
    corner: tuple[int, int],
    part: tuple[int, int],
) -> tuple[Image.Image, LabelMap]:
    """A part of the pair resized to `size`. Only that part is resampled."""
    (top, left), (height, width) = corner, part
    box = (
        left * photo.width / size[1],
        top * photo.height / size[0],
        (left + width) * photo.width / size[1],
        (top + height) * photo.height / size[0],
    )
    rows = (2 * (top + np.arange(height)) + 1) * photo.height // (2 * size[0])
    columns = (2 * (left + np.arange(width)) + 1) * photo.width // (2 * size[1])
    return photo.resize((width, height), Image.Resampling.BILINEAR, box), labels[np.ix_(rows, columns)]


def pad(
    image: np.ndarray, labels: LabelMap, rows: tuple[int, int], columns: tuple[int, int]
) -> tuple[np.ndarray, LabelMap]:
    padded = np.pad(labels, (rows, columns), constant_values=VOID)
    canvas = np.full((*padded.shape, 3), PADDING, np.uint8)
    canvas[rows[0] : rows[0] + image.shape[0], columns[0] : columns[0] + image.shape[1]] = image
    return canvas, padded


def _random_patches(image: np.ndarray, labels: LabelMap, count: int, rng: np.random.Generator) -> Example:
    labelled = np.flatnonzero(labels != VOID)
    rows, columns = np.divmod(rng.choice(labelled if len(labelled) else labels.size, count), labels.shape[1])
    margin = (PATCH // 2, PATCH // 2)
    canvas, _ = pad(image, labels, margin, margin)
    patches = [canvas[y : y + PATCH, x : x + PATCH] for y, x in zip(rows, columns, strict=True)]
    return Example(np.stack(patches), labels[rows, columns][:, None, None])
