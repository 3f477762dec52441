"""Stores photos without labels beside a data set, but none that could leak into its validation or test."""

import logging
import os
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path, PurePosixPath
from typing import NamedTuple

import numpy as np

from scenelab.models.errors import InputError
from scenelab.models.images.labels import VOID, LabelMap
from scenelab.models.images.pixel_sizes import sidecar_pixel_size
from scenelab.models.levels import Levels
from scenelab.models.waiting import waiting
from scenelab.pipeline.compute.choice import Files
from scenelab.pipeline.context import Context
from scenelab.pipeline.data.datasets import SELF_LABELLED, Dataset, Shard
from scenelab.pipeline.data.photo_index import IndexedPhoto, photos_of
from scenelab.pipeline.data.sample_reading import Summary
from scenelab.pipeline.data.shard_files import read_ids
from scenelab.pipeline.formats.base import ParallelMap, Sample
from scenelab.pipeline.formats.decoding import photo_shape
from scenelab.pipeline.formats.tree import files
from scenelab.pipeline.formats.tree.folders import Tree
from scenelab.pipeline.formats.tree.pairing import MASK_AFFIX
from scenelab.pipeline.ingest.findings import NEARLY_BLACK, unlike_the_others
from scenelab.pipeline.ingest.sharding import ShardWriter, inspect_samples
from scenelab.pipeline.predict.inputs import find_photos
from scenelab.pipeline.provenance.record import Seen
from scenelab.pipeline.storage.credentials import without_secrets

log = logging.getLogger(__name__)


class Unlabelled(NamedTuple):
    shards: list[Shard]
    """In the data set's folder, with every pixel void. `gc` removes them unless a version holds them."""
    left_out: dict[str, int]
    """The number of photos that were left out for each reason."""
    pixel_sizes: Mapping[str, float] = {}
    """By id, of the photos that state one."""


class _Candidate(NamedTuple):
    """A photo that could be read."""

    sample: Sample
    summary: Summary
    pixel_size: float | None


def store_unlabelled(
    context: Context, dataset: Dataset, source: str, train_splits: Sequence[str]
) -> Unlabelled:
    """Writes the photos of `source` that are new to the data set as shards in its folder."""
    with (
        ExitStack() as stack,
        context.workspace.scratch() as staging,
        waiting("Reading the unlabelled photos"),
    ):
        names = {photo.path: photo.name for photo in find_photos(context.workspace, [source], stack).photos}
        folder = Path(os.path.commonpath(list(names)))
        parallel = context.file_executor(Files(list(names)), [folder, staging]).map

        masks = _masks_among(list(names))
        samples = _void_samples({path: name for path, name in names.items() if path not in masks})
        candidates = _read(parallel, dataset, samples)
        reasons = _reasons_to_leave_out(context, dataset, train_splits, candidates)
        kept = [candidate for candidate, reason in zip(candidates, reasons, strict=True) if not reason]
        left_out = Counter(filter(None, reasons))
        left_out += Counter(unreadable=len(samples) - len(candidates), masks=len(masks))
        if not kept:
            cause = f"none of its photos can be added ({counted(left_out)})."
            raise InputError(without_secrets(source), cause, "give --unlabelled photos that are new.")

        writer = ShardWriter(parallel, len(dataset.manifest.classes), dataset.folder / "shards", staging)
        packed = writer.write([candidate.sample for candidate in kept])
        writer.commit(packed)
    return Unlabelled(
        shards=[part.shard for part in packed if part.shard],
        left_out=dict(left_out),
        pixel_sizes={photo.sample.id: photo.pixel_size for photo in kept if photo.pixel_size},
    )


def extended(dataset: Dataset, unlabelled: Unlabelled, version: str) -> Dataset:
    """Stores a `version` that also has these shards, as the split `self-labelled`."""
    ids = [id for shard in unlabelled.shards for id in read_ids(dataset.folder / "shards" / shard.file)]
    manifest = dataset.manifest
    sizes = {SELF_LABELLED: dict(unlabelled.pixel_sizes)} if unlabelled.pixel_sizes else {}
    return dataset.derive(
        version=version,
        splits=manifest.splits | {SELF_LABELLED: unlabelled.shards},
        model_labelled=manifest.model_labelled | {SELF_LABELLED: ids},
        pixel_sizes=manifest.pixel_sizes | sizes,
    )


def counted(reasons: dict[str, int]) -> str:
    """Puts `Unlabelled.left_out` in words."""
    return ", ".join(f"{reason}: {count:,}" for reason, count in reasons.items())


def _masks_among(paths: list[Path]) -> set[Path]:
    tree = Tree.of(paths)
    return {path for path in paths if tree.in_label_folder(path) or MASK_AFFIX.search(path.stem)}


def _void_samples(names: Mapping[Path, PurePosixPath]) -> dict[str, Sample]:
    """Returns a sample for each photo, by its id."""
    paths = {files.plain_text(f"{name}{path.suffix}"): path for path, name in names.items()}
    return {id: Sample(SELF_LABELLED, id, path, path, _void, opens_label=False) for id, path in paths.items()}


def _void(path: Path) -> LabelMap:
    return np.full(photo_shape(path, files.read_bytes(path), None), VOID, np.int16)


def _read(parallel: ParallelMap, dataset: Dataset, samples: Mapping[str, Sample]) -> list[_Candidate]:
    """Warns of the first photo that cannot be read."""
    packed = inspect_samples(parallel, list(samples.values()), len(dataset.manifest.classes))
    if problems := [problem for part in packed for problem in part.problems]:
        log.warning("Left out: %s: %s", problems[0].subject, problems[0].cause)
    levels = dataset.manifest.levels or Levels()
    return [
        _Candidate(samples[summary.id], summary, _pixel_size(samples[summary.id], summary, levels))
        for part in packed
        for summary in part.summaries
    ]


def _pixel_size(sample: Sample, summary: Summary, levels: Levels) -> float | None:
    if not levels.pixel_size:
        return None
    sidecar = sidecar_pixel_size(sample.image)
    return sidecar[0] if sidecar else summary.pixel_size


def _reasons_to_leave_out(
    context: Context, dataset: Dataset, train_splits: Sequence[str], candidates: list[_Candidate]
) -> list[str | None]:
    """Returns a reason for each photo, or None for one that is to be kept."""
    levels = dataset.manifest.levels or Levels()
    held_out = [split for split in dataset.manifest.splits if split not in train_splits or split == "test"]
    photos = [IndexedPhoto(candidate.summary.photo) for candidate in candidates]
    leaks = Seen.of(photos_of(context, dataset, held_out)).recognises(photos)
    known = {photo.identity.digest: "labelled already" for photo in photos_of(context, dataset, train_splits)}
    reasons: list[str | None] = []
    for (sample, summary, pixel_size), is_leak in zip(candidates, leaks, strict=True):
        if unlike_the_others(sample, summary, levels, pixel_size):
            reasons.append("other bands or pixel size")
        elif is_leak:
            reasons.append("like a held-out photo")
        elif summary.is_blank or (not summary.extent.is_deep and summary.extent.high < NEARLY_BLACK):
            reasons.append("blank")
        else:
            reasons.append(known.get(summary.photo.digest))
        known.setdefault(summary.photo.digest, "repeated")
    return reasons
