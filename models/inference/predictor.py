"""Labels a picture of any size, tile by tile. Everything that labels with PyTorch does it here."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from scenelab.models.errors import NotFiniteError
from scenelab.models.images.labels import LabelMap, scaled_size
from scenelab.models.images.pictures import Picture
from scenelab.models.inference.calibration import Calibration
from scenelab.models.inference.tiling import Tile, Window, max_memory_tile, max_vit_tile, tiles
from scenelab.models.inference.verdicts import pixel_scores
from scenelab.models.inference.views import SINGLE_PASS, Views
from scenelab.models.nn.backbones.base import FrozenMaps
from scenelab.models.nn.backbones.transformer import Transformer
from scenelab.models.nn.network import LabelingNetwork, overflow_advice

Reader = Callable[[Window], np.ndarray]
"""Returns a window of a picture as [H, W, channels]."""


@dataclass(frozen=True)
class Labelling:
    labels: LabelMap
    confidence: np.ndarray | None = None
    """The calibrated probability of the labels `[::confidence_step, ::confidence_step]`, if asked for."""
    probability: np.ndarray | None = None
    """The same, straight from the softmax."""
    features: np.ndarray | None = None
    """The backbone's, averaged over the picture."""
    confidence_step: int = 1
    pixel_scores: np.ndarray | None = None
    """How likely each pixel is part of an object, if a background was given."""

    def sampled(self, values: np.ndarray) -> np.ndarray:
        """Returns those of the picture's `values` whose pixels have a confidence."""
        return values[:: self.confidence_step, :: self.confidence_step]


class LabelledTile(NamedTuple):
    window: Window
    labels: LabelMap
    probability: np.ndarray | None
    features: np.ndarray
    pixel_scores: np.ndarray | None


@dataclass(frozen=True)
class Predictor:
    network: LabelingNetwork
    scale: float = 1
    """The network sees the picture resized by this, and its scores are resized back."""
    crop: int | None = None
    """The training's `vit_crop`, which limits a transformer's tiles."""
    views: Views = SINGLE_PASS
    resolution: float = 1
    """How many times larger than in training the scene appears, for the CRF."""
    tile_pixels: int | None = None
    """Overrides `max_tile_pixels`."""
    calibration: Calibration | None = None
    background: int | None = None
    """The class against which `pixel_scores` are computed. Without one, there are none."""

    def label(
        self, image: np.ndarray, frozen: FrozenMaps | None = None, confidence_step: int | None = None
    ) -> Labelling:
        """Labels an array [H, W, channels], and gives the confidence of every `confidence_step`-th pixel.

        The image's `frozen` maps at this scale save time where it takes a single pass.
        """
        size, step = image.shape[:2], confidence_step or 1
        labels = np.empty(size, np.int16)
        probability = np.empty(labels[::step, ::step].shape, np.float32)
        of_pixels = None if self.background is None else np.empty(size, np.float32)
        features = []
        for tile in self.label_tiles(image.__getitem__, size, frozen, confidence_step):
            labels[tile.window] = tile.labels
            features.append(tile.features)
            if confidence_step:
                probability[_on_grid(tile.window, step)] = tile.probability
            if of_pixels is not None:
                of_pixels[tile.window] = tile.pixel_scores
        mean_features = np.mean(features, axis=0)
        if not confidence_step:
            return Labelling(labels, features=mean_features, pixel_scores=of_pixels)
        confidence = self.calibrated(probability, labels[::step, ::step])
        return Labelling(labels, confidence, probability, mean_features, step, of_pixels)

    @torch.inference_mode()
    def label_tiles(
        self,
        read: Reader,
        size: tuple[int, ...],
        frozen: FrozenMaps | None = None,
        confidence_step: int | None = None,
    ) -> Iterator[LabelledTile]:
        """Yields what `label` joins. Only one tile is in memory, so the picture need not fit there."""
        for tile, scores, features in self._passes(read, size, frozen):
            window, of_pixels = tile.labelled, self._pixel_scores(scores, tile)
            scores = scores[:, *tile.inner()]
            highest, labels = best_classes(scores)
            if not highest.isfinite().all():  # a NaN is the highest
                raise NotFiniteError(
                    f"a {size[1]}×{size[0]} image",
                    "the class scores are not finite.",
                    overflow_advice(self.network.config),
                )
            probability = None
            if confidence_step:
                sampled = tuple(
                    slice(-span.start % confidence_step, None, confidence_step) for span in window
                )
                odds = scores[:, *sampled].sub_(highest[sampled]).exp_()
                probability = odds.sum(dim=0).reciprocal().cpu().numpy()
                del odds
            del scores  # or the next tile's pass would run beside it
            yield LabelledTile(
                window, labels.short().cpu().numpy(), probability, features.cpu().numpy(), of_pixels
            )

    def score_tiles(
        self, read: Reader, size: tuple[int, ...], frozen: FrozenMaps | None = None
    ) -> Iterator[tuple[Window, Tensor, Tensor]]:
        """Yields windows that cover the picture once, with their scores [classes, H, W] and mean features."""
        for tile, scores, features in self._passes(read, size, frozen):
            yield tile.labelled, scores[:, *tile.inner()], features
            del scores  # or the next tile's pass would run beside it

    def max_tile_pixels(self) -> int:
        """Returns what fits in memory, and for a transformer no more than a few of its training crops."""
        network, largest_scale = self.network, self.scale * max(self.views.scales)
        is_averaged = self.views != SINGLE_PASS
        fitting = max_memory_tile(network.classes, network.crf is not None, largest_scale, is_averaged)
        if self.crop and isinstance(network.backbone, Transformer):
            return min(fitting, max_vit_tile(self.crop, largest_scale))
        return fitting

    def calibrated(self, probability: np.ndarray, labels: LabelMap) -> np.ndarray:
        """Returns the confidence in labels that have this softmax probability."""
        return self.calibration(probability, labels) if self.calibration else probability

    def _passes(
        self, read: Reader, size: tuple[int, ...], frozen: FrozenMaps | None
    ) -> Iterator[tuple[Tile, Tensor, Tensor]]:
        """Yields each tile with the scores of all that it sees, and its mean features."""
        parts = tiles(size[0], size[1], self.tile_pixels or self.max_tile_pixels(), self.scale)
        for tile in parts:
            yield tile, *self._average_views(read(tile.seen), frozen if len(parts) == 1 else None)

    def _pixel_scores(self, scores: Tensor, tile: Tile) -> np.ndarray | None:
        """Scores the tile with its margin, so that a seam does not weaken an object."""
        if self.background is None:
            return None
        probability = scores.float().softmax(0)[self.background].cpu().numpy()
        return pixel_scores(probability, self.background, self.calibration)[tile.inner()]

    @torch.inference_mode()
    def _average_views(self, image: np.ndarray, frozen: FrozenMaps | None) -> tuple[Tensor, Tensor]:
        """Returns scores whose softmax is the mean of the views' probabilities, and their mean features."""
        if self.views == SINGLE_PASS:
            return self._run(image, 1, frozen)
        total = torch.zeros(self.network.classes, *image.shape[:2], device=self.network.mean.device)
        all_features = []
        for zoom, mirrored in self.views.passes():
            scores, features = self._run(image[:, ::-1].copy() if mirrored else image, zoom)
            scores = scores.softmax(0)
            total += scores.flip(2) if mirrored else scores
            all_features.append(features)
            del scores  # or the next pass would run beside it
        return total.log_(), torch.stack(all_features).mean(0)

    def _run(self, image: np.ndarray, zoom: float, frozen: FrozenMaps | None = None) -> tuple[Tensor, Tensor]:
        """Returns the scores of one pass, at the image's size, and its mean features."""
        size, scale = image.shape[:2], self.scale * zoom
        if scale != 1:
            image = np.asarray(Picture.of(image).resized(scaled_size(size, scale)))
        batch = torch.tensor(image, device=self.network.mean.device).permute(2, 0, 1)[None]
        scores, features = self.network(batch, self.resolution * zoom, frozen, return_features=True)
        if scale != 1:
            scores = F.interpolate(scores, size, mode="bilinear")
        return scores[0], features[0]


def best_classes(scores: Tensor) -> tuple[Tensor, Tensor]:
    """Returns `scores.max(0)`, which on a CPU is not vectorised, and takes twice as long as this."""
    if scores.is_cuda or len(scores) > 255:
        return scores.max(0)
    values = scores.numpy()
    highest = values.max(0)
    ranks = (values == highest).view(np.uint8)
    ranks *= np.arange(len(scores), 0, -1, dtype=np.uint8)[:, None, None]  # the first class wins a tie
    return torch.from_numpy(highest), torch.from_numpy(len(scores) - ranks.max(0))


def _on_grid(window: Window, step: int) -> tuple[slice, ...]:
    """Returns where a window of a picture lies in `picture[::step, ::step]`."""
    return tuple(slice(-(-span.start // step), -(-span.stop // step)) for span in window)
