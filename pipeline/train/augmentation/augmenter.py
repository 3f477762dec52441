"""Draws random training examples from photos, or from their stored features.

A *draw* is the number `epoch * len(images) + index`. Its example depends on that number and the seed alone,
so a run sees the same examples with any number of workers, and after a restart.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial

import numpy as np
from numpy.random import Generator

from scenelab.models.images.labels import VOID, LabelMap, scaled_size
from scenelab.models.images.pictures import Turn, turned_array
from scenelab.pipeline.data.datasets import Images, LabelledImage
from scenelab.pipeline.data.sample_reading import class_counts
from scenelab.pipeline.features.store import FeatureStore, View, training_views
from scenelab.pipeline.features.teacher import SoftLabelStore
from scenelab.pipeline.recipe import DataConfig
from scenelab.pipeline.train.augmentation.examples import Crop, Example, padded

PATCH_SIDE = 65
MOST_AIMING_PIXELS = 1 << 18
TURNS = None, Turn.ROTATE_180, Turn.ROTATE_90, Turn.ROTATE_270


@dataclass(frozen=True)
class Augmenter:
    """It is small enough to send to every task that loads examples."""

    images: Images
    config: DataConfig
    seed: int
    features: FeatureStore | None = None
    teacher: SoftLabelStore | None = None
    rough: bool = False
    """Leaves the crops' pixels for a GPU to finish."""
    with_pixels: bool = True
    """A network that sees only stored features needs none, which saves a third of a step on large photos."""
    with_features: bool = True
    """Without them, an example only tells its `place` in the stored features."""

    def examples(self, draws: Sequence[int]) -> list[Example]:
        """Returns the examples of several draws of one image, which is decoded once."""
        index = draws[0] % len(self.images)
        sample = self.images[index]
        if self.teacher:
            sample = self.teacher.with_soft_labels(sample)
        generators = [
            np.random.default_rng([self.seed, draw // len(self.images), index, 1]) for draw in draws
        ]
        if self.features is None:
            return [self.from_photo(sample, rng) for rng in generators]
        read_maps = cache(partial(self.features.read, sample.picture))
        return [self._from_features(index, sample, self.features, read_maps, rng) for rng in generators]

    def stored_maps(self, index: int) -> list[list[np.ndarray]]:
        """Returns the whole maps of each of an image's views."""
        assert self.features
        photo = self.images[index].picture
        return [self.features.read(photo, view) for view in training_views(self.config)]

    def from_photo(self, sample: LabelledImage, rng: Generator) -> Example:
        """Zooms, crops, jitters, turns and mirrors one image."""
        config = self.config
        zoom = math.exp(rng.uniform(*sorted(np.log(config.zoom))))
        size = scaled_size(sample.labels.shape, config.scale * zoom)
        window = size
        if config.crop and not config.patches:
            tallest, widest = scaled_size(self.images.largest, config.scale)
            window = min(config.crop, tallest), min(config.crop, widest)
        part = min(size[0], window[0]), min(size[1], window[1])
        is_aimed = config.rare_crops and rng.random() < config.rare_crops
        aim = _rare_place(sample.labels, rng) if is_aimed else None
        corner = _random_corner(size, part, aim, rng)
        jitter = self._jitter_factors(rng)
        mirrored = config.flip and rng.random() < 0.5
        # A batch of oblong crops would not keep one shape under quarter turns.
        turn = TURNS[rng.integers(4 if window[0] == window[1] else 2)] if config.turns else None

        crop = Crop(size, corner, part, window, jitter, turn, mirrored)
        if config.patches:
            return _random_patches(crop.example(sample), config.patches, rng)
        return crop.example(sample, self.rough)

    def _from_features(
        self,
        index: int,
        sample: LabelledImage,
        store: FeatureStore,
        read_maps: Callable[[View], list[np.ndarray]],
        rng: Generator,
    ) -> Example:
        """Crops one view's maps and the same part of the photo. Colour jitter reaches only the pixels."""
        config = self.config
        multiple = store.multiple
        views = training_views(config)
        view = views[rng.integers(len(views))]
        turn = view.as_turn()
        turned_labels = turned_array(sample.labels, turn)

        # The window lies on the cells of the view, as the network has padded it.
        view_size = scaled_size(turned_labels.shape, view.scale)
        height, width = (max(2, math.ceil(side / multiple)) * multiple for side in view_size)
        side = max(2, round(config.crop / multiple)) * multiple if config.crop else max(height, width)
        window = min(side, height), min(side, width)
        aim = _rare_place(turned_labels, rng) if rng.random() < config.rare_crops else None
        step = store.crop_step()
        top, left = (round(x / step) * step for x in _random_corner((height, width), window, aim, rng))
        bottom, right = top + window[0], left + window[1]

        # The photo may be large, so only the crop is turned. That takes its place in the unturned photo.
        size = scaled_size(sample.labels.shape, view.scale)
        grids = np.broadcast_arrays(*np.indices(size, sparse=True))
        rows, columns = (turned_array(grid, turn)[top:bottom, left:right] for grid in grids)
        corner = int(rows.min()), int(columns.min())
        part = int(np.ptp(rows)) + 1, int(np.ptp(columns)) + 1
        crop = Crop(size, corner, part, window, self._jitter_factors(rng), turn)
        example = crop.example(sample, self.rough, self.with_pixels)
        if not self.with_features:
            return example._replace(place=np.array([index, views.index(view), top, left]))
        maps = store.cropped(read_maps(view), top, left, *window)
        return example._replace(features=[each[None].copy() for each in maps])

    def _jitter_factors(self, rng: Generator) -> tuple[float, ...]:
        most = self.config.jitter
        return tuple(1 + rng.uniform(-most, most) for _ in range(3)) if most else ()


def example_pixels(config: DataConfig, size: tuple[int, int]) -> int:
    """Returns the pixels that an image of this size adds to a step."""
    if config.patches:
        return config.patches * PATCH_SIDE**2
    return math.prod(min(side, config.crop or side) for side in scaled_size(size, config.scale))


def _rare_place(labels: LabelMap, rng: Generator) -> tuple[float, float] | None:
    """Draws a class by 1 / √area, and returns one of its pixels in shares of the height and the width."""
    step = max(1, math.isqrt(labels.size // MOST_AIMING_PIXELS))
    labels = labels[::step, ::step]
    areas = class_counts(labels, 0)
    present = np.flatnonzero(areas)
    if not len(present):
        return None
    odds = areas[present] ** -0.5
    pixel = rng.choice(np.flatnonzero(labels == rng.choice(present, p=odds / odds.sum())))
    row, column = divmod(int(pixel), labels.shape[1])
    return (row + 0.5) / labels.shape[0], (column + 0.5) / labels.shape[1]


def _random_corner(
    size: tuple[int, int], part: tuple[int, int], aim: tuple[float, float] | None, rng: Generator
) -> tuple[int, int]:
    """Draws the top left of a part, which holds the place `aim` if there is one."""
    top, left = int(rng.integers(size[0] - part[0] + 1)), int(rng.integers(size[1] - part[1] + 1))
    if aim:
        top, left = (
            int(np.clip(share * whole - rng.uniform(0.2, 0.8) * side, 0, whole - side))
            for share, whole, side in zip(aim, size, part, strict=True)
        )
    return top, left


def _random_patches(example: Example, count: int, rng: Generator) -> Example:
    """Draws patches around labelled pixels, each with the class of its centre."""
    image, labels = example.images[0], example.labels[0]
    height, width = labels.shape
    labelled = np.flatnonzero(labels != VOID)
    rows, columns = np.divmod(rng.choice(labelled if len(labelled) else labels.size, count), width)
    margin = PATCH_SIDE // 2
    canvas = padded(image, (height + 2 * margin, width + 2 * margin), top=margin, left=margin)
    patches = [canvas[y : y + PATCH_SIDE, x : x + PATCH_SIDE] for y, x in zip(rows, columns, strict=True)]
    return Example(np.stack(patches), labels[rows, columns][:, None, None])
