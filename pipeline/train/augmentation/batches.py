"""Which image each worker sees at each step, and how it is augmented.

Both follow from the seed, the epoch and the image's number alone. So a run sees the same batches with any
number of workers, and after a restart.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from PIL import Image, ImageEnhance

from scenelab.models.images.labels import VOID, LabelMap, resized_labels, scaled_size
from scenelab.models.images.pictures import Picture, Turn, turned_array
from scenelab.models.inference.soft_labels import SoftLabels
from scenelab.pipeline.data.datasets import Images, LabelledImage
from scenelab.pipeline.data.sample_reading import class_counts
from scenelab.pipeline.features.soft_label_store import SoftLabelStore
from scenelab.pipeline.recipe import DataConfig

PATCH = 65
AIMED_PIXELS = 1 << 18
BLOCK = 32  # images, at least, that lie between two crops of one decode
ROUGH_MARGIN = 3  # pixels that interpolation may need beyond a crop's own
PADDING = (124, 116, 104)  # ImageNet's mean colour, which the network turns to about zero
GREY = 0.299, 0.587, 0.114
TURNS = None, Turn.ROTATE_180, Turn.ROTATE_90, Turn.ROTATE_270


class Example(NamedTuple):
    images: np.ndarray
    """[N, H, W, channels], as in `Picture`. N is 1, unless these are patches."""
    labels: LabelMap
    """[N, H, W], or [N, 1, 1] for patches."""


class ExampleWithFeatures(Example):
    """With the stored output of the backbone's frozen part for these very pixels."""

    features: Sequence[np.ndarray] = ()
    """float16 [N, H / s, W / s, C] for each of its maps."""
    soft: SoftLabels | None = None
    """[1, H, W, 2 × kept], from a teacher."""

    def carrying(self, features: Sequence[np.ndarray]) -> "ExampleWithFeatures":
        self.features = features
        return self


class Finish(NamedTuple):
    """What is left to do to a crop's pixels. Pairs are for its rows and its columns."""

    start: tuple[float, float]
    """Of the crop, within the rough pixels."""
    step: tuple[float, float]
    filled: tuple[int, int]
    """How many of the rough pixels hold the photo."""
    part: tuple[int, int]
    """How many of the crop's pixels do. The others are padding."""
    jitter: tuple[float, ...]
    mirrored: bool


class RoughExample(ExampleWithFeatures):
    """Its labels are final. Its pixels have yet to be enlarged, jittered and mirrored, by a GPU."""

    finish: Finish


def features_of(example: Example) -> Sequence[np.ndarray]:
    return getattr(example, "features", ())


def soft_labels_of(example: Example) -> SoftLabels | None:
    return getattr(example, "soft", None)


Feed = Callable[[Callable[[Any], Any], Sequence[Any]], Iterator[Any]]
"""Applies a function that loads examples to each item, in order: `map`, or the same on threads or on Ray."""


def epoch_batches(images: int, batch_size: int, seed: int, epoch: int) -> list[list[int]]:
    """Every image once. The last batch may be short."""
    order = np.random.default_rng([seed, epoch]).permutation(images).tolist()
    return [order[start : start + batch_size] for start in range(0, images, batch_size)]


def epoch_draws(
    images: int, batch_size: int, seed: int, epoch: int, epochs: int, crops: int = 1
) -> list[list[int]]:
    """An epoch's batches, in the numbers of `Augmenter.onwards`.

    With several `crops` for each decode, as many epochs pool their draws. A block of images comes that many
    times in a row, and in one order, so that an image meets the same worker each time.
    """
    first, batches = epoch - epoch % crops, math.ceil(BLOCK / batch_size)
    order = np.concatenate(epoch_batches(images, images, seed, first))
    blocks = np.split(order, range(batches * batch_size, images, batches * batch_size))
    pooled = [block + images * each for block in blocks for each in range(first, min(first + crops, epochs))]
    own = np.concatenate(pooled)[(epoch - first) * images :][:images].tolist()
    return [own[start : start + batch_size] for start in range(0, images, batch_size)]


@dataclass(frozen=True)
class Augmenter:
    images: Images
    config: DataConfig
    seed: int
    epoch: int
    rough: bool = field(default=False, kw_only=True)
    """Whether it gives `RoughExample`s."""
    teacher: SoftLabelStore | None = field(default=None, kw_only=True)

    def __call__(self, index: int) -> Example:
        return self.onwards(index)

    def onwards(self, number: int) -> Example:
        """Numbers past the last image go on into the following epochs."""
        return self.several([number])[0]

    def several(self, numbers: Sequence[int]) -> list[Example]:
        """As `onwards`, for numbers that all mean one image. It is decoded once."""
        index, epochs = numbers[0] % len(self.images), [self.epoch + n // len(self.images) for n in numbers]
        sample = self.images[index]
        example = self._maker(self.teacher.taught(sample) if self.teacher else sample)
        return [example(np.random.default_rng([self.seed, epoch, index, 1])) for epoch in epochs]

    def fed(self, feed: Feed, numbers: Sequence[int]) -> Iterator[Example]:
        """`map(self.onwards, numbers)`, with each decode's crops made together and kept until their turn."""
        decodes: dict[tuple[int, int], list[int]] = {}
        for number in numbers:
            later, index = divmod(number, len(self.images))
            decodes.setdefault(
                ((self.epoch + later) // (self.config.crops_per_decode or 1), index), []
            ).append(number)
        loaded = zip(decodes.values(), feed(self.several, list(decodes.values())), strict=True)
        ready: dict[int, Example] = {}
        for number in numbers:
            if number not in ready:
                ready.update(zip(*next(loaded), strict=True))
            yield ready.pop(number)

    def _maker(self, sample: LabelledImage) -> Callable[[np.random.Generator], Example]:
        return partial(self._example, sample)

    def _example(self, sample: LabelledImage, rng: np.random.Generator) -> Example:
        config, photo, labels = self.config, sample.picture, sample.labels
        zoom = math.exp(rng.uniform(*sorted(np.log(config.zoom))))
        size = scaled_size(labels.shape, config.scale * zoom)
        window = size
        if config.crop and not config.patches:
            tallest, widest = scaled_size(self.images.largest, config.scale)
            window = min(config.crop, tallest), min(config.crop, widest)
        is_aimed = config.rare_crops and rng.random() < config.rare_crops
        aim = rare_place(labels, rng) if is_aimed else None
        corner = random_corner(size, (min(size[0], window[0]), min(size[1], window[1])), rng, aim)
        jitter, mirrored = (
            jitter_factors(config.jitter, rng),
            config.flip and rng.random() < 0.5,
        )
        # A batch of oblong crops would not keep one shape under quarter turns.
        turn = TURNS[rng.integers(4 if window[0] == window[1] else 2)] if config.turns else None
        crop = Crop(size, corner, window, jitter, mirrored, turn)
        example = crop.of(photo, labels, self.rough and not config.patches, sample.soft)
        if config.patches:
            return _random_patches(example.images[0], example.labels[0], config.patches, rng)
        return example


class Crop(NamedTuple):
    size: tuple[int, int]
    """To which the whole photo is resized."""
    corner: tuple[int, int]
    window: tuple[int, int]
    """Its own size. What lies beyond the photo is padded."""
    jitter: tuple[float, ...]
    mirrored: bool = False
    turn: Turn | None = None
    """Of the part that holds the photo, before it is padded and mirrored."""
    part: tuple[int, int] | None = None
    """Its size before that turn. By default, as much of the window as the photo fills."""

    def of(
        self,
        photo: Picture | Image.Image | None,
        labels: LabelMap,
        rough: bool = False,
        soft: SoftLabels | None = None,
    ) -> ExampleWithFeatures:
        """Without a `photo`, its pixels are black."""
        height, width = self.part or map(min, self.window, np.subtract(self.size, self.corner).tolist())
        part, make = (height, width), self._rough if rough else self._finished
        placed = self._placed(labels, part, VOID)
        if photo is None:
            example = ExampleWithFeatures(np.zeros((1, *self.window, 3), np.uint8), placed[None])
        else:
            example = make(Picture.of(photo), placed, part)
        if soft is not None:
            example.soft = self._placed(soft, part, 0)[None]
        return example

    def _placed(self, values: np.ndarray, part: tuple[int, int], padding: int) -> np.ndarray:
        """The crop of values [H, W, ...] that cover the photo, by the nearest pixel."""
        own = turned_array(resized_labels(values, self.size, self.corner, part), self.turn)
        final = np.full((*self.window, *own.shape[2:]), padding, np.int16 if padding else own.dtype)
        final[:, :: -1 if self.mirrored else 1][: own.shape[0], : own.shape[1]] = own
        return final

    def _finished(self, photo: Picture, labels: LabelMap, part: tuple[int, int]) -> ExampleWithFeatures:
        shown = _enhanced(_resized_photo(photo, self.size, self.corner, part).turned(self.turn), self.jitter)
        image = np.array(shown.turned(Turn.FLIP_LEFT_RIGHT if self.mirrored else None))
        if (size := image.shape[:2]) != self.window:
            image, pixels = _padding(self.window, image), image
            image[: size[0], slice(-size[1], None) if self.mirrored else slice(size[1])] = pixels
        return ExampleWithFeatures(image[None], labels[None])

    def _rough(self, photo: Picture, labels: LabelMap, part: tuple[int, int]) -> RoughExample:
        """Shrinking stays here, as it leaves less to send. So does the resizing of a crop that is turned."""
        whole = np.array([photo.height, photo.width])
        step = whole / self.size
        start = step * self.corner
        if step.max() > 1 or self.turn is not None:
            photo = _resized_photo(photo, self.size, self.corner, part).turned(self.turn)
            start, step, part = np.zeros(2), np.ones(2), (photo.height, photo.width)
        else:
            first = np.maximum(start.astype(int) - 1, 0)
            last = np.minimum(np.ceil(start + step * part + 0.5).astype(int), whole)
            photo, start = photo.cropped((first[1], first[0], last[1], last[0])), start - first
        pixels = np.asarray(photo)
        canvas = np.zeros((1, *np.add(self.window, ROUGH_MARGIN), pixels.shape[2]), pixels.dtype)
        canvas[0, : photo.height, : photo.width] = pixels
        example = RoughExample(canvas, labels[None])
        filled, jitter = (photo.height, photo.width), self.jitter or (1, 1, 1)
        example.finish = Finish(
            tuple(start.tolist()), tuple(step.tolist()), filled, part, jitter, self.mirrored
        )
        return example


def whole_image(images: Images, index: int) -> Example:
    sample = images[index]
    return Example(np.asarray(sample.picture)[None], sample.labels[None])


def jitter_factors(most: float, rng: np.random.Generator) -> tuple[float, ...]:
    """Of brightness, contrast and saturation."""
    return tuple(1 + rng.uniform(-most, most) for _ in range(3 if most else 0))


def _enhanced(photo: Picture, factors: tuple[float, ...]) -> Picture:
    """Further bands follow the brightness, as they were lit by the same light."""
    if not factors:
        return photo
    if photo.is_deep:
        values = np.minimum(np.asarray(photo) * factors[0], 255)
        rgb, weights = values[..., :3], np.array(GREY, np.float32)[:, None]
        rgb[:] = (rgb * factors[1] + (1 - factors[1]) * (rgb @ weights).mean()).clip(0, 255)
        rgb[:] = (rgb * factors[2] + (1 - factors[2]) * (rgb @ weights)).clip(0, 255)
        return Picture.of(values)
    rgb_plane, *further = (ImageEnhance.Brightness(plane).enhance(factors[0]) for plane in photo.planes)
    rgb_plane = ImageEnhance.Color(ImageEnhance.Contrast(rgb_plane).enhance(factors[1])).enhance(factors[2])
    return Picture((rgb_plane, *further))


def padding_levels(channels: int) -> tuple[int, ...]:
    return PADDING + PADDING[1:2] * (channels - 3)


def _padding(size: tuple[int, ...], like: np.ndarray) -> np.ndarray:
    return np.full((*size, like.shape[2]), padding_levels(like.shape[2]), like.dtype)


def rare_place(labels: LabelMap, rng: np.random.Generator) -> tuple[float, float] | None:
    """A pixel of a class that is drawn by 1 / √area. Of a large image, only a grid of pixels is looked at."""
    step = max(1, math.isqrt(labels.size // AIMED_PIXELS))
    labels = labels[::step, ::step]
    areas = class_counts(labels, 0)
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


def _resized_photo(
    photo: Picture, size: tuple[int, int], corner: tuple[int, int], part: tuple[int, int]
) -> Picture:
    """A part of the photo resized to `size`. Only that part is resampled."""
    (top, left), (height, width) = corner, part
    box = (
        left * photo.width / size[1],
        top * photo.height / size[0],
        (left + width) * photo.width / size[1],
        (top + height) * photo.height / size[0],
    )
    return photo.resized(part, box)


def pad(
    image: np.ndarray, labels: LabelMap, rows: tuple[int, int], columns: tuple[int, int]
) -> tuple[np.ndarray, LabelMap]:
    padded = np.pad(labels, (rows, columns), constant_values=VOID)
    canvas = _padding(padded.shape, image)
    canvas[rows[0] : rows[0] + image.shape[0], columns[0] : columns[0] + image.shape[1]] = image
    return canvas, padded


def _random_patches(image: np.ndarray, labels: LabelMap, count: int, rng: np.random.Generator) -> Example:
    labelled = np.flatnonzero(labels != VOID)
    rows, columns = np.divmod(rng.choice(labelled if len(labelled) else labels.size, count), labels.shape[1])
    margin = (PATCH // 2, PATCH // 2)
    canvas, _ = pad(image, labels, margin, margin)
    patches = [canvas[y : y + PATCH, x : x + PATCH] for y, x in zip(rows, columns, strict=True)]
    return Example(np.stack(patches), labels[rows, columns][:, None, None])
