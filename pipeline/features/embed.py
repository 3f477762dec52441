"""The embedding stage: a backbone's frozen part runs once over each view of each photo. It resumes."""

import math
import random
import shutil
from collections import defaultdict
from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from scenelab.models.errors import NotFiniteError
from scenelab.models.images.labels import scaled_size
from scenelab.models.images.pictures import Picture
from scenelab.models.inference.shared_passes import in_turn
from scenelab.models.inference.tiling import Window, tiles
from scenelab.models.nn.network import LabelingNetwork
from scenelab.models.waiting import waiting
from scenelab.pipeline.compute.executor import Executor
from scenelab.pipeline.context import Context
from scenelab.pipeline.data.datasets import Dataset, Images
from scenelab.pipeline.features.cache import FeatureStore, View, cut_of, map_layout
from scenelab.pipeline.recipe import ExecutionConfig, Recipe
from scenelab.pipeline.storage.buckets import Location

STAGE = "Storing features"
IMAGES_PER_TASK = 4
DISK_SHARE = 0.5
GPU_BATCH_PIXELS = 8 << 20


@dataclass(frozen=True)
class _Embedder:
    network: LabelingNetwork
    store: FeatureStore
    images: Images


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
        lacking = executor.map(partial(_lacking_views, store, images, views), range(len(images)))
    missing = [(index, some) for index, some in enumerate(lacking) if some]
    tasks = [missing[start : start + IMAGES_PER_TASK] for start in range(0, len(missing), IMAGES_PER_TASK)]
    random.Random().shuffle(tasks)  # so that runs side by side share the work
    if tasks:
        done, embedder = 0, _Embedder(deepcopy(network).eval(), store, images)
        context.report(STAGE, 0, len(missing))
        for count in executor.map_with_model(embedder, _embed_photos, tasks):
            done += count
            context.report(STAGE, done, len(missing))
    return len(missing)


def feature_room(dataset: Dataset, execution: ExecutionConfig) -> float:
    """In bytes. Those on the disk already count as free, so that a second run chooses as the first."""
    limit, folder = 1e9 * execution.max_feature_gb, dataset.folder
    if not isinstance(folder, Path):
        return limit
    stored = sum(path.stat().st_size for path in folder.glob("features/*/*/*.arrow"))
    return min(limit, DISK_SHARE * (shutil.disk_usage(folder).free + stored))


def feature_bytes(network: LabelingNetwork, recipe: Recipe, images: Images) -> float:
    """For one view of each image."""
    per_pixel = sum(
        2 * channels / stride**2 for channels, stride in map_layout(network, cut_of(recipe)) if stride
    )
    return per_pixel * images.estimate_pixels() * recipe.data.scale**2


def _lacking_views(store: FeatureStore, images: Images, views: Sequence[View], index: int) -> list[View]:
    return store.lacking(images[index].picture, views)


def _embed_photos(embedder: _Embedder, task: list[tuple[int, list[View]]]) -> int:
    by_size: dict[tuple[int, int], list[tuple[list[Location], Picture]]] = defaultdict(list)
    for index, views in task:
        photo = embedder.images[index].picture.colours()
        for view in embedder.store.lacking(photo, views):
            shown = photo.turned(view.as_turn())
            shown = shown.resized(size := scaled_size((shown.height, shown.width), view.scale))
            by_size[size].append((embedder.store.paths(photo, view), shown))
    for size, alike in by_size.items():
        # A CPU gains nothing from a batch, and without one an image's sums never depend on its neighbours.
        step = max(1, GPU_BATCH_PIXELS // math.prod(size)) if embedder.network.mean.is_cuda else 1
        for start in range(0, len(alike), step):
            paths, pictures = zip(*alike[start : start + step], strict=True)
            given = embedder.network, embedder.store, np.stack(pictures)
            maps = in_turn(_frozen_maps, *given) if embedder.network.mean.is_cuda else _frozen_maps(*given)
            for number, own in enumerate(paths):
                embedder.store.write(own, [batch[number] for batch in maps])
    return len(task)


@torch.inference_mode()
def _frozen_maps(network: LabelingNetwork, store: FeatureStore, images: np.ndarray) -> list[np.ndarray]:
    """[B, H, W, 3] → float16 [B, H / s, W / s, C] for each map."""
    device, step = network.mean.device, store.multiple
    padded = network.padded(torch.from_numpy(images).to(device).permute(0, 3, 1, 2))
    rows, columns = (side // step for side in padded.shape[2:])
    is_one_tile = math.prod(images.shape[1:3]) <= store.tile_pixels
    parts = tiles(rows, columns, rows * columns if is_one_tile else store.tile_pixels // step**2, step)
    joined: list[Tensor] = []
    for tile in parts:
        with torch.autocast(device.type, store.dtype, enabled=store.dtype != torch.float32):
            maps = network.backbone.frozen_maps(padded[_times(tile.seen, step)], store.blocks).maps
        for number, (stage, stride) in enumerate(zip(maps, store.strides, strict=True)):
            cells = step // stride if stride else 0
            if number == len(joined):
                size = (rows * cells, columns * cells) if stride else (1, 1)
                joined.append(torch.zeros(*stage.shape[:2], *size, device=device))
            if stride:
                joined[number][_times(tile.labelled, cells)] = stage[_times(tile.inner(), cells)]
            else:  # it describes the whole tile
                joined[number] += stage / len(parts)
    if not all(stage.half().isfinite().all() for stage in joined):
        raise NotFiniteError(
            network.config.backbone,
            "its features do not fit in float16.",
            "set train.frozen_features=computed.",
        )
    return [stage.half().permute(0, 2, 3, 1).cpu().numpy() for stage in joined]


def _times(window: Window, factor: int) -> tuple[slice, ...]:
    """Indexes [B, C, H, W] with a window that is `factor` times as large."""
    return slice(None), slice(None), *(slice(span.start * factor, span.stop * factor) for span in window)
