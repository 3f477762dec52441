"""What auto-configuration goes by: the sizes in the data, and the memory that a training step takes."""

import math
from copy import deepcopy
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from scenelab.models.errors import InputError
from scenelab.models.images.labels import VOID, LabelMap
from scenelab.models.nn.network import LabelingNetwork
from scenelab.pipeline.compute.executor import Executor
from scenelab.pipeline.compute.local_executor import threaded_map
from scenelab.pipeline.compute.placement import filled_gpus
from scenelab.pipeline.compute.this_computer import core_count
from scenelab.pipeline.data.datasets import Dataset, Images, evenly_spaced
from scenelab.pipeline.data.paper_results import Benchmark, recognise_benchmark
from scenelab.pipeline.data.shard_files import classes_shown
from scenelab.pipeline.features.cache import feature_room
from scenelab.pipeline.features.store import cached_blocks, feature_bytes_per_pixel
from scenelab.pipeline.formats.base import ParallelMap
from scenelab.pipeline.recipe import Recipe, SettledRecipe
from scenelab.pipeline.train.autoconfig.orientation import Leanings, has_no_horizon, has_no_up, leanings
from scenelab.pipeline.train.initialization import frozen_modules
from scenelab.pipeline.train.loader import TrainingData

SAMPLE = 64  # images
IMAGES_PER_CLASS = 3  # that the sample holds at least, however rare the class is
PROBED_SIDES = 64, 128
PEAK_OVER_SAVED = 2  # the backward pass's own buffers, and the allocator's waste
RUNTIME_BYTES = 1e9  # PyTorch itself
SCORE_COPIES = 4  # that the losses keep


@dataclass(frozen=True)
class DataMeasures:
    """What the training images are like."""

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
    benchmark: Benchmark | None = None
    """The paper's data set of which they are a copy."""


@dataclass(frozen=True)
class Footprint:
    """What a network needs to train."""

    fixed_bytes: float = 0
    bytes_per_pixel: float = 1
    feature_bytes_per_token: float | None = None
    """Of stored features, for each square of `model.token` pixels. None if it cannot store any."""
    feature_flops_per_token: float = 0
    """To compute them. It is counted only under a time budget."""


@dataclass(frozen=True)
class ResourceBudget:
    """What the workers have, and what the network needs of it. By default nothing is scarce."""

    memory_bytes: float = math.inf
    """For each worker."""
    fewest_workers: int = 1
    footprint: Footprint = Footprint()
    most_workers: int = 1
    feature_bytes: float = math.inf
    """What stored features may take."""
    cores: int = 1
    """That compute the stored features, without GPUs."""
    on_gpus: bool = False
    spares_gpus: bool = False
    """Whether the workers are only as many as the batch fills."""

    @property
    def least_batch(self) -> int:
        """A batch holds an image for each worker that was asked for, even while fewer train."""
        return 1 if self.spares_gpus else self.most_workers

    def largest_share(self, batch_size: int, pixels: int) -> int:
        """Returns the most images that one worker gets of such a batch."""
        useful = filled_gpus(batch_size, pixels) if self.spares_gpus else batch_size
        return math.ceil(batch_size / min(self.fewest_workers, useful))

    def images_per_worker(self, pixels: float) -> float:
        """Returns how many images of this size each worker can train on at once."""
        return (self.memory_bytes - self.footprint.fixed_bytes) / (self.footprint.bytes_per_pixel * pixels)


def measure_for(
    recipe: Recipe, executor: Executor, dataset: Dataset, data: TrainingData, network: LabelingNetwork
) -> tuple[DataMeasures | None, ResourceBudget]:
    """Measures the data, the machines and the network, as far as the recipe's `auto` keys need them."""
    if not recipe.auto:
        return None, ResourceBudget(most_workers=executor.world_size, spares_gpus=executor.spares_gpus)
    may_store = "train.frozen_features" in recipe.auto
    budget = ResourceBudget(
        memory_bytes=executor.worker_memory(),
        fewest_workers=executor.worker_range[0],
        footprint=measure_footprint(network, recipe),
        most_workers=executor.world_size,
        feature_bytes=feature_room(dataset, recipe.execution) if may_store else 0,
        cores=core_count() if executor.is_local else executor.fair_share(),
        on_gpus=executor.on_gpus,
        spares_gpus=executor.spares_gpus,
    )
    measures = measure_data(data.train, data.validation, executor.map)
    return replace(measures, benchmark=recognise_benchmark(dataset, dataset.default_split())), budget


def measure_data(
    images: Images, validation: Images | None = None, parallel: ParallelMap = threaded_map
) -> DataMeasures:
    """Measures evenly spaced images, and a few of each class that those miss."""

    def measure(index: int) -> tuple[tuple[int, ...], dict[int, float], Leanings]:
        sample = images[index]
        return sample.labels.shape, class_widths(sample.labels), leanings(sample.image, sample.labels)

    # `evenly_spaced` would take other images, and could change a choice on which stored features depend.
    sampled = list(range(0, len(images), math.ceil(len(images) / SAMPLE)))
    shown = np.concatenate(parallel(classes_shown, images.paths))
    measured = threaded_map(measure, [*sampled, *_of_rare_classes(shown, sampled)])
    shapes, widths, directions = zip(*measured, strict=True)
    shapes = shapes[: len(sampled)]
    directions = directions[: len(sampled)]
    height, width = sorted(shapes, key=np.prod)[len(shapes) // 2]
    typical_widths = [
        np.median([image[index] for image in widths if index in image]) for index in set().union(*widths)
    ]
    return DataMeasures(
        images=len(images),
        height=height,
        width=width,
        thin=float(min(typical_widths)) if typical_widths else None,
        validation_images=len(validation) if validation else 0,
        largest=images.largest,
        mean_area=float(np.prod(shapes, axis=1).mean()),
        has_no_up=has_no_up(directions),
        has_no_horizon=has_no_horizon(directions),
    )


def _of_rare_classes(shown: np.ndarray, sampled: list[int]) -> list[int]:
    """Further images, for the classes that `sampled` seldom shows. `shown` is [images, classes]."""
    further: set[int] = set()
    for column in shown.T[shown[sampled].sum(0) < IMAGES_PER_CLASS]:
        if len(showing := np.flatnonzero(column)):
            further.update(showing[evenly_spaced(len(showing), IMAGES_PER_CLASS)].tolist())
    return sorted(further - set(sampled))


def class_widths(labels: LabelMap) -> dict[int, float]:
    """Returns twice each class's area over the length of its border: for a stripe, its width."""
    areas = np.bincount(labels[labels != VOID])
    borders = np.zeros_like(areas)
    for one, other in ((labels[1:], labels[:-1]), (labels[:, 1:], labels[:, :-1])):
        differ = one != other
        sides = np.concatenate([one[differ], other[differ]])
        borders += np.bincount(sides[sides != VOID], minlength=len(areas))
    return {int(index): float(2 * areas[index] / borders[index]) for index in np.flatnonzero(borders)}


def measure_footprint(network: LabelingNetwork, asked: Recipe) -> Footprint:
    """Measures what autograd keeps of two small passes in float32, which holds for any backbone."""
    recipe = asked.provisional().changed({"model.token": network.config.token})
    network = deepcopy(network).eval()
    for module in frozen_modules(network, recipe):
        module.requires_grad_(False)
    small, large = PROBED_SIDES
    saved_per_pixel = (_saved_bytes(network, large) - _saved_bytes(network, small)) / (large**2 - small**2)
    per_pixel = saved_per_pixel + SCORE_COPIES * 4 * network.classes
    # A trained parameter also has a gradient and two moments.
    weights = sum(tensor.nbytes * (4 if tensor.requires_grad else 1) for tensor in network.parameters())
    may_store = "train.frozen_features" in asked.auto and recipe.can_store_features()
    feature_bytes = _feature_bytes(network, recipe) if may_store else None
    feature_flops = _feature_flops(network, recipe) if feature_bytes and recipe.train.max_minutes else 0
    return Footprint(RUNTIME_BYTES + weights, PEAK_OVER_SAVED * per_pixel, feature_bytes, feature_flops)


def _feature_bytes(network: LabelingNetwork, recipe: SettledRecipe) -> float | None:
    """Returns the float16 bytes for each token, or None if the backbone's maps cannot be cropped."""
    try:
        return feature_bytes_per_pixel(network, recipe) * recipe.model.token**2
    except InputError:
        return None


@torch.no_grad()
def _feature_flops(network: LabelingNetwork, recipe: SettledRecipe) -> float:
    """Returns the operations that the backbone's frozen part takes for each token."""
    from torch.utils.flop_counter import FlopCounterMode  # slow to import

    side = 4 * network.backbone.multiple
    with FlopCounterMode(display=False) as counter:
        network.backbone.frozen_maps(torch.zeros(1, 3, side, side), cached_blocks(recipe))
    return counter.get_total_flops() / (side / recipe.model.token) ** 2


def _saved_bytes(network: LabelingNetwork, side: int) -> int:
    kept: dict[int, Tensor] = {}

    def keep(tensor: Tensor) -> None:
        kept[tensor.untyped_storage().data_ptr()] = tensor

    with torch.enable_grad(), torch.autograd.graph.saved_tensors_hooks(keep, lambda _: torch.empty(0)):
        network(torch.zeros(1, network.channels, side, side))
    total = sum(tensor.untyped_storage().nbytes() for tensor in kept.values())
    kept.clear()  # the graph holds `keep`, so this cycle would never be collected
    return total
