"""Decodes and checks samples in parallel, a shard's worth in each task, and writes the shards."""

import uuid
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from scenelab.pipeline.data.datasets import Shard
from scenelab.pipeline.data.pictures import encode_labels
from scenelab.pipeline.data.sample_reading import Decoded, Summary, decode_sample, summarise
from scenelab.pipeline.data.shard_files import is_sound, read_row, write_shard
from scenelab.pipeline.formats.base import ParallelMap, Sample
from scenelab.pipeline.formats.problems import Problem
from scenelab.pipeline.ingest.fingerprints import Known, fingerprints
from scenelab.pipeline.storage.buckets import BucketPath, Location
from scenelab.pipeline.storage.digests import digest
from scenelab.pipeline.storage.folders import move_into
from scenelab.pipeline.storage.workspace import Workspace

MEAN_SHARD_IMAGES = 64
LARGEST_SHARD_BYTES = 128 << 20
TILE_BYTES_PER_PIXEL = 16


@dataclass
class Packed:
    """What reading the samples of one shard gave."""

    split: str
    summaries: list[Summary] = field(default_factory=list)
    problems: list[Problem] = field(default_factory=list)
    shard: Shard | None = None
    """None if no sample is good, or if they were only inspected."""
    known: list[Known] = field(default_factory=list)
    """The shard's rows, for the next ingest."""
    reused: int = 0
    """The number of samples that an earlier ingest had decoded."""


def inspect_samples(parallel: ParallelMap, samples: Sequence[Sample], classes: int) -> list[Packed]:
    """Decodes and checks the samples, and writes nothing."""
    return parallel(partial(_inspect, classes=classes), list(_shard_groups(samples)))


@contextmanager
def staging_for(workspace: Workspace, dataset: Location) -> Iterator[Location]:
    """Yields a temporary folder for a data set's new shards. In a bucket, every node can write to it."""
    if not isinstance(dataset, BucketPath):
        with workspace.scratch() as folder:
            yield folder
        return
    staging = dataset / "staging" / uuid.uuid4().hex
    try:
        yield staging
    finally:
        with suppress(OSError):  # nothing was staged, or else `gc` removes it
            staging.storage.delete_dir(str(staging.key))


class ShardWriter:
    """Writes samples as shards to `staging`, from where `commit` moves them to the folder `shards`."""

    def __init__(
        self,
        parallel: ParallelMap,
        classes: int,
        shards: Location,
        staging: Location,
        known: Iterable[Known] = (),
        source: Path | None = None,
    ) -> None:
        """Samples that are `known` from an ingest of `source`, and have not changed, are not decoded."""
        self._parallel = parallel
        self._target = _Target(classes, shards, staging, source)
        self._known = {entry.summary.key: entry for entry in known}
        self._written: dict[tuple[tuple[str, str], ...], Packed] = {}

    def write(self, samples: Sequence[Sample]) -> list[Packed]:
        """Returns a result for each shard. A second call decodes only the samples whose split has changed."""
        groups = {tuple(sample.key for sample in group): group for group in _shard_groups(samples)}
        just_read = {entry.summary.key: entry for part in self._written.values() for entry in part.known}
        tasks = {
            keys: _Task(
                [sample for sample in group if sample.key not in just_read],
                keys,
                known={id: self._known[split, id] for split, id in keys if (split, id) in self._known},
                just_read={id: just_read[split, id] for split, id in keys if (split, id) in just_read},
            )
            for keys, group in groups.items()
            if keys not in self._written
        }
        if tasks:
            results = self._parallel(partial(_pack, self._target), list(tasks.values()))
            self._written.update(zip(tasks, results, strict=True))
        return [self._written[keys] for keys in groups]

    def commit(self, packed: Iterable[Packed]) -> None:
        """Moves the new ones among these shards into place."""
        needed = {part.shard.file for part in packed if part.shard}
        move_into(self._target.shards, [p for p in self._target.staging.glob("*") if p.name in needed])


class _Target(NamedTuple):
    classes: int
    shards: Location
    staging: Location
    source: Path | None


class _Task(NamedTuple):
    """The samples of one shard, and by id what earlier readings found."""

    unread: list[Sample]
    keys: Sequence[tuple[str, str]]
    """Of all its samples."""
    known: dict[str, Known]
    """From the last ingest. These count if the fingerprint is the same, and the shard is sound."""
    just_read: dict[str, Known]
    """From this ingest. Their files are not even opened."""


def _shard_groups(samples: Sequence[Sample]) -> Iterator[list[Sample]]:
    """A shard ends after an id with a certain hash, so adding an image changes only the one that it joins."""
    group: list[Sample] = []
    size = 0
    for sample in sorted(samples, key=lambda sample: sample.key):
        if group and (
            sample.split != group[-1].split
            or size >= LARGEST_SHARD_BYTES
            or zlib.crc32(group[-1].id.encode()) % MEAN_SHARD_IMAGES == 0
        ):
            yield group
            group = []
            size = 0
        group.append(sample)
        if sample.window:
            size += TILE_BYTES_PER_PIXEL * sample.window.height * sample.window.width
        elif sample.image.exists():
            size += sample.image.stat().st_size
    if group:
        yield group


def _inspect(samples: Sequence[Sample], classes: int) -> Packed:
    packed = Packed(samples[0].split)
    for sample in samples:
        if decoded := decode_sample(sample, packed.problems):
            packed.summaries.append(summarise(sample, decoded, classes))
    return packed


def _pack(target: _Target, task: _Task) -> Packed:
    """Writes the good samples as a shard, unless the data set has that shard already."""
    packed = Packed(task.keys[0][0])
    unread = {sample.id: sample for sample in task.unread}
    fingerprint_of = dict(zip(unread, fingerprints(task.unread, target.classes, target.source), strict=True))
    known = {id: entry for id, entry in task.known.items() if id in fingerprint_of}
    sound = {name for name in {entry.shard for entry in known.values()} if is_sound(target.shards / name)}
    unchanged = {
        id: entry
        for id, entry in known.items()
        if entry.fingerprint and entry.fingerprint == fingerprint_of[id] and entry.shard in sound
    }
    packed.reused = len(unchanged)

    rows: list[dict[str, Any] | Known] = []
    for _, id in task.keys:
        if entry := task.just_read.get(id) or unchanged.get(id):
            fingerprint_of[id] = entry.fingerprint
            packed.summaries.append(entry.summary)
            rows.append(entry)
        elif decoded := decode_sample(unread[id], packed.problems):
            packed.summaries.append(summarise(unread[id], decoded, target.classes))
            rows.append(_new_row(packed.summaries[-1], decoded, target.classes))
    if not rows:
        return packed

    packed.shard = _shard_of(packed.summaries, target.classes)
    name = packed.shard.file
    if name not in sound and not is_sound(target.shards / name):
        write_shard(_filled(rows, target), target.staging / name)
    packed.known = [
        Known(summary, fingerprint_of[summary.id], name, row) for row, summary in enumerate(packed.summaries)
    ]
    return packed


def _shard_of(summaries: Sequence[Summary], classes: int) -> Shard:
    return Shard(
        file=f"{digest([classes, [summary.digest for summary in summaries]])[:24]}.parquet",
        images=len(summaries),
        height=max(summary.height for summary in summaries),
        width=max(summary.width for summary in summaries),
    )


def _new_row(summary: Summary, decoded: Decoded, classes: int) -> dict[str, Any]:
    counts = np.zeros(classes, np.int64)
    counts[list(summary.pixels)] = list(summary.pixels.values())
    return {
        "id": summary.id,
        "image": decoded.encoded,
        "label": encode_labels(decoded.labels, classes),
        "height": summary.height,
        "width": summary.width,
        "pixel_counts": counts,
    }


def _filled(rows: Sequence[dict[str, Any] | Known], target: _Target) -> list[dict[str, Any]]:
    """Reads the known rows from their shards, each of which is fetched once."""

    @cache
    def opened(name: str) -> Callable[[int], dict[str, Any]]:
        shard = staged if (staged := target.staging / name).exists() else target.shards / name
        return partial(read_row, shard, content=pa.py_buffer(shard.read_bytes()))

    return [opened(row.shard)(row.row) if isinstance(row, Known) else row for row in rows]
