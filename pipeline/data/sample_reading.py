"""Decodes a sample's photo and label, checks them against each other, and summarises them."""

import hashlib
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from scenelab.models.images.labels import VOID, LabelMap
from scenelab.models.images.rasters import UPRIGHT, Raster, decode_raster, turn, with_gdal_sidecars
from scenelab.models.levels import Extent
from scenelab.models.photos import no_data_mask, unused_bands
from scenelab.pipeline.data.band_statistics import BandMeasures, measure_bands
from scenelab.pipeline.data.photo_index import PhotoIdentity, PhotoValues
from scenelab.pipeline.data.pictures import suits_pillow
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
from scenelab.pipeline.formats.windows import Window, read_window
from scenelab.pipeline.storage.digests import digest

QUARTER_TURNS = (5, 6, 7, 8)  # the EXIF orientations that swap height and width


class Remark(NamedTuple):
    """A doubt about a sample, without its paths, so that a later ingest can repeat it."""

    kind: str
    file: int
    """An index into the sample's `files`."""
    cause: str
    fix: str

    @classmethod
    def of(cls, doubt: Doubt, sample: Sample) -> "Remark":
        return cls(doubt.KIND, list(map(str, sample.files)).index(doubt.subject), doubt.cause, doubt.fix)

    def doubt(self, sample: Sample) -> Doubt:
        kind = next(kind for kind in Doubt.__subclasses__() if self.kind == kind.KIND)
        return kind(sample.files[self.file], self.cause, self.fix)


@dataclass(frozen=True)
class Summary:
    """What is kept of a good sample, for the checks that compare samples and for the next ingest."""

    split: str
    id: str
    digest: str
    """Covers the split, the id, the photo's file and the labels. Shards are named after these digests."""
    photo: PhotoIdentity
    height: int
    width: int
    pixels: dict[int, int]
    """The number of pixels of each class that it shows."""
    extent: Extent
    is_blank: bool = False
    """Whether the photo has one colour."""
    remarks: tuple[Remark, ...] = ()
    borders: int = 0
    """The `border_checksum` of its labels."""
    is_draft: bool = False
    """Whether its mask says that scenelab wrote these very pixels."""
    bands: BandMeasures = BandMeasures(3)  # noqa: RUF009
    pixel_size: float | None = None
    """As its file states it."""
    suits_pillow: bool = True
    """Whether Pillow alone decodes it rightly. The versions that earlier releases named depend on this."""

    @property
    def key(self) -> tuple[str, str]:
        return self.split, self.id


@dataclass(frozen=True)
class Decoded:
    encoded: bytes
    """The photo's file."""
    raster: Raster
    labels: LabelMap
    remarks: list[Doubt]


def decode_sample(sample: Sample, problems: list[Problem]) -> Decoded | None:
    """Returns None for a bad sample, and adds the faults of both its photo and its label to `problems`."""
    raster = labels = None
    try:
        with decoding(sample.image):
            encoded = sample.read_image(sample.image)
        raster = open_raster(sample.image, encoded)
        if not sample.window:
            raster, encoded = _with_sidecars_inside(sample.image, raster, encoded)
    except Problem as problem:
        problems.append(problem)
    with collecting_remarks() as remarks:
        try:
            labels = sample.read_label(sample.label)
        except Problem as problem:
            problems.append(problem)
    if raster is None or labels is None:
        return None
    labels, remarks = _oriented_like_photo(sample, raster, labels, remarks)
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


def _with_sidecars_inside(path: Path, raster: Raster, encoded: bytes) -> tuple[Raster, bytes]:
    """Returns the photo with what its sidecars state, and as a GeoTIFF that states it by itself.

    A JPEG keeps its file, as it would grow. So does a photo that GDAL decodes in another way.
    """
    with decoding(path):
        stated = with_gdal_sidecars(raster, path)
        # As text, a no-data value of NaN equals itself.
        own, added = (repr([r.place, r.no_data, r.band_names, id(r.masked)]) for r in (raster, stated))
        if own == added or raster.is_lossy or raster.white_is_zero or raster.orientation != UPRIGHT:
            return stated, encoded
        whole = read_window(path, Window(0, 0, *raster.size[::-1]))
        copy = decode_raster(whole)
    is_same = np.array_equal(copy.values(), raster.values(), equal_nan=True)
    return (copy, whole) if is_same else (stated, encoded)


def summarise(sample: Sample, decoded: Decoded, classes: int) -> Summary:
    """Measures all that later steps need of a sample, so that it is decoded only once."""
    with decoding(sample.image):
        photo = PhotoValues.of(decoded.raster)
        identity = photo.identity()
    # The label's values count, not its bytes, which depend on the program that saved it.
    contents = decoded.encoded, decoded.labels.astype("<i2").tobytes()
    height, width = decoded.labels.shape
    return Summary(
        split=sample.split,
        id=sample.id,
        digest=digest([sample.split, sample.id, *(hashlib.sha256(part).hexdigest() for part in contents)]),
        photo=identity,
        height=height,
        width=width,
        pixels=shown_classes(decoded.labels, classes),
        extent=photo.extent,
        is_blank=not identity.perceptual_hash and bool((photo.values == photo.values[0, 0]).all()),
        remarks=tuple(Remark.of(doubt, sample) for doubt in decoded.remarks),
        borders=border_checksum(decoded.labels),
        is_draft=sample.opens_label and is_unedited(sample.label),
        bands=measure_bands(decoded.raster, sample.measures_bands),
        pixel_size=decoded.raster.pixel_size,
        suits_pillow=suits_pillow(decoded.encoded, decoded.raster),
    )


def border_checksum(labels: LabelMap) -> int:
    """Returns a checksum of where the labels change along the rows, or 0 if they never do."""
    changes = np.diff(labels.ravel()) != 0
    return zlib.crc32(np.packbits(changes).data) if changes.any() else 0


def class_counts(labels: LabelMap, classes: int) -> np.ndarray:
    """Counts the pixels of each class. It adds up runs of equal pixels, which is faster as they are long."""
    flat = labels.ravel()
    ends = np.append(np.flatnonzero(flat[1:] != flat[:-1]), flat.size - 1)
    return np.bincount(flat[ends] - VOID, np.diff(ends, prepend=-1), 1 + classes)[1:].astype(np.int64)


def shown_classes(labels: LabelMap, classes: int) -> dict[int, int]:
    """Returns the number of pixels of each class that has any."""
    counts = class_counts(labels, classes)
    return {int(index): int(counts[index]) for index in np.flatnonzero(counts)}


def _oriented_like_photo(
    sample: Sample, raster: Raster, labels: LabelMap, remarks: list[Doubt]
) -> tuple[LabelMap, list[Doubt]]:
    """Applies `exif` of dataset.yaml. Of the remarks on turns, it keeps those that nothing settles."""
    turns = [remark for remark in remarks if isinstance(remark, Turned)]
    others = [remark for remark in remarks if remark not in turns]
    photo_turn = turned(sample.image, raster.orientation)
    if any(other.cause == photo_turn.cause and other.subject != photo_turn.subject for other in turns):
        return labels, others  # the mask has the same orientation
    if sample.exif == "ignored":
        return np.ascontiguousarray(turn(labels, raster.orientation)), others
    if sample.exif is not None:
        return labels, others
    # Unless the photo is square, the label's size shows whether a quarter turn is right.
    is_square = raster.size[0] == raster.size[1]
    if raster.orientation > UPRIGHT and (raster.orientation < QUARTER_TURNS[0] or is_square):
        return labels, [*others, photo_turn]
    # A label that took its size from the photo remarks the photo's turn, and its size confirms nothing.
    quarter_turns = [turned(sample.label, orientation).cause for orientation in QUARTER_TURNS]
    unconfirmed = [
        other
        for other in turns
        if other.subject == str(sample.image) or other.cause not in quarter_turns or is_square
    ]
    return labels, [*others, *unconfirmed]


def _other_size(sample: Sample, raster: Raster, shape: tuple[int, ...]) -> OtherSize:
    width, height = raster.size
    cause = f"the label is {shape[1]}×{shape[0]}, but its image {sample.image.name} is {width}×{height}"
    if shape == raster.size and raster.orientation >= QUARTER_TURNS[0]:
        exif = "applied" if sample.exif == "ignored" else "ignored"
        fix = f"if the labelling tool {exif} the photos' orientation, write `exif: {exif}` in dataset.yaml."
        return OtherSize(sample.label, f"{cause} once its EXIF orientation is applied.", fix)
    fix = "export the label again at the size at which the image is shown."
    return OtherSize(sample.label, f"{cause}.", fix)
