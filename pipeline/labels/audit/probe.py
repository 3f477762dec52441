"""The probe: linear classifiers of stored features, of which each image meets one that never saw it."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from scenelab.models.errors import InputError
from scenelab.models.images.labels import VOID, LabelMap, scaled_size
from scenelab.pipeline.compute.local_executor import threaded_map
from scenelab.pipeline.compute.this_computer import torch_threads
from scenelab.pipeline.data.datasets import Images, LabelledImage
from scenelab.pipeline.features.store import FeatureStore, View

Result = TypeVar("Result")

MOST_CELLS = 200_000  # that the classifiers train on, which bounds the time and the memory
STEPS = 500
BATCH_SIZE = 1024
LEARNING_RATE = 0.01
WEIGHT_DECAY = 0.1
SAMPLES = 4  # of a cell's labels, each way


class Cells(NamedTuple):
    """An image on the grid of its features."""

    features: Tensor
    """[H, W, channels]."""
    shares: Tensor
    """[H, W, classes]: how much of each cell the labels give to each class. The rest is void."""

    @classmethod
    def of(cls, maps: Sequence[np.ndarray], grid: tuple[int, int], labels: LabelMap, classes: int) -> "Cells":
        """Pools stored maps [h, w, C], which cover the image and nothing else, and its labels to the grid."""
        parts = [torch.from_numpy(np.array(stage)).float() for stage in maps]
        parts = [
            p if p.shape[:2] == grid else F.adaptive_avg_pool2d(p.permute(2, 0, 1), grid).permute(1, 2, 0)
            for p in parts
        ]
        rows, columns = (
            (2 * np.arange(SAMPLES * cells) + 1) * side // (2 * SAMPLES * cells)
            for cells, side in zip(grid, labels.shape, strict=True)
        )
        sampled = torch.from_numpy(labels[np.ix_(rows, columns)]).long() - VOID
        by_cell = sampled.view(grid[0], SAMPLES, grid[1], SAMPLES).transpose(1, 2).flatten(2)
        counts = torch.zeros(*grid, 1 + classes).scatter_add(2, by_cell, torch.ones(by_cell.shape))
        return cls(
            torch.cat([F.layer_norm(part, part.shape[2:]) for part in parts], 2), counts[..., 1:] / SAMPLES**2
        )

    def drawn(self, count: int, seed: int) -> "Cells":
        """Draws labelled cells, as [N, …]. Those of a small class are the likelier."""
        features = self.features.flatten(0, 1)
        shares = self.shares.flatten(0, 1)
        odds = (shares / shares.sum(0).clamp(min=1).sqrt()).sum(1)
        keys = odds / torch.empty_like(odds).exponential_(generator=torch.Generator().manual_seed(seed))
        chosen = keys.topk(min(count, int(odds.count_nonzero()))).indices
        return Cells(features[chosen].half(), shares[chosen].half())


@dataclass(frozen=True)
class Probe:
    weights: Tensor
    """[folds, channels, classes]. The classifier of a fold has seen none of that fold's images."""
    biases: Tensor

    @classmethod
    def trained(cls, drawn: Iterable[Cells], folds: np.ndarray) -> "Probe":
        """Trains all folds' classifiers side by side, on the cells that were drawn from each image."""
        features, shares = zip(*drawn, strict=True)
        fold_of_cell = torch.from_numpy(np.repeat(folds, list(map(len, features))))
        x, y = torch.cat(features), torch.cat(shares)
        count = int(folds.max()) + 1
        sample = x[:: 1 + len(x) // 20_000].float()
        mean, spread = sample.mean(0), sample.std(0, correction=0) + 1e-3
        weights, biases = torch.zeros(x.shape[1], count, y.shape[1]), torch.zeros(count, y.shape[1])
        optimizer = torch.optim.AdamW([weights, biases], weight_decay=WEIGHT_DECAY)
        generator = torch.Generator().manual_seed(0)
        for step in range(STEPS):
            batch = torch.randint(len(x), (BATCH_SIZE,), generator=generator)
            inputs = (x[batch].float() - mean) / spread
            targets = y[batch, None].float()
            predicted = (torch.tensordot(inputs, weights, 1) + biases).softmax(2)
            # The gradient of the cross-entropy, to which a cell adds nothing in its own fold.
            is_trained_on = fold_of_cell[batch, None] != torch.arange(count)
            errors = (predicted * targets.sum(2, keepdim=True) - targets) * is_trained_on[..., None]
            weights.grad = torch.tensordot(inputs.T, errors, 1)
            biases.grad = errors.sum(0)
            optimizer.param_groups[0]["lr"] = LEARNING_RATE * (1 - step / STEPS)
            optimizer.step()
        weights = weights.transpose(0, 1) / spread[:, None]
        return cls(weights, biases - mean @ weights)

    def probabilities(self, cells: Cells, fold: int) -> Tensor:
        """Returns [H, W, classes], by the classifier of this fold."""
        return (cells.features @ self.weights[fold] + self.biases[fold]).softmax(2)


@dataclass(frozen=True)
class Features:
    """Images with their stored features."""

    images: Images
    store: FeatureStore
    scale: float
    stride: int
    classes: int

    def cells(self, sample: LabelledImage) -> Cells:
        size = scaled_size(sample.labels.shape, self.scale)
        maps = self.store.read(sample.picture, View(self.scale))
        rows, columns = (max(1, round(side / self.stride)) for side in size)
        unpadded = [
            stage[: max(1, rows * self.stride // s), : max(1, columns * self.stride // s)]
            for stage, s in zip(maps, self.store.strides, strict=True)
            if s
        ]
        return Cells.of(unpadded, (rows, columns), sample.labels, self.classes)


@dataclass(frozen=True)
class CrossValidation:
    """Images, the fold of each, and a probe that was trained in these folds."""

    features: Features
    folds: np.ndarray
    probe: Probe

    @classmethod
    def of(cls, features: Features, folds: np.ndarray) -> "CrossValidation":
        per_image = math.ceil(MOST_CELLS / len(folds))
        drawn = map_images(
            lambda index: features.cells(features.images[index]).drawn(per_image, index), range(len(folds))
        )
        if len({fold for fold, cells in zip(folds, drawn, strict=True) if len(cells.shares)}) < 2:
            raise InputError(
                "audit",
                "no two of the labelled images are independent: all are near duplicates, or of one group.",
                "audit more splits, or name finer groups.",
            )
        return cls(features, folds, Probe.trained(drawn, folds))

    def predict(self, index: int) -> tuple[LabelledImage, torch.Tensor, torch.Tensor]:
        """Returns the image, and for its cells the probe's probabilities and the labels' shares."""
        sample = self.features.images[index]
        cells = self.features.cells(sample)
        return sample, self.probe.probabilities(cells, self.folds[index]), cells.shares


def map_images(function: Callable[[int], Result], indices: Sequence[int]) -> list[Result]:
    """Maps over images with one thread for each, as their tensors are too small for several."""
    with torch_threads(1):
        return threaded_map(function, indices)
