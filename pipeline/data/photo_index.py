"""What identifies a photo, and the index of a data set's photos, which is kept beside its shards."""

import base64
import hashlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image
from pydantic import Field

from scenelab.models.images.labels import VOID, LabelMap
from scenelab.models.images.rasters import Raster
from scenelab.models.levels import Extent, Levels
from scenelab.models.photos import extent, to_rgb
from scenelab.models.saved.documents import Document
from scenelab.models.waiting import waiting
from scenelab.pipeline.context import Context
from scenelab.pipeline.data.datasets import Dataset, Images, Shard
from scenelab.pipeline.data.near_duplicates import perceptual_hash
from scenelab.pipeline.data.pictures import decode_labels, encode_labels
from scenelab.pipeline.formats.decoding import open_raster
from scenelab.pipeline.formats.footprints import Footprint
from scenelab.pipeline.storage.buckets import Location

DIGEST_DIGITS = 24
SKETCH_SIDE = 64


class PhotoIdentity(NamedTuple):
    """Recognises a photo under any name, in any file format and in any range. All fields are in hex."""

    digest: str
    """Equal for photos with equal values."""
    perceptual_hash: str
    """Close for photos that show the same picture. It is empty if the photo is too small or too plain."""
    long_digest: str = ""
    """`digest` in full, as the records of drafts hold it. The index does not store it."""


class PhotoValues(NamedTuple):
    """A decoded photo, before the range of any data set is applied."""

    raster: Raster
    values: np.ndarray
    extent: Extent

    @classmethod
    def of(cls, raster: Raster) -> "PhotoValues":
        values = _stored_values(raster)
        return cls(raster, values, extent(raster, values))

    def identity(self) -> PhotoIdentity:
        """Computes the digests and the hash. Data sets and models store them, so they must not change."""
        long_digest = _digest(self.values)
        hashed = perceptual_hash(self.at_full_contrast())
        return PhotoIdentity(long_digest[:DIGEST_DIGITS], hashed.hex(), long_digest)

    def at_full_contrast(self) -> Image.Image:
        """Returns the photo in RGB. A deep one is stretched from its darkest to its brightest level."""
        low, high, _ = self.extent
        return to_rgb(self.raster, Levels(deep=(low, high if high > low else np.inf)))


def photo_digest(raster: Raster) -> str:
    """Returns the `long_digest` of the photo's identity, without the cost of its perceptual hash."""
    return _digest(_stored_values(raster))


def _stored_values(raster: Raster) -> np.ndarray:
    """Returns 8-bit RGB, or the unscaled values of a deep photo."""
    is_deep = isinstance(raster.content, np.ndarray)
    return np.ascontiguousarray(raster.content if is_deep else to_rgb(raster, None))


def _digest(values: np.ndarray) -> str:
    return hashlib.sha256(values.data).hexdigest()


class IndexedPhoto(NamedTuple):
    """A photo's identity, with what its data set knows of it."""

    identity: PhotoIdentity
    id: str = ""
    group: str | None = None
    classes: Sequence[int] = ()
    """The classes that its labels show."""
    sketch: str = ""
    """A thumbnail of its labels, which `sketch_labels` decodes."""
    footprint: Footprint | None = None


class ShardIndex(Document):
    """The photos of one shard, by column. A shard never changes, so its index is computed once."""

    KIND = "list of photos"
    format_version: int = 2
    """Version 1 has shorter perceptual hashes, and is computed again."""
    ids: list[str] = Field(default_factory=list)
    digests: list[str] = Field(default_factory=list)
    looks: list[str] = Field(default_factory=list)
    """The perceptual hashes."""
    classes: list[list[int]] = Field(default_factory=list)
    sketches: list[str] = Field(default_factory=list)
    footprints: dict[str, Footprint] = Field(default_factory=dict)
    """Of the GeoTIFFs, by id."""

    def photos(self, groups: Mapping[str, str]) -> list[IndexedPhoto]:
        """Returns the rows. `groups` names the group of each id that has one."""
        identities = map(PhotoIdentity, self.digests, self.looks)
        rows = zip(identities, self.ids, self.classes, self.sketches, strict=True)
        return [
            IndexedPhoto(identity, id, groups.get(id), classes, sketch, self.footprints.get(id))
            for identity, id, classes, sketch in rows
        ]


def photos_of(context: Context, dataset: Dataset, splits: Sequence[str]) -> list[IndexedPhoto]:
    """Returns the photos in the order of `dataset.images(splits)`. Shards without an index get one."""
    manifest = dataset.manifest
    shards = [(split, shard) for split in dict.fromkeys(splits) for shard in manifest.splits[split]]
    indexes = _indexes(context, dataset, [shard for _, shard in shards])
    return [
        photo
        for split, shard in shards
        for photo in indexes[shard.file].photos(manifest.groups.get(split, {}))
    ]


def sketch_labels(sketch: str) -> LabelMap:
    """Decodes the thumbnail of a photo's labels."""
    return decode_labels(base64.b64decode(sketch))


def _indexes(context: Context, dataset: Dataset, shards: list[Shard]) -> dict[str, ShardIndex]:
    """Returns each shard's index, by the name of its file."""
    indexes = {}
    for shard in shards:
        stored = ShardIndex.read_if_sound(_index_path(dataset, shard))
        if stored and stored.format_version > 1:
            indexes[shard.file] = stored
    if missing := [shard for shard in shards if shard.file not in indexes]:
        folder = dataset.folder / "shards"
        with waiting("Recognising the photos"):
            executor = context.task_executor(Images(folder, missing))
            computed = executor.map(_index_shard, [Images(folder, [shard]) for shard in missing])
        for shard, index in zip(missing, computed, strict=True):
            index.write(_index_path(dataset, shard))
            indexes[shard.file] = index
    return indexes


def _index_path(dataset: Dataset, shard: Shard) -> Location:
    return dataset.folder / "photos" / f"{shard.file}.sketches.json"


def _index_shard(images: Images) -> ShardIndex:
    index = ShardIndex()
    for number in range(len(images)):
        shard, row = images.row(number)
        raster = open_raster(Path(shard.name), row["image"])
        identity = PhotoValues.of(raster).identity()
        labels = decode_labels(row["label"])
        classes = np.flatnonzero(np.bincount(labels.ravel() - VOID)[1:]).tolist()
        index.ids.append(row["id"])
        index.digests.append(identity.digest)
        index.looks.append(identity.perceptual_hash)
        index.classes.append(classes)
        index.sketches.append(_sketch(labels, max(classes, default=0) + 1))
        if raster.place and raster.place.system:
            index.footprints[row["id"]] = Footprint.of(raster.place)
    return index


def _sketch(labels: LabelMap, classes: int) -> str:
    rows, columns = map(_sampled_positions, labels.shape)
    return base64.b64encode(encode_labels(labels[np.ix_(rows, columns)], classes)).decode()


def _sampled_positions(length: int) -> np.ndarray:
    count = min(length, SKETCH_SIDE)
    return (2 * np.arange(count) + 1) * length // (2 * count)
