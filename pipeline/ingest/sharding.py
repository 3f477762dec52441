"""The work of one ingest task: samples are decoded, checked and written as a shard."""

import zlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from scenelab.pipeline.data.datasets import Shard
from scenelab.pipeline.data.pictures import encode_labels
from scenelab.pipeline.data.sample_reading import Decoded, Summary, class_counts, decode_sample, summarise
from scenelab.pipeline.data.shard_files import is_sound, read_row, write_shard
from scenelab.pipeline.formats.base import Sample
from scenelab.pipeline.formats.problems import Problem
from scenelab.pipeline.ingest.fingerprints import Known, fingerprints
from scenelab.pipeline.storage.buckets import Location
from scenelab.pipeline.storage.digests import digest

MEAN_SHARD_IMAGES = 64
LARGEST_SHARD_BYTES = 128 << 20
TILE_BYTES_PER_PIXEL = 16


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
        if sample.window:
            size += TILE_BYTES_PER_PIXEL * sample.window.height * sample.window.width
        elif sample.image.exists():
            size += sample.image.stat().st_size
    if group:
        yield group


def inspect(samples: Sequence[Sample], classes: int) -> Packed:
    """As `pack`, without writing."""
    packed = Packed(samples[0].split)
    for sample in samples:
        if decoded := decode_sample(sample, packed.problems):
            packed.summaries.append(summarise(sample, decoded, class_counts(decoded.labels, classes)))
    return packed


def pack(
    samples: Sequence[Sample],
    classes: int,
    shards: Location,
    staging: Path,
    known: Mapping[str, Known] | None = None,
    source: Path | None = None,
    just_read: Mapping[str, Known] | None = None,
) -> Packed:
    """Writes the good samples to `staging` as a shard, unless `shards` has it already.

    A sample that is `known` by its id, and has not changed, is taken from its earlier shard undecoded. So is
    one that the same ingest has `just_read`, whose files are not even opened.
    """
    packed = Packed(samples[0].split)
    just_read = just_read or {}
    known = {id: entry for id, entry in (known or {}).items() if id not in just_read}
    unread = [sample for sample in samples if sample.id not in just_read]
    marks = dict(zip((sample.id for sample in unread), fingerprints(unread, classes, source), strict=True))
    sound = {name for name in {entry.shard for entry in known.values()} if is_sound(shards / name)}
    rows: list[dict[str, Any] | Known] = []
    for sample in samples:
        if entry := just_read.get(sample.id):
            rows.append(entry)
        elif (
            (entry := known.get(sample.id)) and entry.fingerprint == marks[sample.id] and entry.shard in sound
        ):
            rows.append(entry)
            packed.reused += 1
        elif decoded := decode_sample(sample, packed.problems):
            counts = class_counts(decoded.labels, classes)
            rows.append(_row(sample, decoded, counts))
            entry = Known.of(summarise(sample, decoded, counts), marks[sample.id], decoded)
        else:
            continue
        packed.summaries.append(entry.summary(sample))
        packed.known[sample.id] = entry
    if not rows:
        return packed
    name = f"{digest([classes, [summary.digest for summary in packed.summaries]])[:24]}.parquet"
    entries = packed.known.values()
    height, width = max(entry.height for entry in entries), max(entry.width for entry in entries)
    packed.shard = Shard(file=name, images=len(rows), height=height, width=width)
    if name not in sound and not is_sound(shards / name):
        paths: dict[str, Location] = {row.shard: shards / row.shard for row in rows if isinstance(row, Known)}
        paths |= {e.shard: staging / e.shard for e in just_read.values() if (staging / e.shard).exists()}
        filled = [read_row(paths[row.shard], row.row) if isinstance(row, Known) else row for row in rows]
        write_shard(filled, staging / name)
    packed.known = {
        id: entry.model_copy(update={"shard": name, "row": row})
        for row, (id, entry) in enumerate(packed.known.items())
    }
    return packed


def _row(sample: Sample, decoded: Decoded, counts: np.ndarray) -> dict[str, Any]:
    height, width = decoded.labels.shape
    return {
        "id": sample.id,
        "image": decoded.encoded,
        "label": encode_labels(decoded.labels, len(counts)),
        "height": height,
        "width": width,
        "pixel_counts": counts,
    }
