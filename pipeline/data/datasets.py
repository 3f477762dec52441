"""Stored data sets: Parquet shards named by their content, and one manifest for each version."""

import re
from bisect import bisect_right
from collections.abc import Callable, Collection, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from copy import copy
from dataclasses import dataclass, replace
from itertools import accumulate
from typing import Any

import numpy as np
import pyarrow as pa
from PIL import Image
from pydantic import BaseModel, Field

from scenelab.models.errors import InputError
from scenelab.models.images.band_names import RGB, OtherBandsError, shared_names
from scenelab.models.images.labels import VOID, Colour, LabelMap, resized_labels, scaled_size
from scenelab.models.images.pictures import Picture
from scenelab.models.images.pixel_sizes import converted, zoom_between
from scenelab.models.images.rasters import Raster, decode_raster
from scenelab.models.levels import Levels, StoredLevels
from scenelab.models.photos import BANDS_FIX, band_places, to_picture
from scenelab.models.saved.documents import Document
from scenelab.pipeline.data.mask_style import MaskStyle
from scenelab.pipeline.data.pictures import decode_labels, decode_photo
from scenelab.pipeline.data.shard_files import damaged_shard, is_whole, read_row
from scenelab.pipeline.storage.buckets import Location
from scenelab.pipeline.storage.folders import STREAMS, for_arrow
from scenelab.pipeline.storage.workspace import Workspace

MANIFEST_FORMAT = 4
SELF_LABELLED = "self-labelled"  # the split that `--unlabelled` adds, in a version of its own


class Shard(BaseModel):
    file: str
    images: int
    height: int
    """Of the tallest image."""
    width: int
    """Of the widest image."""


class Skipped(BaseModel):
    file: str
    """Its path within the source."""
    cause: str


class Manifest(Document):
    KIND = "data set"
    format_version: int = MANIFEST_FORMAT
    version: str
    format: str
    classes: list[str]
    palette: list[Colour]
    splits: dict[str, list[Shard]]
    skipped: list[Skipped] = Field(default_factory=list)
    """The bad files that --skip-bad left out, with their partners."""
    levels: StoredLevels = None
    validation: float | None = None
    """The share of `train` that was held out as `val`. It is 0 if `val` came with the source."""
    groups: dict[str, dict[str, str]] = Field(default_factory=dict)
    """By split and id, of the images that have one."""
    mask_style: MaskStyle | None = None
    model_labelled: dict[str, list[str]] = Field(default_factory=dict)
    """By split, the ids of the images whose labels a model made."""
    pixel_sizes: dict[str, dict[str, float]] = Field(default_factory=dict)
    """By split and id, where an image's pixel size differs from that of `levels`."""
    background: str | None = None
    """As dataset.yaml states it."""


class Latest(Document):
    """Points to the version that was ingested last."""

    KIND = "data set"
    version: str


@dataclass(frozen=True)
class LabelledImage:
    id: str
    image: Image.Image
    labels: LabelMap
    bands: Picture | None = None
    """All the channels that a network takes. `image` has only those that a person sees."""
    soft: np.ndarray | None = None
    """A teacher's `SoftLabels`."""

    @property
    def picture(self) -> Picture:
        return self.bands or Picture.of(self.image)


class Images:
    """The images of some splits, numbered from 0. Small enough to send to every worker."""

    _contents: Callable[[int], pa.Buffer] | None = None

    def __init__(
        self,
        folder: Location,
        shards: Sequence[Shard],
        levels: Levels | None = None,
        pixel_sizes: Sequence[Mapping[str, float]] = (),
    ) -> None:
        """`pixel_sizes` holds for each shard, by id, the sizes that differ from that of `levels`."""
        self.levels = levels
        self._pixel_sizes = pixel_sizes
        self._is_resampled = False
        self._stored_levels = levels or Levels(uses_band_names=False, uses_ground_sizes=False)
        self._usual_size = levels.pixel_size if levels else None
        self.paths = [folder / shard.file for shard in shards]
        self.largest = max(shard.height for shard in shards), max(shard.width for shard in shards)
        self._starts = [0, *accumulate(shard.images for shard in shards)]
        self._indices: LabelMap | None = None
        self._rows: Sequence[int] = range(self._starts[-1])  # each image's row, counted over all shards

    def held(self, contents: Callable[[int], pa.Buffer]) -> "Images":
        """Returns the same images, read from memory. `contents` takes an index into `paths`."""
        other = copy(self)
        other._contents = contents
        return other

    def without(self, indices: Collection[int]) -> "Images":
        """Returns the other images, numbered anew."""
        other = copy(self)
        other._rows = [row for index, row in enumerate(self._rows) if index not in indices]
        return other

    def relabelled(self, indices: Sequence[int]) -> "Images":
        """Returns the same images, in which the stored class `c` becomes `indices[c]`, which may be VOID."""
        other = copy(self)
        other._indices = np.array([*indices, VOID], np.int16)
        return other

    def seen_with(self, levels: Levels | None) -> "Images":
        """Returns the same images, with the bands and on the scale that a model of these `levels` takes."""
        other = copy(self)
        if levels and (levels.deep or levels.bands or self.levels):
            other.levels = levels
        elif self.levels:  # a model that stores no levels takes white for 1, 255 or 65535
            deep = self.levels.deep if self.levels.deep in (None, (0, 1), (0, 255)) else (0, 65535)
            other.levels = Levels(deep=deep, uses_band_names=False)
        return other

    def resampled(self) -> "Images":
        """Returns the same images and labels, all at one pixel size."""
        other = copy(self)
        most = max((size for sizes in self._pixel_sizes for size in sizes.values()), default=None)
        other._is_resampled = True
        other.largest = scaled_size(self.largest, max(1, zoom_between(most, self._usual_size)))
        return other

    def stored_bytes(self) -> int:
        paths, storages = zip(*map(for_arrow, self.paths), strict=True)
        return sum(entry.size or 0 for entry in storages[0].get_file_info(list(paths)))

    def estimate_pixels(self) -> float:
        """Estimates the pixels of all images together, from 64 evenly spaced ones."""
        sizes = [self[index].labels.size for index in evenly_spaced(len(self), 64)]
        return len(self) * sum(sizes) / len(sizes)

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, index: int) -> LabelledImage:
        path, row = self.row(index)
        try:
            picture = self._picture(row["image"])
            labels = decode_labels(row["label"])
        except OtherBandsError as error:
            raise InputError(f"the image {row['id']}", str(error), BANDS_FIX) from error
        except (OSError, ValueError, RuntimeError) as error:  # of Pillow, tifffile and imagecodecs
            raise damaged_shard(path) from error
        picture, labels = self._with_pixel_size(picture, labels, self._stated_size(index, row["id"], picture))
        labels = labels if self._indices is None else self._indices[labels]
        return LabelledImage(row["id"], picture.shown(), labels, picture)

    def _stated_size(self, index: int, id: str, picture: Picture) -> float | None:
        if self._pixel_sizes:
            return self._pixel_sizes[self._shard_of(index)].get(id, self._usual_size)
        return picture.pixel_size if self._stored_levels.uses_ground_sizes else None

    def _with_pixel_size(
        self, picture: Picture, labels: LabelMap, stated: float | None
    ) -> tuple[Picture, LabelMap]:
        """Resamples them to the data set's pixel size if that was asked for, or notes the `stated` one."""
        zoom = zoom_between(stated, self._usual_size) if self._is_resampled else 1
        if zoom != 1:
            size = scaled_size(labels.shape, zoom)
            picture = replace(picture.resized(size), pixel_size=self._usual_size, map_pixel=None)
            return picture, resized_labels(labels, size)
        if not self._pixel_sizes:
            return picture, labels
        if picture.map_pixel and not self._stored_levels.uses_ground_sizes:
            stated = converted(stated, picture.map_pixel.projected, picture.map_pixel.ground)
        return replace(picture, pixel_size=stated), labels

    def _picture(self, encoded: bytes) -> Picture:
        if self.levels is None:
            return Picture.of(decode_photo(encoded))
        return to_picture(self.raster(encoded), self.levels)

    def raster(self, encoded: bytes) -> Raster:
        """Decodes a stored photo. Its bands get the data set's names, if the model knows these."""
        raster = decode_raster(encoded)
        stored = self._stored_levels
        as_ingested = raster if stored.uses_band_names else replace(raster, band_names=())
        if self.levels == stored:
            return as_ingested
        names = dict(enumerate(RGB)) if stored.is_rgb and not raster.is_grey and not raster.band_names else {}
        if stored.bands:
            count = min(raster.bands, len(stored.bands.names))
            places = (
                band_places(as_ingested, stored) if as_ingested.band_names else {n: n for n in range(count)}
            )
            names = {place: stored.bands.names[band] for band, place in places.items()}
        named = tuple(names.get(place, f"band {place + 1}") for place in range(raster.bands))
        model_bands = self.levels and self.levels.bands
        is_known = model_bands.recognises(named) if model_bands else bool(shared_names(RGB, named))
        return replace(raster, band_names=named) if is_known or not raster.band_names else raster

    def row(self, index: int) -> tuple[Location, dict[str, Any]]:
        """Returns an image's shard, and its id, photo and label as they are stored."""
        shard = self._shard_of(index)
        path = self.paths[shard]
        content = self._contents(shard) if self._contents else None
        return path, read_row(
            path, self._rows[index] - self._starts[shard], ["id", "image", "label"], content
        )

    def _shard_of(self, index: int) -> int:
        return bisect_right(self._starts, self._rows[index]) - 1


@dataclass(frozen=True)
class Dataset:
    """One version of a data set."""

    name: str
    folder: Location
    manifest: Manifest

    @classmethod
    def open(cls, workspace: Workspace, reference: str) -> "Dataset":
        """Opens `reference`, which is NAME, for the version ingested last, or NAME@VERSION."""
        name, _, version = reference.partition("@")
        known = workspace.names("datasets")
        if name not in known or not (workspace.dataset(name) / "latest.json").exists():
            choose = f", or choose from {', '.join(known)}" if known and name not in known else ""
            raise InputError(
                name,
                f"no data set of this name is in {workspace.store}.",
                f"make one with `scenelab ingest SOURCE --name NAME`{choose}.",
            )
        folder = workspace.dataset(name)
        version = version or Latest.read(folder / "latest.json").version
        path = manifest_path(folder, version)
        if not re.fullmatch("[0-9a-f]+", version) or not path.exists():
            versions = ", ".join(sorted(other.stem for other in path.parent.glob("*.json")))
            raise InputError(reference, "the data set has no such version.", f"choose from {versions}.")
        return cls(name, folder, Manifest.read(path))

    @property
    def reference(self) -> str:
        return f"{self.name}@{self.manifest.version}"

    def derive(self, **changes: Any) -> "Dataset":
        """Stores a version whose manifest differs by these fields. It does not become the latest."""
        manifest = self.manifest.model_copy(update=changes | {"format_version": MANIFEST_FORMAT})
        path = manifest_path(self.folder, manifest.version)
        stored = Manifest.read_if_sound(path)
        if not stored or stored.model_copy(update={"format_version": MANIFEST_FORMAT}) != manifest:
            manifest.write(path)
        return Dataset(self.name, self.folder, manifest)

    def model_levels(self) -> Levels | None:
        """Returns the levels of a model that trains on it.

        Those of an older version are brought up to date, where its first photo reads the same either way.
        """
        levels = self.manifest.levels
        if levels is None or levels.uses_band_names:
            return levels
        raster = decode_raster(self.images([next(iter(self.manifest.splits))]).row(0)[1]["image"])
        changes = {
            "uses_band_names": not raster.band_names,
            "uses_ground_sizes": not (raster.map_pixel and raster.map_pixel.is_stretched),
            "no_data": raster.stated_no_data,
        }
        return levels.model_copy(update=changes)

    def sizes(self) -> dict[str, int]:
        """Returns the number of images in each split."""
        return {
            split: sum(shard.images for shard in shards) for split, shards in self.manifest.splits.items()
        }

    def default_split(self) -> str:
        """Returns the split that is scored unless another is asked for."""
        return "val" if "val" in self.manifest.splits and "test" not in self.manifest.splits else "test"

    def images(self, splits: Sequence[str]) -> Images:
        """Returns the images of these splits. It refuses an unknown split, and a truncated shard."""
        for split in splits:
            if split not in self.manifest.splits:
                raise InputError(
                    self.name,
                    f"the data set has no split {split!r}.",
                    f"choose from {', '.join(self.manifest.splits)}, with --split or data.train_splits.",
                )
        manifest = self.manifest
        splits = list(dict.fromkeys(splits))
        shards = [shard for split in splits for shard in manifest.splits[split]]
        sizes = [manifest.pixel_sizes.get(split, {}) for split in splits for _ in manifest.splits[split]]
        images = Images(self.folder / "shards", shards, manifest.levels, sizes)
        with ThreadPoolExecutor(STREAMS) as pool:
            for path, whole in zip(images.paths, pool.map(is_whole, images.paths), strict=True):
                if not whole:
                    raise damaged_shard(path)
        return images


def manifest_path(folder: Location, version: str) -> Location:
    return folder / "versions" / f"{version}.json"


def evenly_spaced(count: int, most: int) -> list[int]:
    """Returns up to `most` indices below `count`."""
    return sorted({number * count // most for number in range(most)})
