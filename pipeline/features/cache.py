"""Stored outputs of a backbone's frozen part: Arrow files for each view of each photo.

A file's path is a digest of all that its content depends on: the weights, the precision, the view and the
photo's pixels. So stale features are never found, and a new label or file name costs nothing. Each depth of a
transformer has its own files, so different cuts share what they have in common.
"""

import hashlib
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import nn

from scenelab.models.images.labels import scaled_size
from scenelab.models.images.pictures import Picture, Turn
from scenelab.models.inference.tiling import familiar_crop, familiar_tile
from scenelab.models.nn.backbones.base import FrozenMaps
from scenelab.models.nn.network import LabelingNetwork
from scenelab.pipeline.compute.precision import compute_dtype
from scenelab.pipeline.data.datasets import Dataset
from scenelab.pipeline.features.map_files import FORMAT_VERSION, is_sound, read_maps, write_maps
from scenelab.pipeline.recipe import DataConfig, Recipe
from scenelab.pipeline.storage.buckets import Location
from scenelab.pipeline.storage.digests import digest

LARGEST_TILE_PIXELS = 2 << 20


class View(NamedTuple):
    """How a photo is shown to the backbone. Views stand in for augmentation."""

    scale: float
    mirrored: bool = False
    for_labelling: bool = False
    """It is then stored only if it takes one pass, as a larger one is labelled in tiles of its photo."""
    turn: Turn | None = None
    """In place of `mirrored`, for pictures that have no up."""

    def as_turn(self) -> Turn | None:
        return Turn.FLIP_LEFT_RIGHT if self.mirrored else self.turn

    def name(self) -> str:
        turned = "" if self.turn is None else f"-{self.turn.name.lower()}"
        return f"x{self.scale:.6g}{'-mirrored' * self.mirrored}{turned}"


def training_views(config: DataConfig) -> list[View]:
    """No zoom, or else the middle of its range, then the ends, and with `flip` the mirror image of each.

    With `turns`, each view is turned in another way. The second is as much coarser than a `fineness` of 1
    would make it as the first is finer, which repays most of a small fineness.
    """
    low, high = sorted(config.zoom)
    middle = 1 if low <= 1 <= high else math.sqrt(low * high) if low < high else low
    second = middle / (config.fineness or 1) ** 2
    if config.turns:
        zooms = [middle, second, low, high]
        turns = [None, Turn.ROTATE_90, Turn.ROTATE_180, Turn.ROTATE_270]
        if config.flip:
            turns[2:2] = Turn.FLIP_TOP_BOTTOM, Turn.TRANSPOSE
        return [View(config.scale * zooms[n % 4], turn=turn) for n, turn in enumerate(turns)][: config.views]
    order = (middle, False), (second, True), (low, False), (high, True), (low, True), (high, False)
    views = dict.fromkeys(View(config.scale * zoom, mirrored and config.flip) for zoom, mirrored in order)
    return list(views)[: config.views]


def cut_of(recipe: Recipe) -> int | None:
    return recipe.train.frozen_blocks if recipe.train.freeze == "none" else None


@torch.inference_mode()
def map_layout(network: LabelingNetwork, blocks: int | None) -> list[tuple[int, int]]:
    """Each frozen map's channels, and its stride. That of a map of the whole image is 0."""
    side, was_training = 2 * network.backbone.multiple, network.training
    maps = network.eval().backbone.frozen_maps(torch.zeros(1, 3, side, side), blocks).maps
    network.train(was_training)
    return [(stage.shape[1], side // stage.shape[3] if stage.shape[3] > 1 else 0) for stage in maps]


@dataclass(frozen=True)
class FeatureStore:
    """The features of one frozen backbone. Small enough to send to every worker."""

    folder: Location
    groups: dict[str, slice]
    """The maps that share a file, by the digest of what makes them."""
    blocks: int | None
    strides: list[int]
    """Of each map."""
    multiple: int
    """Crops start at multiples of this many pixels, where all maps have the edge of a cell."""
    dtype: torch.dtype
    """That they are computed in. They are stored in float16."""
    tile_pixels: int
    """A larger view passes the backbone in overlapping tiles."""
    crop: int | None
    """The run's own, which sets the tiles of labelling."""

    @classmethod
    def of(
        cls, folder: Location, network: LabelingNetwork, recipe: Recipe, dtype: torch.dtype
    ) -> "FeatureStore":
        backbone, blocks = network.backbone, cut_of(recipe)
        layout, is_transformer = map_layout(network, blocks), network.config.runs_on_own_patches()
        crop = familiar_crop(vars(recipe.data))
        tile = familiar_tile(crop, 1) if is_transformer and crop else LARGEST_TILE_PIXELS
        common = [FORMAT_VERSION, network.config.body(), str(dtype), tile]
        groups = {
            digest([*common, _weights_digest(layers), layout[group]])[:16]: group
            for group, layers in backbone.frozen_sources(blocks)
        }
        return cls(
            folder, groups, blocks, [stride for _, stride in layout], backbone.multiple, dtype, tile, crop
        )

    def paths(self, photo: Picture | Image.Image, view: View) -> list[Location]:
        """One for each group."""
        name = file_name(photo)
        return [self.folder / key / view.name() / name for key in self.groups]

    def lacking(self, photo: Picture | Image.Image, views: Sequence[View]) -> list[View]:
        wanted = [view for view in views if not view.for_labelling or self.is_one_pass(photo, view.scale)]
        return [view for view in wanted if not all(map(is_sound, self.paths(photo, view)))]

    def is_one_pass(self, photo: Picture | Image.Image, scale: float) -> bool:
        return math.prod(scaled_size((photo.height, photo.width), scale)) <= self.tile_pixels

    def read_for_labelling(self, photo: Picture | Image.Image, scale: float) -> list[np.ndarray]:
        """As a batch of one. None of them, if the photo is labelled in tiles."""
        maps = self.read(photo, View(scale)) if self.is_one_pass(photo, scale) else []
        return [stage[None].copy() for stage in maps]

    def write(self, paths: list[Location], maps: list[np.ndarray]) -> None:
        """`maps` are float16 [H, W, C]."""
        for path, group in zip(paths, self.groups.values(), strict=True):
            write_maps(path, maps[group])

    def read(self, photo: Picture | Image.Image, view: View) -> list[np.ndarray]:
        return [stage for path in self.paths(photo, view) for stage in read_maps(path)]


def file_name(photo: Picture | Image.Image) -> str:
    """Of the channels that a backbone takes, so runs on more bands share the features of RGB."""
    return f"{Picture.of(photo).colour_digest[:32]}.arrow"


def feature_store(dataset: Dataset, network: LabelingNetwork, recipe: Recipe, on_gpus: bool) -> FeatureStore:
    """The driver need not have a GPU to ask. Every one has float16, which is also what is stored."""
    is_mixed_on_gpus = on_gpus and recipe.train.precision == "auto"
    dtype = torch.float16 if is_mixed_on_gpus else compute_dtype(recipe.train, torch.device("cpu"))
    return FeatureStore.of(dataset.folder / "features", network, recipe, dtype)


def as_frozen_maps(blocks: int | None, batches: list[torch.Tensor]) -> FrozenMaps:
    """From stored maps [B, H, W, C]."""
    return FrozenMaps(blocks, [batch.float().permute(0, 3, 1, 2) for batch in batches])


def _weights_digest(parts: list[nn.Module | nn.Parameter]) -> str:
    total = hashlib.sha256()
    for part in parts:
        for tensor in part.state_dict().values() if isinstance(part, nn.Module) else [part]:
            total.update(tensor.detach().cpu().numpy().tobytes())
    return total.hexdigest()
