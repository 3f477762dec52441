"""What auto-configuration goes by: the sizes in the data, and the memory that a training step takes."""

import math
from concurrent.futures import ThreadPoolExecutor
from copy import deepcopy
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from scenelab.models.errors import InputError
from scenelab.models.images.labels import VOID, LabelMap
from scenelab.models.nn.config import ModelConfig
from scenelab.models.nn.network import LabelingNetwork
from scenelab.pipeline.data.datasets import Images, evenly_spaced
from scenelab.pipeline.data.shard_files import read_pixel_counts
from scenelab.pipeline.features.cache import cut_of, map_layout
from scenelab.pipeline.recipe import Recipe
from scenelab.pipeline.train.autoconfig.orientation import Leanings, has_no_horizon, has_no_up, leanings
from scenelab.pipeline.train.initialization import frozen_modules

SAMPLE = 64  # images
IMAGES_PER_CLASS = 3  # that the sample holds at least, however rare the class is
PROBED_SIDES = 64, 128
PEAK_OVER_SAVED = 2  # the backward pass's own buffers, and the allocator's waste
RUNTIME_BYTES = 1e9  # PyTorch itself
SCORE_COPIES = 4  # that the losses keep


@dataclass(frozen=True)
class DataMeasures:
    images: int
    height: int
    """Of the image with the median area."""
    width: int
    thin: float | None
    """The typical width of the thinnest class, in pixels. None if no two classes touch."""
    validation_images: int = 0
    largest: tuple[int, int] | None = None
    """The greatest height and the greatest width."""
    mean_area: float | None = None
    has_no_up: bool = False
    has_no_horizon: bool = False


@dataclass(frozen=True)
class Footprint:
    fixed_bytes: float
    bytes_per_pixel: float
    feature_bytes_per_pixel: float | None = None
    """Of stored features, with tokens of the usual size. None if this network and recipe cannot have any."""


def measure_data(images: Images, validation: Images | None = None) -> DataMeasures:
    """Measures evenly spaced images, and a few of each class that those miss."""

    def measure(index: int) -> tuple[tuple[int, ...], dict[int, float], Leanings]:
        sample = images[index]
        return sample.labels.shape, class_widths(sample.labels), leanings(sample.image, sample.labels)

    spaced = _spaced(images)
    with ThreadPoolExecutor(4) as pool:
        shown = np.concatenate(list(pool.map(read_pixel_counts, images.paths))) > 0
        shapes, widths, directions = zip(
            *pool.map(measure, [*spaced, *_of_rare_classes(shown, spaced)]), strict=True
        )
    shapes = shapes[: len(spaced)]
    height, width = sorted(shapes, key=np.prod)[len(shapes) // 2]
    typical_widths = [
        np.median([each[index] for each in widths if index in each]) for index in set().union(*widths)
    ]
    return DataMeasures(
        images=len(images),
        height=height,
        width=width,
        thin=float(min(typical_widths)) if typical_widths else None,
        validation_images=len(validation) if validation else 0,
        largest=images.largest,
        mean_area=float(np.prod(shapes, axis=1).mean()),
        has_no_up=has_no_up(directions[: len(spaced)]),
        has_no_horizon=has_no_horizon(directions[: len(spaced)]),
    )


def _spaced(images: Images) -> list[int]:
    return list(range(0, len(images), math.ceil(len(images) / SAMPLE)))


def _of_rare_classes(shown: np.ndarray, sampled: list[int]) -> list[int]:
    """Further images, for the classes that `sampled` seldom shows. `shown` is [images, classes]."""
    further: set[int] = set()
    for column in shown.T[shown[sampled].sum(0) < IMAGES_PER_CLASS]:
        if len(showing := np.flatnonzero(column)):
            further.update(showing[evenly_spaced(len(showing), IMAGES_PER_CLASS)].tolist())
    return sorted(further - set(sampled))


def class_widths(labels: LabelMap) -> dict[int, float]:
    """Twice a class's area over the length of its border: for a stripe, its width."""
    areas = np.bincount(labels[labels != VOID])
    borders = np.zeros_like(areas)
    for one, other in ((labels[1:], labels[:-1]), (labels[:, 1:], labels[:, :-1])):
        differ = one != other
        sides = np.concatenate([one[differ], other[differ]])
        borders += np.bincount(sides[sides != VOID], minlength=len(areas))
    return {int(index): float(2 * areas[index] / borders[index]) for index in np.flatnonzero(borders)}


def measure_footprint(network: LabelingNetwork, recipe: Recipe) -> Footprint:
    """From what autograd keeps of two small passes, so it holds for any backbone. It is for float32."""
    network = deepcopy(network).eval()
    for module in frozen_modules(network, recipe):
        module.requires_grad_(False)
    small, large = PROBED_SIDES
    saved = [_saved_bytes(network, side) for side in PROBED_SIDES]
    per_pixel = (saved[1] - saved[0]) / (large**2 - small**2) + SCORE_COPIES * 4 * network.classes
    # A trained parameter also has a gradient and two moments.
    weights = sum(parameter.nbytes * (1 + 3 * parameter.requires_grad) for parameter in network.parameters())
    return Footprint(RUNTIME_BYTES + weights, PEAK_OVER_SAVED * per_pixel, _feature_bytes(network, recipe))


def _feature_bytes(network: LabelingNetwork, recipe: Recipe) -> float | None:
    if "train.frozen_features" not in recipe.open_keys() or not recipe.can_store_features():
        return None
    has_head_epochs = recipe.train.head_epochs or "train.head_epochs" in recipe.open_keys()
    # By the count of layers below the maps, as two cuts store only once what they share.
    sizes: dict[int, list[tuple[int, int]]] = {}
    try:
        for cut in {cut_of(recipe), None} if has_head_epochs else {cut_of(recipe)}:
            layout = map_layout(network, cut)
            sizes |= {len(layers): layout[group] for group, layers in network.backbone.frozen_sources(cut)}
    except InputError:
        return None
    size = sum(2 * channels / stride**2 for some in sizes.values() for channels, stride in some if stride)
    return size * (recipe.model.token / ModelConfig().token) ** 2


def _saved_bytes(network: LabelingNetwork, side: int) -> int:
    kept: dict[int, Tensor] = {}

    def keep(tensor: Tensor) -> None:
        kept[tensor.untyped_storage().data_ptr()] = tensor

    with torch.enable_grad(), torch.autograd.graph.saved_tensors_hooks(keep, lambda _: torch.empty(0)):
        network(torch.zeros(1, network.channels, side, side))
    total = sum(tensor.untyped_storage().nbytes() for tensor in kept.values())
    kept.clear()  # the graph holds `keep`, so this cycle would never be collected
    return total
