"""Training examples from stored features: a crop of one view's maps, with the same part of the photo."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial

import numpy as np

from scenelab.models.images.labels import scaled_size
from scenelab.models.images.pictures import turned_array
from scenelab.pipeline.data.datasets import Images, LabelledImage
from scenelab.pipeline.features.cache import FeatureStore, View, training_views
from scenelab.pipeline.train.augmentation.batches import (
    Augmenter,
    Crop,
    Example,
    ExampleWithFeatures,
    jitter_factors,
    random_corner,
    rare_place,
)


@dataclass(frozen=True)
class FeatureAugmenter(Augmenter):
    """Colour jitter reaches only the pixels, which the detail path and the CRF see."""

    store: FeatureStore
    with_pixels: bool = True
    """Without, the photos are not resized, which saves a third of a step on large ones."""

    def _maker(self, sample: LabelledImage) -> Callable[[np.random.Generator], Example]:
        return partial(self._with_features, sample, cache(partial(self.store.read, sample.picture)))

    def _with_features(
        self, sample: LabelledImage, maps_of: Callable[[View], list[np.ndarray]], rng: np.random.Generator
    ) -> Example:
        config, step = self.config, self.store.multiple
        views = training_views(config)
        view = views[rng.integers(len(views))]
        photo, labels, turn = sample.picture, sample.labels, view.as_turn()
        size = scaled_size(turned_array(labels, turn).shape, view.scale)
        height, width = (max(2, math.ceil(side / step)) * step for side in size)  # as the network pads it
        side = max(2, round(config.crop / step)) * step if config.crop else max(height, width)
        window = min(side, height), min(side, width)
        aim = rare_place(turned_array(labels, turn), rng) if rng.random() < config.rare_crops else None
        top, left = (round(start / step) * step for start in random_corner((height, width), window, rng, aim))

        # Only the crop is turned, as the photo may be large. So its place is needed as the photo lies.
        unturned, seen = (
            scaled_size(labels.shape, view.scale),
            np.s_[top : top + window[0], left : left + window[1]],
        )
        rows, columns = (
            turned_array(own, turn)[seen] for own in np.broadcast_arrays(*np.indices(unturned, sparse=True))
        )
        corner, part = (
            (int(rows.min()), int(columns.min())),
            (int(np.ptp(rows)) + 1, int(np.ptp(columns)) + 1),
        )
        crop = Crop(unturned, corner, window, jitter_factors(config.jitter, rng), turn=turn, part=part)
        maps = [
            whole[top // s : (top + window[0]) // s, left // s : (left + window[1]) // s] if s else whole
            for whole, s in zip(maps_of(view), self.store.strides, strict=True)
        ]
        return crop.of(photo if self.with_pixels else None, labels, self.rough, sample.soft).carrying(
            [m[None].copy() for m in maps]
        )


def whole_image_with_features(images: Images, store: FeatureStore, scale: float, index: int) -> Example:
    sample = images[index]
    maps = store.read_for_labelling(sample.picture, scale)
    return ExampleWithFeatures(np.asarray(sample.picture)[None], sample.labels[None]).carrying(maps)
