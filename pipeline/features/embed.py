"""The embedding stage: a backbone's frozen part runs once over each view of each photo. It resumes."""

import math
from collections import defaultdict
from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor

from scenelab.models.errors import NotFiniteError
from scenelab.models.images.labels import scaled_size
from scenelab.models.images.pictures import Picture
from scenelab.models.inference.shared_passes import in_turn
from scenelab.models.inference.tiling import Window, tiles
from scenelab.models.inference.views import SINGLE_PASS
from scenelab.models.model import Model
from scenelab.models.nn.backbones.base import FrozenMaps
from scenelab.models.nn.network import LabelingNetwork
from scenelab.models.waiting import waiting
from scenelab.pipeline.compute.executor import Executor
from scenelab.pipeline.context import Context
from scenelab.pipeline.data.datasets import Dataset, Images
from scenelab.pipeline.features.cache import fill, find_missing
from scenelab.pipeline.features.store import FeatureStore, View, feature_store

STAGE = "Storing features"
GPU_BATCH_PIXELS = 8 << 20


def embed(
    context: Context,
    executor: Executor,
    store: FeatureStore,
    network: LabelingNetwork,
    images: Images,
    views: Sequence[View],
) -> int:
    """Stores the features that are missing. Returns the number of photos that lacked any."""
    with waiting("Looking for stored features"):
        missing = find_missing(executor, partial(_has_views, store, images, views), len(images))
    if missing:
        embedder = _Embedder(deepcopy(network).eval(), store, images, views)
        fill(context, executor, STAGE, embedder, _Embedder.embed, missing)
    return len(missing)


def _has_views(store: FeatureStore, images: Images, views: Sequence[View], index: int) -> bool:
    return not store.missing_views(images[index].picture, views)


@dataclass(frozen=True)
class _Embedder:
    network: LabelingNetwork
    store: FeatureStore
    images: Images
    views: Sequence[View]

    def embed(self, indices: Sequence[int]) -> None:
        by_size: dict[tuple[int, int], list[tuple[Picture, View, Picture]]] = defaultdict(list)
        for index in indices:
            photo = self.images[index].picture.colours()
            for view in self.store.missing_views(photo, self.views):
                turned = photo.turned(view.as_turn())
                size = scaled_size((turned.height, turned.width), view.scale)
                by_size[size].append((photo, view, turned.resized(size)))

        on_gpu = self.network.mean.is_cuda
        compute = partial(in_turn, compute_features) if on_gpu else compute_features
        for size, pending in by_size.items():
            # A CPU gains nothing from a batch, and without one an image's sums never depend on other images.
            batch_size = max(1, GPU_BATCH_PIXELS // math.prod(size)) if on_gpu else 1
            for start in range(0, len(pending), batch_size):
                photos, views, shown = zip(*pending[start : start + batch_size], strict=True)
                batches = compute(self.network, self.store, np.stack(shown))
                for photo, view, *maps in zip(photos, views, *batches, strict=True):
                    self.store.write(photo, view, maps)


@torch.inference_mode()
def compute_features(network: LabelingNetwork, store: FeatureStore, images: np.ndarray) -> list[np.ndarray]:
    """Runs the backbone's frozen part, in tiles if needed: [B, H, W, 3] → float16 [B, H / s, W / s, C]."""
    device = network.mean.device
    padded = network.padded(torch.from_numpy(images).to(device).permute(0, 3, 1, 2))
    # Tiles are laid out in units of `multiple` pixels, so that they hold whole cells of every map.
    unit = store.multiple
    rows, columns = (side // unit for side in padded.shape[2:])
    is_one_tile = math.prod(images.shape[1:3]) <= store.tile_pixels
    all_tiles = tiles(rows, columns, rows * columns if is_one_tile else store.tile_pixels // unit**2, unit)

    joined: list[Tensor] = []
    for tile in all_tiles:
        with torch.autocast(device.type, store.dtype, enabled=store.dtype != torch.float32):
            maps = network.backbone.frozen_maps(padded[_scaled(tile.seen, unit)], store.blocks).maps
        for number, (tile_map, stride) in enumerate(zip(maps, store.strides, strict=True)):
            cells = unit // stride if stride else 0
            if number == len(joined):
                size = (rows * cells, columns * cells) if stride else (1, 1)
                joined.append(torch.zeros(*tile_map.shape[:2], *size, device=device))
            if stride:
                joined[number][_scaled(tile.labelled, cells)] = tile_map[_scaled(tile.inner(), cells)]
            else:  # it describes the whole tile
                joined[number] += tile_map / len(all_tiles)

    halves = [whole.half() for whole in joined]
    if not all(half.isfinite().all() for half in halves):
        raise NotFiniteError(
            network.config.backbone,
            "its features do not fit in float16.",
            "set train.frozen_features=computed.",
        )
    return [half.permute(0, 2, 3, 1).cpu().numpy() for half in halves]


def _scaled(window: Window, factor: int) -> tuple[slice, ...]:
    """Returns the index into [B, C, H, W] of a window that is `factor` times as large."""
    return slice(None), slice(None), *(slice(span.start * factor, span.stop * factor) for span in window)


def store_of_model(model: Model, dataset: Dataset, on_gpus: bool) -> FeatureStore | None:
    """Returns the model's store in this data set, if it trained on stored features."""
    recipe = model.card.recipe
    if recipe.train.frozen_features != "stored":
        return None
    return feature_store(dataset, model.network, recipe, on_gpus)


def stored_features(
    context: Context, executor: Executor, model: Model, dataset: Dataset, images: Images
) -> FeatureStore | None:
    """Stores the features from which the model labels these images, if it trained on stored features."""
    store = store_of_model(model, dataset, executor.on_gpus) if model.views == SINGLE_PASS else None
    if store:
        embed(context, executor, store, model.network, images, [_labelling_view(model)])
    return store


def stored_maps(store: FeatureStore | None, model: Model, photo: Picture) -> FrozenMaps | None:
    """Reads what `Model.label` takes as `frozen`. It raises if the features are missing."""
    if store is None:
        return None
    maps = store.read_for_labelling(photo, _labelling_view(model).scale)
    return store.as_frozen_maps([torch.tensor(each, device=model.network.mean.device) for each in maps])


def maps_if_stored(store: FeatureStore | None, model: Model, photo: Picture) -> FrozenMaps | None:
    """Like `stored_maps`, but returns None if the features are missing."""
    if store is None or store.missing_views(photo, [_labelling_view(model)]):
        return None
    return stored_maps(store, model, photo)


def _labelling_view(model: Model) -> View:
    return View(model.card.recipe.data.scale, for_labelling=True)
