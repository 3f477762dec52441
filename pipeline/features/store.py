"""The cached outputs of a backbone's frozen part, for each view of each photo.

Their key is a digest of the weights, the precision and the tile size. Each depth of a transformer has its own
key, so runs that freeze different numbers of blocks share what they have in common.
"""

import hashlib
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from scenelab.models.images.labels import scaled_size
from scenelab.models.images.pictures import Picture, Turn
from scenelab.models.inference.tiling import max_vit_tile, vit_crop
from scenelab.models.nn.backbones.base import FrozenMaps
from scenelab.models.nn.network import LabelingNetwork
from scenelab.models.user_code import code_digest
from scenelab.pipeline.compute.precision import compute_dtype
from scenelab.pipeline.data.datasets import Dataset, Images
from scenelab.pipeline.features.cache import FORMAT_VERSION, ArrayCache, cache_folder
from scenelab.pipeline.recipe import DataConfig, SettledRecipe
from scenelab.pipeline.storage.buckets import Location
from scenelab.pipeline.storage.digests import digest

LARGEST_TILE_PIXELS = 2 << 20

Map = TypeVar("Map", np.ndarray, Tensor)


class View(NamedTuple):
    """How a photo is shown to the backbone. Views stand in for augmentation."""

    scale: float
    mirrored: bool = False
    for_labelling: bool = False
    """Such a view is stored only if it takes one pass, as a larger one is labelled in tiles of its photo."""
    turn: Turn | None = None
    """Replaces `mirrored` for pictures that have no up."""

    def as_turn(self) -> Turn | None:
        return Turn.FLIP_LEFT_RIGHT if self.mirrored else self.turn

    def name(self) -> str:
        """Returns the name of its folder, such as x1.5-mirrored."""
        parts = [f"x{self.scale:.6g}"]
        if self.mirrored:
            parts.append("mirrored")
        if self.turn is not None:
            parts.append(self.turn.name.lower())
        return "-".join(parts)


def training_views(config: DataConfig) -> list[View]:
    """Returns the views that a training draws its crops from, the most useful first.

    The first two are not zoomed, or else lie in the middle of the zoom's range. Its ends follow. A `fineness`
    makes the first view finer and the second as much coarser, which repays most of its cost.
    """
    low, high = sorted(config.zoom)
    middle = math.sqrt(low * high) if low < high else low
    first = 1 if low <= 1 <= high else middle
    second = first / (config.fineness or 1) ** 2
    if config.turns:
        zooms = [first, second, low, high]
        mirrors = [Turn.FLIP_TOP_BOTTOM, Turn.TRANSPOSE] if config.flip else []
        turns = [None, Turn.ROTATE_90, *mirrors, Turn.ROTATE_180, Turn.ROTATE_270]
        views = [View(config.scale * zooms[number % 4], turn=turn) for number, turn in enumerate(turns)]
    else:
        order = (first, False), (second, True), (low, False), (high, True), (low, True), (high, False)
        views = [View(config.scale * zoom, mirrored and config.flip) for zoom, mirrored in order]
    return list(dict.fromkeys(views))[: config.views]


@dataclass(frozen=True)
class FeatureStore:
    """The features of one frozen backbone. It is small enough to send to every worker."""

    folder: Location
    groups: dict[str, slice]
    """The maps that share a file, by their cache key."""
    blocks: int | None
    """The blocks or stages that they have passed, or None for the whole encoder."""
    strides: list[int]
    """Each map's stride, or 0 for a map that describes the whole image."""
    multiple: int
    """The sides of a crop are multiples of this many pixels."""
    dtype: torch.dtype
    """The precision that they are computed in. They are stored in float16: int8 would change 1% of labels."""
    tile_pixels: int
    """A larger view passes the backbone in overlapping tiles."""

    @classmethod
    def of(
        cls, folder: Location, network: LabelingNetwork, recipe: SettledRecipe, dtype: torch.dtype
    ) -> "FeatureStore":
        blocks = cached_blocks(recipe)
        layout = map_layout(network, blocks)
        crop = vit_crop(recipe.data.crop, recipe.data.fineness)
        is_transformer = network.config.is_patch_transformer()
        tile_pixels = max_vit_tile(crop, 1) if is_transformer and crop else LARGEST_TILE_PIXELS
        common: list[object] = [FORMAT_VERSION, network.config.body(), str(dtype), tile_pixels]
        if own := network.config.part("backbone"):
            common.append(code_digest([own.source()]))
        groups = {
            digest([*common, _weights_digest(layers), layout[group]])[:16]: group
            for group, layers in network.backbone.frozen_sources(blocks)
        }
        strides = [stride for _, stride in layout]
        return cls(folder, groups, blocks, strides, network.backbone.multiple, dtype, tile_pixels)

    def crop_step(self) -> int:
        """Returns the pixels between the places where a crop may start, at the edge of a cell in every map.

        After a cut that may be within a cell of the later stages, which then see a photo on several grids.
        """
        return max(self.strides) if self.blocks else self.multiple

    def caches(self) -> list[ArrayCache]:
        return [ArrayCache(self.folder / key) for key in self.groups]

    def missing_views(self, photo: Picture, views: Sequence[View]) -> list[View]:
        wanted = [view for view in views if not view.for_labelling or self.is_one_pass(photo, view.scale)]
        return [view for view in wanted if not all(cache.has(photo, view.name()) for cache in self.caches())]

    def is_one_pass(self, photo: Picture, scale: float) -> bool:
        return math.prod(scaled_size((photo.height, photo.width), scale)) <= self.tile_pixels

    def write(self, photo: Picture, view: View, maps: list[np.ndarray]) -> None:
        """Stores float16 maps [H, W, C]."""
        for cache, group in zip(self.caches(), self.groups.values(), strict=True):
            cache.write(photo, view.name(), maps[group])

    def read(self, photo: Picture, view: View) -> list[np.ndarray]:
        return [feature_map for cache in self.caches() for feature_map in cache.read(photo, view.name())]

    def read_for_labelling(self, photo: Picture, scale: float) -> list[np.ndarray]:
        """Returns the maps as a batch of one, or no maps if the photo is labelled in tiles."""
        if not self.is_one_pass(photo, scale):
            return []
        return [feature_map[None].copy() for feature_map in self.read(photo, View(scale))]

    def cropped(self, maps: Sequence[Map], top: int, left: int, height: int, width: int) -> list[Map]:
        """Returns the cells of maps [H, W, C] that lie under a window of pixels, without a copy."""
        bottom, right = top + height, left + width
        return [
            whole[top // stride : bottom // stride, left // stride : right // stride] if stride else whole
            for whole, stride in zip(maps, self.strides, strict=True)
        ]

    def as_frozen_maps(self, batches: Sequence[Tensor]) -> FrozenMaps | None:
        """Turns stored maps [B, H, W, C], if there are any, into what a network takes."""
        maps = [batch.float().permute(0, 3, 1, 2) for batch in batches]
        return FrozenMaps(self.blocks, maps) if maps else None


def feature_store(
    dataset: Dataset, network: LabelingNetwork, recipe: SettledRecipe, on_gpus: bool
) -> FeatureStore:
    """Returns the data set's store for this network. The caller needs no GPU, as every GPU has float16."""
    is_mixed_on_gpus = on_gpus and recipe.train.precision == "auto"
    dtype = torch.float16 if is_mixed_on_gpus else compute_dtype(recipe.train, torch.device("cpu"))
    return FeatureStore.of(cache_folder(dataset), network, recipe, dtype)


def feature_bytes(network: LabelingNetwork, recipe: SettledRecipe, images: Images) -> float:
    """Estimates the bytes that one view of each image takes."""
    return feature_bytes_per_pixel(network, recipe) * images.estimate_pixels() * recipe.data.scale**2


def feature_bytes_per_pixel(network: LabelingNetwork, recipe: SettledRecipe) -> float:
    """Returns the float16 bytes that are stored for each pixel of a view."""
    layout = map_layout(network, cached_blocks(recipe))
    return sum(2 * channels / stride**2 for channels, stride in layout if stride)


def cached_blocks(recipe: SettledRecipe) -> int | None:
    """Returns after how many blocks or stages features are stored, or None for the whole encoder."""
    return recipe.train.frozen_blocks if recipe.train.freeze == "none" else None


@torch.inference_mode()
def map_layout(network: LabelingNetwork, blocks: int | None) -> list[tuple[int, int]]:
    """Returns each frozen map's channels and stride."""
    side = 2 * network.backbone.multiple
    was_training = network.training
    maps = network.eval().backbone.frozen_maps(torch.zeros(1, 3, side, side), blocks).maps
    network.train(was_training)
    return [(each.shape[1], side // each.shape[3] if each.shape[3] > 1 else 0) for each in maps]


def _weights_digest(parts: list[nn.Module | nn.Parameter]) -> str:
    total = hashlib.sha256()
    for part in parts:
        for tensor in part.state_dict().values() if isinstance(part, nn.Module) else [part]:
            total.update(tensor.detach().cpu().numpy().tobytes())
    return total.hexdigest()
