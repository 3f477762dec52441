"""Training examples from stored features: a crop of one view's maps, with the same part of the photo."""

import math
from dataclasses import dataclass

import numpy as np
from PIL import ImageOps

from scenelab.models.labels import scaled_size
from scenelab.pipeline.data.datasets import Images
from scenelab.pipeline.training.batches import (
    Augmenter,
    Example,
    ExampleWithFeatures,
    jittered,
    pad,
    random_corner,
    rare_place,
    resized_part,
)
from scenelab.pipeline.training.features import FeatureStore, training_views


@dataclass(frozen=True)
class FeatureAugmenter(Augmenter):
    """Colour jitter reaches only the pixels, which the detail path and the CRF see."""

    store: FeatureStore

    def __call__(self, index: int) -> Example:
        rng = np.random.default_rng([self.seed, self.epoch, index, 1])
        sample, config, step = self.images[index], self.config, self.store.multiple
        views = training_views(config)
        view = views[rng.integers(len(views))]
        photo, labels = sample.image, sample.labels
        if view.mirrored:
            photo, labels = ImageOps.mirror(photo), labels[:, ::-1]
        size = scaled_size(labels.shape, view.scale)
        height, width = (max(2, math.ceil(side / step)) * step for side in size)  # as the network pads it
        side = max(2, round(config.crop / step)) * step if config.crop else max(height, width)
        window = min(side, height), min(side, width)
        aim = rare_place(labels, rng) if rng.random() < config.rare_crops else None
        top, left = (round(start / step) * step for start in random_corner((height, width), window, rng, aim))

        part = min(window[0], size[0] - top), min(window[1], size[1] - left)
        photo, labels = resized_part(photo, labels, size, (top, left), part)
        image = np.asarray(jittered(photo, config.jitter, rng))
        image, labels = pad(image, labels, (0, window[0] - part[0]), (0, window[1] - part[1]))
        maps = [
            whole[top // s : (top + window[0]) // s, left // s : (left + window[1]) // s] if s else whole
            for whole, s in zip(self.store.read(sample.image, view), self.store.strides, strict=True)
        ]
        return ExampleWithFeatures(image[None], labels[None]).carrying([m[None].copy() for m in maps])


def whole_image_with_features(images: Images, store: FeatureStore, scale: float, index: int) -> Example:
    sample = images[index]
    maps = store.read_for_labelling(sample.image, scale)
    return ExampleWithFeatures(np.asarray(sample.image)[None], sample.labels[None]).carrying(maps)
