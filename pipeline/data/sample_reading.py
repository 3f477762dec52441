"""One sample's photo and label, decoded and checked against each other."""

import hashlib
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from scenelab.models.images.labels import VOID, LabelMap
from scenelab.models.images.rasters import UPRIGHT, Raster, turn
from scenelab.models.levels import Extent, Levels
from scenelab.models.photos import extent, no_data_mask, to_rgb, unused_bands
from scenelab.pipeline.data.band_statistics import BandMeasures, measure_bands
from scenelab.pipeline.data.near_duplicates import perceptual_hash
from scenelab.pipeline.data.prediction_files import is_unedited
from scenelab.pipeline.formats.base import Sample
from scenelab.pipeline.formats.decoding import decoding, open_raster, turned
from scenelab.pipeline.formats.problems import (
    Doubt,
    OtherSize,
    Problem,
    Turned,
    UnusedBands,
    collecting_remarks,
)
from scenelab.pipeline.storage.digests import digest


class Remark(NamedTuple):
    """A doubt about a sample, without its paths, so that a later ingest can repeat it."""

    kind: str
    file: int
    """Its place among the sample's files."""
    cause: str
    fix: str

    @classmethod
    def of(cls, doubt: Doubt, sample: Sample) -> "Remark":
        return cls(doubt.KIND, list(map(str, _files(sample))).index(doubt.subject), doubt.cause, doubt.fix)

    def doubt(self, sample: Sample) -> Doubt:
        kind = next(kind for kind in Doubt.__subclasses__() if self.kind == kind.KIND)
        return kind(_files(sample)[self.file], self.cause, self.fix)


def _files(sample: Sample) -> tuple[Path, ...]:
    return sample.image, sample.label, *sample.more_labels


@dataclass(frozen=True)
class Summary:
    """What is kept of a good sample, for the checks that compare samples."""

    split: str
    id: str
    digest: str
    photo: bytes
    """A digest of its pixels, whatever file holds them."""
    pixels: dict[int, int]
    """Of each class that it shows."""
    brightest: float
    darkest: float = 0
    is_deep: bool = False
    looks: bytes = b""
    """Its perceptual hash."""
    is_blank: bool = False
    """Whether the photo has one colour."""
    remarks: tuple[Remark, ...] = ()
    borders: int = 0
    """A checksum of where its labels change."""
    is_draft: bool = False
    """Whether its mask says that scenelab wrote these very pixels."""
    bands: BandMeasures = BandMeasures(3)  # noqa: RUF009
    pixel_size: float | None = None
    """As its file states it."""

    @property
    def extent(self) -> Extent:
        return Extent(self.darkest, self.brightest, self.is_deep)


@dataclass(frozen=True)
class Decoded:
    encoded: bytes
    """The photo's file."""
    raster: Raster
    labels: LabelMap
    remarks: list[Doubt]


def decode_sample(sample: Sample, problems: list[Problem]) -> Decoded | None:
    """A bad image does not hide a bad label: both are added to `problems`."""
    raster = labels = None
    try:
        encoded = sample.read_image(sample.image)
        raster = open_raster(sample.image, encoded)
    except Problem as problem:
        problems.append(problem)
    with collecting_remarks() as remarks:
        try:
            labels = sample.read_label(sample.label)
        except Problem as problem:
            problems.append(problem)
    if raster is None or labels is None:
        return None
    turns = [remark for remark in remarks if isinstance(remark, Turned)]
    remarks = [remark for remark in remarks if remark not in turns]
    own = turned(sample.image, raster.orientation)
    if not any(
        other.cause == own.cause and other.subject != own.subject for other in turns
    ):  # as its mask is
        # Unless the photo is square, the label's size shows whether a quarter turn is right.
        is_unclear = raster.orientation > UPRIGHT and (raster.orientation < 5 or len(set(raster.size)) == 1)
        if sample.exif is None:
            remarks += [own] if is_unclear else [t for t in turns if _is_unclear(t, sample, raster)]
        elif sample.exif == "ignored":
            labels = np.ascontiguousarray(turn(labels, raster.orientation))
    if labels.shape != raster.size[::-1]:
        problems.append(_other_size(sample, raster, labels.shape))
        return None
    if (missing := no_data_mask(raster)) is not None:
        labels = np.where(missing, np.int16(VOID), labels)
    if sample.window and (labels == VOID).all():  # such as the corners of an orthophoto
        return None
    if cause := unused_bands(raster):
        fix = "if it holds data, name every band in dataset.yaml: `bands: [red, green, blue, nir]`."
        remarks.append(UnusedBands(sample.image, cause, fix))
    return Decoded(encoded, raster, labels, remarks)


def _is_unclear(other: Turned, sample: Sample, raster: Raster) -> bool:
    """Of a turn that the label's reader remarked: the photo's, if that gave the size, or the mask's own."""
    quarters = [turned(sample.label, orientation).cause for orientation in (5, 6, 7, 8)]
    return other.subject == str(sample.image) or other.cause not in quarters or len(set(raster.size)) == 1


def summarise(sample: Sample, decoded: Decoded, counts: np.ndarray) -> Summary:
    with decoding(sample.image):
        values = stored_values(decoded.raster)
        own = extent(decoded.raster, values)
        looks = perceptual_hash(at_full_contrast(decoded.raster, own))
    # The label's values count, not its bytes, which depend on the program that saved it.
    parts = [hashlib.sha256(p).hexdigest() for p in (decoded.encoded, decoded.labels.astype("<i2").tobytes())]
    return Summary(
        sample.split,
        sample.id,
        digest([sample.split, sample.id, *parts]),
        hashlib.sha256(values.data).digest(),
        {int(index): int(counts[index]) for index in np.flatnonzero(counts)},
        own.high,
        own.low,
        own.is_deep,
        looks,
        not looks and bool((values == values[0, 0]).all()),
        tuple(Remark.of(doubt, sample) for doubt in decoded.remarks),
        border_checksum(decoded.labels),
        sample.opens_label and is_unedited(sample.label),
        measure_bands(decoded.raster, sample.measures_bands),
        decoded.raster.pixel_size,
    )


def border_checksum(labels: LabelMap) -> int:
    """It is 0 if there is no border."""
    changes = np.diff(labels.ravel()) != 0
    return zlib.crc32(np.packbits(changes).data) if changes.any() else 0


def photo_digest(raster: Raster) -> bytes:
    """As in its `Summary`."""
    return hashlib.sha256(stored_values(raster).data).digest()


def stored_values(raster: Raster) -> np.ndarray:
    """RGB, or a deep photo's own values, which no range has changed."""
    is_deep = isinstance(raster.content, np.ndarray)
    return np.ascontiguousarray(raster.content if is_deep else to_rgb(raster, None))


def at_full_contrast(raster: Raster, own: Extent) -> Image.Image:
    """Only to recognise a photo by, before the data set's range is known."""
    return to_rgb(raster, Levels(deep=(own.low, own.high if own.high > own.low else np.inf)))


def class_counts(labels: LabelMap, classes: int) -> np.ndarray:
    """By runs of equal pixels, which are long."""
    flat = labels.ravel()
    ends = np.append(np.flatnonzero(flat[1:] != flat[:-1]), flat.size - 1)
    return np.bincount(flat[ends] - VOID, np.diff(ends, prepend=-1), 1 + classes)[1:].astype(np.int64)


def _other_size(sample: Sample, raster: Raster, shape: tuple[int, ...]) -> OtherSize:
    size, fix = raster.size, "export the label again at the size at which the image is shown."
    if is_turned := shape == size and raster.orientation > 4:
        exif = "applied" if sample.exif == "ignored" else "ignored"
        fix = f"if the labelling tool {exif} the photos' orientation, write `exif: {exif}` in dataset.yaml."
    return OtherSize(
        sample.label,
        f"the label is {shape[1]}×{shape[0]}, but its image {sample.image.name} is {size[0]}×{size[1]}"
        f"{' once its EXIF orientation is applied' * is_turned}.",
        fix,
    )
