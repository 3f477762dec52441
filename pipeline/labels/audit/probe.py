"""Linear classifiers of stored features, one for each fold, trained side by side."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from scenelab.models.images.labels import VOID, LabelMap

MOST_CELLS = 200_000  # that the classifiers train on, which bounds the time and the memory
STEPS, BATCH, RATE, DECAY = 500, 1024, 0.01, 0.1
SAMPLES = 4  # of a cell's labels, each way


class Cells(NamedTuple):
    """An image on the grid of its features."""

    features: Tensor
    """[H, W, channels]."""
    shares: Tensor
    """[H, W, classes]: how much of each cell the labels give to each class. The rest is void."""

    @classmethod
    def of(cls, maps: Sequence[np.ndarray], grid: tuple[int, int], labels: LabelMap, classes: int) -> "Cells":
        """From stored maps [h, w, C] that cover the image and nothing else."""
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
        """Some labelled ones, as [N, …]. Those of a small class are the likelier."""
        features, shares = self.features.flatten(0, 1), self.shares.flatten(0, 1)
        odds = (shares / shares.sum(0).clamp(min=1).sqrt()).sum(1)
        keys = odds / torch.empty_like(odds).exponential_(generator=torch.Generator().manual_seed(seed))
        chosen = keys.topk(min(count, int(odds.count_nonzero()))).indices
        return Cells(features[chosen].half(), shares[chosen].half())


@dataclass(frozen=True)
class Probe:
    weights: Tensor
    """[folds, channels, classes]. A fold's have seen none of its images."""
    biases: Tensor

    @classmethod
    def trained(cls, drawn: Iterable[Cells], folds: np.ndarray) -> "Probe":
        """On the cells that were drawn from each image."""
        features, shares = zip(*drawn, strict=True)
        own = torch.from_numpy(np.repeat(folds, list(map(len, features))))
        x, y, count = torch.cat(features), torch.cat(shares), int(folds.max()) + 1
        sample = x[:: 1 + len(x) // 20_000].float()
        mean, spread = sample.mean(0), sample.std(0, correction=0) + 1e-3
        weights, biases = torch.zeros(x.shape[1], count, y.shape[1]), torch.zeros(count, y.shape[1])
        optimizer, generator = (
            torch.optim.AdamW([weights, biases], weight_decay=DECAY),
            torch.Generator().manual_seed(0),
        )
        for step in range(STEPS):
            batch = torch.randint(len(x), (BATCH,), generator=generator)
            inputs, targets = (x[batch].float() - mean) / spread, y[batch, None].float()
            found = (torch.tensordot(inputs, weights, 1) + biases).softmax(2)
            errors = (found * targets.sum(2, keepdim=True) - targets) * (
                own[batch, None] != torch.arange(count)
            )[..., None]
            weights.grad, biases.grad = (
                torch.tensordot(inputs.T, errors, 1),
                errors.sum(0),
            )  # of the cross-entropy
            optimizer.param_groups[0]["lr"] = RATE * (1 - step / STEPS)
            optimizer.step()
        weights = weights.transpose(0, 1) / spread[:, None]
        return cls(weights, biases - mean @ weights)

    def probabilities(self, cells: Cells, fold: int) -> Tensor:
        """[H, W, classes]."""
        return (cells.features @ self.weights[fold] + self.biases[fold]).softmax(2)
