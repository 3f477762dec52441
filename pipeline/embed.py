"""The embedding stage: a backbone's frozen part runs once over each view of each photo. It resumes."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from copy import deepcopy
from dataclasses import dataclass
from functools import partial
from itertools import pairwise

import numpy as np
import torch
from PIL import Image, ImageOps
from torch import Tensor

from scenelab.models.errors import NotFiniteError
from scenelab.models.labels import scaled_size
from scenelab.models.network import LabelingNetwork
from scenelab.models.waiting import waiting
from scenelab.pipeline.compute.actor_pool import map_with_model
from scenelab.pipeline.compute.engine import SettledEngine
from scenelab.pipeline.compute.task_pool import task_pool
from scenelab.pipeline.data.datasets import Images
from scenelab.pipeline.store.buckets import Location
from scenelab.pipeline.training.features import FeatureStore, View

IMAGES_PER_TASK = 4
GPU_BATCH_PIXELS = 8 << 20


@dataclass(frozen=True)
class _Embedder:
    network: LabelingNetwork
    store: FeatureStore
    images: Images


def embed(
    store: FeatureStore,
    network: LabelingNetwork,
    images: Images,
    views: Sequence[View],
    engine: SettledEngine = "local",
    workers: int | None = None,
    on_image: Callable[[int, int], None] = lambda done, total: None,
) -> int:
    """Stores the features that are missing. Returns the number of photos that it had to look at."""
    with waiting("Looking for stored features"):
        lacking = task_pool(engine)(partial(_lacking_views, store, images, views), range(len(images)))
    missing = [(index, some) for index, some in enumerate(lacking) if some]
    tasks = [missing[start : start + IMAGES_PER_TASK] for start in range(0, len(missing), IMAGES_PER_TASK)]
    if tasks:
        done, embedder = 0, _Embedder(deepcopy(network).eval(), store, images)
        on_image(0, len(missing))
        for count in map_with_model(embedder, _embed_photos, tasks, workers, engine):
            on_image(done := done + count, len(missing))
    return len(missing)


def _lacking_views(store: FeatureStore, images: Images, views: Sequence[View], index: int) -> list[View]:
    photo = images[index].image
    return [view for view in views if not store.path(photo, view).exists()]


def _embed_photos(embedder: _Embedder, task: list[tuple[int, list[View]]]) -> int:
    by_size: dict[tuple[int, int], list[tuple[Location, Image.Image]]] = defaultdict(list)
    for index, views in task:
        photo = embedder.images[index].image
        for view in views:
            size = scaled_size((photo.height, photo.width), view.scale)
            shown = (ImageOps.mirror(photo) if view.mirrored else photo).resize(
                size[::-1], Image.Resampling.BILINEAR
            )
            by_size[size].append((embedder.store.path(photo, view), shown))
    for size, alike in by_size.items():
        # A CPU gains nothing from a batch, and without one an image's sums never depend on its neighbours.
        step = max(1, GPU_BATCH_PIXELS // math.prod(size)) if embedder.network.mean.is_cuda else 1
        for start in range(0, len(alike), step):
            paths, pictures = zip(*alike[start : start + step], strict=True)
            maps = _frozen_maps(embedder.network, embedder.store, np.stack(pictures))
            for number, path in enumerate(paths):
                embedder.store.write(path, [batch[number] for batch in maps])
    return len(task)


@torch.inference_mode()
def _frozen_maps(network: LabelingNetwork, store: FeatureStore, images: np.ndarray) -> list[np.ndarray]:
    """uint8 [B, H, W, 3] → float16 [B, H / s, W / s, C] for each map."""
    device = network.mean.device
    padded = network.padded(torch.from_numpy(images).to(device).permute(0, 3, 1, 2))
    is_one_tile = math.prod(images.shape[1:3]) <= store.tile_pixels
    side = max(padded.shape) if is_one_tile else math.isqrt(store.tile_pixels)
    rows, columns = (list(_spans(length, side, store.multiple)) for length in padded.shape[2:])
    with torch.autocast(device.type, store.dtype, enabled=store.dtype != torch.float32):
        tiles = [
            [network.backbone.frozen_maps(padded[:, :, r, c], store.blocks).maps for c in columns]
            for r in rows
        ]
    maps = [
        _joined([[tile[number] for tile in row] for row in tiles], stride).half()
        for number, stride in enumerate(store.strides)
    ]
    if not all(stage.isfinite().all() for stage in maps):
        raise NotFiniteError(
            network.config.backbone,
            "its features do not fit in float16.",
            "set train.frozen_features=computed.",
        )
    return [stage.permute(0, 2, 3, 1).cpu().numpy() for stage in maps]


def _spans(length: int, most: int, multiple: int) -> Iterator[slice]:
    cells, count = length // multiple, math.ceil(length / most)
    return (slice(*ends) for ends in pairwise(cells * part // count * multiple for part in range(count + 1)))


def _joined(tiles: list[list[Tensor]], stride: int) -> Tensor:
    if not stride:  # it describes a whole tile
        return torch.stack([tile for row in tiles for tile in row]).mean(0)
    return torch.cat([torch.cat(row, 3) for row in tiles], 2)
