"""A data set's images, each as a probe sees it that trained on the other folds."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
import torch

from scenelab.models.errors import InputError
from scenelab.models.images.labels import scaled_size
from scenelab.pipeline.compute.local_executor import threaded_map
from scenelab.pipeline.compute.this_computer import torch_threads
from scenelab.pipeline.data.datasets import Images, LabelledImage
from scenelab.pipeline.features.cache import FeatureStore, View
from scenelab.pipeline.labels.audit.probe import MOST_CELLS, Cells, Probe

Result = TypeVar("Result")


@dataclass(frozen=True)
class Features:
    images: Images
    store: FeatureStore
    scale: float
    stride: int
    classes: int

    def cells(self, sample: LabelledImage) -> Cells:
        size, maps = (
            scaled_size(sample.labels.shape, self.scale),
            self.store.read(sample.picture, View(self.scale)),
        )
        rows, columns = (max(1, round(side / self.stride)) for side in size)
        unpadded = [
            stage[: max(1, rows * self.stride // s), : max(1, columns * self.stride // s)]
            for stage, s in zip(maps, self.store.strides, strict=True)
            if s
        ]
        return Cells.of(unpadded, (rows, columns), sample.labels, self.classes)


@dataclass(frozen=True)
class CrossValidation:
    features: Features
    folds: np.ndarray
    probe: Probe

    @classmethod
    def of(cls, features: Features, folds: np.ndarray) -> "CrossValidation":
        each = math.ceil(MOST_CELLS / len(folds))
        drawn = on_each(
            lambda index: features.cells(features.images[index]).drawn(each, index), range(len(folds))
        )
        if len({fold for fold, cells in zip(folds, drawn, strict=True) if len(cells.shares)}) < 2:
            raise InputError(
                "audit",
                "no two of the labelled images are independent: all are near duplicates, or of one group.",
                "audit more splits, or name finer groups.",
            )
        return cls(features, folds, Probe.trained(drawn, folds))

    def seen(self, index: int) -> tuple[LabelledImage, torch.Tensor, torch.Tensor]:
        """The image, and for its cells the probe's probabilities and the labels' shares."""
        cells = self.features.cells(sample := self.features.images[index])
        return sample, self.probe.probabilities(cells, self.folds[index]), cells.shares


def on_each(function: Callable[[int], Result], indices: Sequence[int]) -> list[Result]:
    """With a thread for each image, as their tensors are too small to share out."""
    with torch_threads(1):
        return threaded_map(function, indices)
