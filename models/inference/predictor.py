"""A network's labels for one picture of any size."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from scenelab.models.errors import NotFiniteError
from scenelab.models.images.labels import LabelMap, scaled_size
from scenelab.models.images.pictures import Picture
from scenelab.models.inference.tiling import Window, familiar_tile, largest_tile, tiles
from scenelab.models.inference.views import SINGLE_PASS, Views
from scenelab.models.nn.backbones.base import FrozenMaps
from scenelab.models.nn.backbones.transformer import Transformer
from scenelab.models.nn.network import LabelingNetwork, overflow_advice


@dataclass(frozen=True)
class Labelling:
    labels: LabelMap
    confidence: np.ndarray | None
    """The probability of each pixel's label, where it was asked for. A `Model` calibrates it."""
    probability: np.ndarray | None = None
    """The same, straight from the softmax."""
    features: np.ndarray | None = None
    """The backbone's, averaged over the picture."""


@torch.inference_mode()
def label_image(
    network: LabelingNetwork,
    image: np.ndarray,
    scale: float,
    resolution: float = 1.0,
    with_confidence: bool = False,
    tile_pixels: int | None = None,
    views: Views = SINGLE_PASS,
    crop: int | None = None,
    frozen: FrozenMaps | None = None,
    confidence_step: int = 1,
) -> Labelling:
    """Labels an array [H, W, channels], in tiles of at most `tile_pixels`.

    By default a tile is what fits in memory, and for a transformer no more than a few of its training `crop`.
    The `frozen` maps of the image at this scale save time where it takes one pass. The confidence is that of
    the pixels `[::confidence_step, ::confidence_step]`.
    """
    size = image.shape[:2]
    labels, features, step = np.empty(size, np.int16), [], confidence_step
    confidence = np.empty(labels[::step, ::step].shape, np.float32) if with_confidence else None
    tile_pixels = tile_pixels or tile_limit(network, scale, views, crop)
    for window, scores, described in tile_scores(
        network, image, scale, tile_pixels, frozen, resolution, views
    ):
        features.append(described.cpu().numpy())
        highest, indices = best_classes(scores)
        if not highest.isfinite().all():  # a NaN is the highest
            raise NotFiniteError(
                f"a {size[1]}×{size[0]} image",
                "the class scores are not finite.",
                overflow_advice(network.config),
            )
        labels[window] = indices.cpu().numpy()
        if confidence is not None:
            own = tuple(slice(-span.start % step, None, step) for span in window)
            place = tuple(slice(-(-span.start // step), -(-span.stop // step)) for span in window)
            confidence[place] = (
                scores[:, *own].sub_(highest[own]).exp_().sum(dim=0).reciprocal().cpu().numpy()
            )
        del scores  # or the next tile's pass would run beside it
    return Labelling(labels, confidence, confidence, np.mean(features, axis=0))


def tile_scores(
    network: LabelingNetwork,
    image: np.ndarray,
    scale: float,
    tile_pixels: int,
    frozen: FrozenMaps | None = None,
    resolution: float = 1.0,
    views: Views = SINGLE_PASS,
) -> Iterator[tuple[Window, Tensor, Tensor]]:
    """Windows that cover the image once, each with its class scores [classes, H, W] and its features."""
    parts = tiles(image.shape[0], image.shape[1], tile_pixels, scale)
    frozen = frozen if len(parts) == 1 else None
    for tile in parts:
        scores, described = mean_scores(network, image[tile.seen], scale, resolution, views, frozen)
        yield tile.labelled, scores[:, *tile.inner()], described
        del scores  # or the next tile's pass would run beside it


def best_classes(scores: Tensor) -> tuple[Tensor, Tensor]:
    """`scores.max(0)`. On a CPU that is not vectorised, and takes twice as long as this."""
    if scores.is_cuda or len(scores) > 255:
        return scores.max(0)
    values, ranks = scores.numpy(), np.arange(len(scores), 0, -1, dtype=np.uint8)[:, None, None]
    are_highest = (values == (highest := values.max(0))).view(np.uint8)
    are_highest *= ranks
    return torch.from_numpy(highest), torch.from_numpy(len(scores) - are_highest.max(0))


def tile_limit(network: LabelingNetwork, scale: float, views: Views, crop: int | None) -> int:
    """The most pixels of a picture that the network takes in one pass."""
    largest, is_averaged = scale * max(views.scales), views != SINGLE_PASS
    fitting = largest_tile(network.classes, network.crf is not None, largest, is_averaged)
    if crop and isinstance(network.backbone, Transformer):
        return min(fitting, familiar_tile(crop, largest))
    return fitting


def mean_scores(
    network: LabelingNetwork,
    image: np.ndarray,
    scale: float,
    resolution: float,
    views: Views,
    frozen: FrozenMaps | None,
) -> tuple[Tensor, Tensor]:
    """Scores whose softmax is the mean of the views' probabilities, and the mean of their features."""
    if views == SINGLE_PASS:
        return _scores(network, image, scale, resolution, frozen)
    total, features = torch.zeros(network.classes, *image.shape[:2], device=network.mean.device), []
    for zoom, mirrored in views.passes():
        seen = image[:, ::-1].copy() if mirrored else image
        probabilities, described = _scores(network, seen, scale * zoom, resolution * zoom)
        probabilities = probabilities.softmax(0)
        features.append(described)
        total += probabilities.flip(2) if mirrored else probabilities
        del probabilities  # or the next pass would run beside it
    return total.log_(), torch.stack(features).mean(0)


def _scores(
    network: LabelingNetwork,
    image: np.ndarray,
    scale: float,
    resolution: float,
    frozen: FrozenMaps | None = None,
) -> tuple[Tensor, Tensor]:
    """The network sees the image resized by `scale`, and its scores are resized back."""
    size = image.shape[:2]
    if scale != 1:
        image = np.asarray(Picture.of(image).resized(scaled_size(size, scale)))
    scores, features = network.described(
        torch.tensor(image, device=network.mean.device).permute(2, 0, 1)[None], resolution, frozen
    )
    return (scores if scale == 1 else F.interpolate(scores, size, mode="bilinear"))[0], features[0]
