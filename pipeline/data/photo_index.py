"""What is remembered of a stored photo: enough to recognise it, and a sketch of its labels."""

import base64
import hashlib
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from pydantic import Field

from scenelab.models.images.labels import VOID, LabelMap
from scenelab.models.photos import extent
from scenelab.models.saved.documents import Document
from scenelab.models.waiting import waiting
from scenelab.pipeline.context import Context
from scenelab.pipeline.data.datasets import Dataset, Images, Shard
from scenelab.pipeline.data.near_duplicates import perceptual_hash
from scenelab.pipeline.data.pictures import decode_labels, encode_labels
from scenelab.pipeline.data.sample_reading import at_full_contrast, stored_values
from scenelab.pipeline.formats.decoding import open_raster
from scenelab.pipeline.formats.footprints import Footprint, stored_footprint
from scenelab.pipeline.storage.buckets import Location

SKETCH_SIDE = 64


class ShardPhotos(Document):
    """A shard never changes, so this is kept."""

    KIND = "list of photos"
    format_version: int = 2
    """Version 1 has shorter perceptual hashes, and is made again."""
    digests: list[str]
    """Of the stored values, so that a photo is recognised under another name and in another range."""
    labelled: list[bool]
    ids: list[str] = Field(default_factory=list)
    looks: list[str] = Field(default_factory=list)
    classes: list[list[int]] = Field(default_factory=list)
    sketches: list[str] = Field(default_factory=list)
    footprints: dict[str, Footprint] = Field(default_factory=dict)
    """By id, of the GeoTIFFs."""


class Photo(NamedTuple):
    digest: str
    looks: str
    """Its perceptual hash."""
    group: str | None
    classes: list[int]
    """Those that its labels show."""
    sketch: str
    id: str = ""
    footprint: Footprint | None = None


def photos_of(context: Context, dataset: Dataset, splits: Sequence[str]) -> list[Photo]:
    """In the order of `dataset.images(splits)`."""
    shards = [(split, shard) for split in dict.fromkeys(splits) for shard in dataset.manifest.splits[split]]
    paths = [dataset.folder / "photos" / f"{shard.file}.sketches.json" for _, shard in shards]
    known = list(map(_cached, paths))
    missing = {place: shard for place, (_, shard) in enumerate(shards) if not known[place]}
    for place, photos in zip(missing, _read_all(context, dataset, list(missing.values())), strict=True):
        photos.write(paths[place])
        known[place] = photos
    groups = dataset.manifest.groups
    return [
        Photo(digest, looks, groups.get(split, {}).get(id), classes, sketch, id, own.footprints.get(id))
        for (split, _), own in zip(shards, filter(None, known), strict=True)
        for id, digest, looks, classes, sketch in zip(
            own.ids, own.digests, own.looks, own.classes, own.sketches, strict=True
        )
    ]


def sketch_labels(sketch: str) -> LabelMap:
    return decode_labels(base64.b64decode(sketch))


def _cached(path: Location) -> ShardPhotos | None:
    photos = ShardPhotos.read_if_sound(path)
    return photos if photos and photos.format_version > 1 else None


def _read_all(context: Context, dataset: Dataset, shards: list[Shard]) -> list[ShardPhotos]:
    if not shards:
        return []
    folder = dataset.folder / "shards"
    with waiting("Recognising the photos"):
        executor = context.task_executor(Images(folder, shards))
        return executor.map(_read, [Images(folder, [shard]) for shard in shards])


def _read(images: Images) -> ShardPhotos:
    photos = ShardPhotos(digests=[], labelled=[])
    for index in range(len(images)):
        shard, row = images.row(index)
        values = stored_values(raster := open_raster(Path(shard.name), row["image"]))
        labels = decode_labels(row["label"])
        shown = np.flatnonzero(np.bincount(labels.ravel() - VOID)[1:]).tolist()
        rows, columns = (_evenly(side) for side in labels.shape)
        sketch = encode_labels(labels[np.ix_(rows, columns)], max(shown, default=0) + 1)
        photos.ids.append(row["id"])
        photos.digests.append(hashlib.sha256(values.data).hexdigest()[:24])
        photos.looks.append(perceptual_hash(at_full_contrast(raster, extent(raster, values))).hex())
        photos.labelled.append(bool(shown))
        photos.classes.append(shown)
        photos.sketches.append(base64.b64encode(sketch).decode())
        if raster.is_georeferenced and (footprint := stored_footprint(row["image"])):
            photos.footprints[row["id"]] = footprint
    return photos


def _evenly(length: int) -> np.ndarray:
    count = min(length, SKETCH_SIDE)
    return (2 * np.arange(count) + 1) * length // (2 * count)
