"""A training's data, and which of its images each worker loads for each step.

The order follows from the seed and the epoch alone, so it is the same with any number of workers.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

import numpy as np

from scenelab.models.images.bands import Bands
from scenelab.pipeline.compute.executor import Feed
from scenelab.pipeline.data.datasets import Dataset, Images, LabelledImage
from scenelab.pipeline.features.store import FeatureStore, View, training_views
from scenelab.pipeline.features.teacher import SoftLabelStore
from scenelab.pipeline.recipe import DataConfig, TrainConfig
from scenelab.pipeline.train import distributed
from scenelab.pipeline.train.augmentation.augmenter import Augmenter
from scenelab.pipeline.train.augmentation.examples import Example

BLOCK_IMAGES = 32  # lie between two crops of one decode, at least
IMAGES_PER_FEED = 16_384  # a feed takes a moment to start, which is much of a short epoch on a GPU


@dataclass(frozen=True)
class TrainingData:
    classes: list[str]
    train: Images
    validation: Images | None
    features: FeatureStore | None = None
    """The stored features of both, if the recipe trains on them."""
    teacher: SoftLabelStore | None = None

    @classmethod
    def of(cls, dataset: Dataset, config: DataConfig) -> "TrainingData":
        """Opens the recipe's splits. One that is missing, or is trained on, gives no validation."""
        split = config.val_split
        validation = None
        if split is not None and split in dataset.manifest.splits and split not in config.train_splits:
            validation = dataset.images([split]).resampled()
        return cls(dataset.manifest.classes, dataset.images(config.train_splits).resampled(), validation)

    @property
    def bands(self) -> Bands | None:
        return self.train.levels.bands if self.train.levels else None

    def views(self, config: DataConfig) -> list[tuple[Images, list[View]]]:
        """Returns the images and views that the stored features must cover."""
        views = [(self.train, training_views(config))]
        if self.validation:
            views.append((self.validation, [View(config.scale, for_labelling=True)]))
        return views


class DecodedImages(Images):
    """Keeps decoded images in memory, as decoding one for each small crop takes a fifth of a step.

    Every epoch visits every image, so it keeps the first ones that fit, and never replaces any.
    """

    def __init__(self, images: Images, max_bytes: float) -> None:
        vars(self).update(vars(images))
        self._free_bytes = max_bytes
        self._decoded: dict[int, LabelledImage] = {}

    def __getitem__(self, index: int) -> LabelledImage:
        if index in self._decoded:
            return self._decoded[index]
        sample = super().__getitem__(index)
        size = sample.picture.nbytes + sample.labels.nbytes
        if sample.picture.is_deep:
            size += 4 * sample.labels.size  # for the 8-bit `image` beside it
        if size <= self._free_bytes:
            self._free_bytes -= size
            self._decoded[index] = sample
        return sample


class Share(NamedTuple):
    """One worker's part of a step."""

    examples: list[Example]
    batch_size: int
    """The images of all workers."""
    previous: Example | None = None
    """Another worker's example: the one before these in the batch, whose last comes before its first.

    It is loaded only to be spliced into the first of these, or to stand in where there are none.
    """


@dataclass(frozen=True)
class Loader:
    augmenter: Augmenter
    config: TrainConfig
    feed: Feed
    validates: bool

    def shares(self, epoch: int, steps_done: int) -> Iterator[Share]:
        """Yields this worker's share of every step to the end, from `steps_done` steps into this epoch."""
        while epoch < self.config.epochs:
            epochs = range(epoch, self._end_of_feed(epoch))
            batches = [batch for each in epochs for batch in self.epoch_draws(each)][steps_done:]
            draws = list(map(self._own_draws, batches))
            stream = self.load([draw for previous, own in draws for draw in previous + own])
            for batch, (previous, own) in zip(batches, draws, strict=True):
                before = next(stream) if previous else None
                yield Share(list(islice(stream, len(own))), len(batch), before)
            epoch, steps_done = epochs.stop, 0

    def _own_draws(self, batch: list[int]) -> tuple[list[int], list[int]]:
        """Returns the draw of `Share.previous`, if it is needed, and this worker's run of the batch."""
        rank, world_size = distributed.rank(), distributed.world_size()
        start, stop = (math.ceil(each * len(batch) / world_size) for each in (rank, rank + 1))
        own = batch[start:stop]
        config = self.augmenter.config
        needs_previous = not own or (config.splice and not config.patches and own != batch)
        return [batch[start - 1]] if needs_previous else [], own

    def epoch_draws(self, epoch: int) -> list[list[int]]:
        """Returns the draws of each of an epoch's steps. The last batch may be short.

        With `data.crops_per_decode`, that many epochs pool their draws. A block of images then comes that
        many times in a row, and in one order, so that an image meets the same worker each time.
        """
        images = len(self.augmenter.images)
        batch_size = self.config.batch_size
        first = epoch - epoch % self._crops_per_decode
        pooled_epochs = range(first, min(first + self._crops_per_decode, self.config.epochs))
        order = np.random.default_rng([self.config.seed, first]).permutation(images)
        block_size = math.ceil(BLOCK_IMAGES / batch_size) * batch_size
        blocks = np.split(order, range(block_size, images, block_size))
        pooled = np.concatenate([block + images * each for block in blocks for each in pooled_epochs])
        draws = pooled[(epoch - first) * images :][:images].tolist()
        return [draws[start : start + batch_size] for start in range(0, images, batch_size)]

    def load(self, draws: Sequence[int]) -> Iterator[Example]:
        """Yields each draw's example. The crops of one decode are made together, and wait for their turn."""
        by_decode: dict[tuple[int, int], list[int]] = defaultdict(list)
        for draw in draws:
            epoch, index = divmod(draw, len(self.augmenter.images))
            by_decode[epoch // self._crops_per_decode, index].append(draw)
        decodes = list(by_decode.values())
        loaded = zip(decodes, self.feed(self.augmenter.examples, decodes), strict=True)
        ready: dict[int, Example] = {}
        for draw in draws:
            if draw not in ready:
                ready.update(zip(*next(loaded), strict=True))
            yield ready.pop(draw)

    def _end_of_feed(self, epoch: int) -> int:
        """One feed serves several short epochs, but never lasts across a validation, which has its own."""
        images_per_worker = max(1, len(self.augmenter.images) / distributed.world_size())
        end = min(epoch + math.ceil(IMAGES_PER_FEED / images_per_worker), self.config.epochs)
        if not self.validates:
            return end
        every = 1 if self.config.max_minutes else self.config.validate_every  # the clock may make one due
        return min(end, epoch - epoch % every + every)

    @property
    def _crops_per_decode(self) -> int:
        return self.augmenter.config.crops_per_decode or 1
