"""The work of one ingest task: samples are decoded, checked and written as a shard."""

import hashlib
import zlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from scenelab.models.labels import VOID, LabelMap
from scenelab.pipeline.data.datasets import Shard, is_whole, read_row, write_shard
from scenelab.pipeline.data.fingerprints import Known, fingerprints
from scenelab.pipeline.data.pictures import encode_labels
from scenelab.pipeline.formats.base import Sample
from scenelab.pipeline.formats.decoding import open_photo
from scenelab.pipeline.formats.problems import OtherSize, Problem
from scenelab.pipeline.store.buckets import Location
from scenelab.pipeline.store.digests import digest

MEAN_SHARD_IMAGES = 64
LARGEST_SHARD_BYTES = 128 << 20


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
    brightest: int


@dataclass
class Packed:
    split: str
    shard: Shard | None = None
    summaries: list[Summary] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)
    known: dict[str, Known] = field(default_factory=dict)
    """By id, for the next ingest."""
    reused: int = 0
    """Samples that were not decoded again."""


def cut_into_shards(samples: Sequence[Sample]) -> Iterator[list[Sample]]:
    """Cuts fall after ids with a certain hash, so adding an image changes only the shard that it joins."""
    group: list[Sample] = []
    size = 0
    for sample in sorted(samples, key=lambda sample: (sample.split, sample.id)):
        if group and (
            sample.split != group[-1].split
            or size >= LARGEST_SHARD_BYTES
            or zlib.crc32(group[-1].id.encode()) % MEAN_SHARD_IMAGES == 0
        ):
            yield group
            group, size = [], 0
        group.append(sample)
        size += sample.image.stat().st_size if sample.image.exists() else 0
    if group:
        yield group


def inspect(samples: Sequence[Sample], classes: int) -> Packed:
    """As `pack`, without writing."""
    packed = Packed(samples[0].split)
    packed.summaries = [read[1] for sample in samples if (read := _read(sample, classes, packed.problems))]
    return packed


def pack(
    samples: Sequence[Sample],
    classes: int,
    shards: Location,
    staging: Path,
    known: Mapping[str, Known] | None = None,
    source: Path | None = None,
) -> Packed:
    """Writes the good samples to `staging` as a shard, unless `shards` has it already.

    A sample that is `known` by its id, and has not changed, is taken from its earlier shard undecoded.
    """
    packed, known = Packed(samples[0].split), known or {}
    whole = {name for name in {entry.shard for entry in known.values()} if is_whole(shards / name)}
    rows: list[dict[str, Any] | Known] = []
    found: list[tuple[str | None, int, int]] = []
    marks = fingerprints(samples, classes, source)
    for sample, mark in zip(samples, marks, strict=True):
        old = known.get(sample.id)
        if old and old.fingerprint == mark and old.shard in whole:
            rows.append(old)
            found.append((mark, old.height, old.width))
            packed.summaries.append(
                Summary(
                    sample.split, sample.id, old.digest, bytes.fromhex(old.photo), old.pixels, old.brightest
                )
            )
            packed.reused += 1
        elif read := _read(sample, classes, packed.problems):
            rows.append(read[0])
            found.append((mark, read[0]["height"], read[0]["width"]))
            packed.summaries.append(read[1])
    if not rows:
        return packed
    name = f"{digest([classes, [summary.digest for summary in packed.summaries]])[:24]}.parquet"
    _, heights, widths = zip(*found, strict=True)
    packed.shard = Shard(file=name, images=len(rows), height=max(heights), width=max(widths))
    if name not in whole and not is_whole(shards / name):
        filled = [read_row(shards / row.shard, row.row) if isinstance(row, Known) else row for row in rows]
        write_shard(filled, staging / name)
    for row, (summary, (mark, height, width)) in enumerate(zip(packed.summaries, found, strict=True)):
        packed.known[summary.id] = Known(
            fingerprint=mark or "",
            shard=name,
            row=row,
            height=height,
            width=width,
            digest=summary.digest,
            photo=summary.photo.hex(),
            pixels=summary.pixels,
            brightest=summary.brightest,
        )
    return packed


def _read(sample: Sample, classes: int, problems: list[Problem]) -> tuple[dict[str, Any], Summary] | None:
    """A bad image does not hide a bad label: both are added to `problems`."""
    photo = labels = None
    try:
        encoded = sample.read_image(sample.image)
        photo = open_photo(sample.image, encoded)
    except Problem as problem:
        problems.append(problem)
    try:
        labels = sample.read_label(sample.label)
    except Problem as problem:
        problems.append(problem)
    if photo is None or labels is None:
        return None
    if labels.shape != (photo.height, photo.width):
        problems.append(_other_size(sample, photo.size, labels.shape))
        return None
    counts, pixels = _class_counts(labels, classes), photo.tobytes()
    row = {
        "id": sample.id,
        "image": encoded,
        "label": encode_labels(labels, classes),
        "height": photo.height,
        "width": photo.width,
        "pixel_counts": counts,
    }
    # The label's values count, not its bytes, which depend on the program that saved it.
    parts = [hashlib.sha256(part).hexdigest() for part in (encoded, labels.astype("<i2").tobytes())]
    return row, Summary(
        sample.split,
        sample.id,
        digest([sample.split, sample.id, *parts]),
        hashlib.sha256(pixels).digest(),
        {int(index): int(counts[index]) for index in np.flatnonzero(counts)},
        int(np.frombuffer(pixels, np.uint8).max()),
    )


def _class_counts(labels: LabelMap, classes: int) -> np.ndarray:
    """By runs of equal pixels, which are long."""
    flat = labels.ravel()
    ends = np.append(np.flatnonzero(flat[1:] != flat[:-1]), flat.size - 1)
    return np.bincount(flat[ends] - VOID, np.diff(ends, prepend=-1), 1 + classes)[1:].astype(np.int64)


def _other_size(sample: Sample, size: tuple[int, int], shape: tuple[int, ...]) -> OtherSize:
    turned = " once its EXIF orientation is applied" if shape == size else ""
    return OtherSize(
        sample.label,
        f"the label is {shape[1]}×{shape[0]}, "
        f"but its image {sample.image.name} is {size[0]}×{size[1]}{turned}.",
        "export the label again at the size at which the image is shown.",
    )
