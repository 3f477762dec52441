"""A recipe's augmentation for a training loop of the user's own, which asks for one image at a time."""

from functools import cached_property
from typing import Any

import numpy as np
import torch

from scenelab.models.images.pictures import Picture
from scenelab.models.parts import with_parts
from scenelab.pipeline.data.datasets import Images, LabelledImage
from scenelab.pipeline.recipe import Recipe
from scenelab.pipeline.train.augmentation.augmenter import Augmenter
from scenelab.pipeline.train.augmentation.batches import OwnAugmentation, collate
from scenelab.pipeline.train.autoconfig.measures import measure_data
from scenelab.pipeline.train.autoconfig.rules import settle

CPU = torch.device("cpu")


class RandomCrops:
    """Crops as a training on photos does. CutMix needs a batch, and is left out, as are CNN-65's patches."""

    def __init__(self, images: Images, classes: list[str], recipe: Recipe) -> None:
        images = images.resampled()
        settled, _ = settle(recipe, measure_data(images) if recipe.auto else None, classes=classes)
        self._augmenter = Augmenter(images, settled.data.model_copy(update={"patches": None}), seed=0)
        self._classes = len(classes)

    def __getstate__(self) -> dict[str, Any]:
        """A worker process gets the user's modules too, and builds their augmentation for itself."""
        return with_parts({"_augmenter": self._augmenter, "_classes": self._classes})

    @cached_property
    def _own(self) -> OwnAugmentation | None:
        part = self._augmenter.config.part("augmentation")
        return OwnAugmentation(part, self._classes, CPU) if part else None

    def draw(self, index: int) -> LabelledImage:
        """Draws from PyTorch's generator, which a DataLoader seeds anew for each worker and epoch."""
        sample = self._augmenter.images[index]
        example = self._augmenter.from_photo(sample, np.random.default_rng(int(torch.randint(2**62, ()))))
        pixels, labels = example.images[0], example.labels[0]
        if self._own:
            batch = self._own(collate([example], None, CPU)[0])
            values = batch.images[0].permute(1, 2, 0).clamp(0, 255).numpy()
            pixels = values.round().astype(np.uint8) if pixels.dtype == np.uint8 else values
            labels = batch.labels[0].numpy()
        picture = Picture.of(pixels)
        return LabelledImage(sample.id, picture.shown(), labels, picture)
