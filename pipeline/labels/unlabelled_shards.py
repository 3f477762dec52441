"""Stores photos without labels beside a data set, but none that could leak into its validation or test."""

import logging
import os
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from scenelab.models.errors import InputError
from scenelab.models.images.labels import VOID, LabelMap
from scenelab.models.images.pixel_sizes import sidecar_pixel_size
from scenelab.models.levels import Levels
from scenelab.models.waiting import waiting
from scenelab.pipeline.compute.choice import Files
from scenelab.pipeline.context import Context
from scenelab.pipeline.data.band_statistics import is_reordered
from scenelab.pipeline.data.datasets import SELF_LABELLED, Dataset, Manifest, Shard
from scenelab.pipeline.data.photo_index import Photo, photos_of
from scenelab.pipeline.data.sample_reading import Summary
from scenelab.pipeline.data.shard_files import read_ids
from scenelab.pipeline.formats.base import Sample
from scenelab.pipeline.formats.decoding import photo_shape
from scenelab.pipeline.formats.tree import files
from scenelab.pipeline.formats.tree.folders import Tree
from scenelab.pipeline.formats.tree.pairing import MASK_AFFIX
from scenelab.pipeline.ingest.findings import unlike_the_others
from scenelab.pipeline.ingest.sharding import cut_into_shards, inspect, pack
from scenelab.pipeline.predict.inputs import find_photos
from scenelab.pipeline.provenance.record import Seen
from scenelab.pipeline.storage.credentials import without_secrets
from scenelab.pipeline.storage.folders import move_into

log = logging.getLogger(__name__)

DARKEST = 16  # the brightest level of a photo that shows nothing, or is a mask of class indices


class Unlabelled(NamedTuple):
    shards: list[Shard]
    """In the data set's folder, with every pixel void. `gc` removes them unless a version holds them."""
    left_out: dict[str, int]
    """Photos, by the reason."""
    format_version: int
    """Of the oldest manifests whose readers decode these photos rightly."""
    pixel_sizes: Mapping[str, float] = {}
    """By id, of the photos that state one."""


def store_unlabelled(
    context: Context, dataset: Dataset, source: str, train_splits: Sequence[str]
) -> Unlabelled:
    classes, shards = len(dataset.manifest.classes), dataset.folder / "shards"
    with (
        ExitStack() as stack,
        context.workspace.scratch() as staging,
        waiting("Reading the unlabelled photos"),
    ):
        paths = {photo.path: photo.name for photo in find_photos(context.workspace, [source], stack)}
        tree = Tree.of(list(paths))
        masks = {path for path in paths if tree.in_label_folder(path) or MASK_AFFIX.search(path.stem)}
        named = {
            files.plain_text(f"{name}{path.suffix}"): path
            for path, name in paths.items()
            if path not in masks
        }
        samples = {
            id: Sample(SELF_LABELLED, id, path, path, _void, opens_label=False) for id, path in named.items()
        }
        folder = Path(os.path.commonpath(list(paths)))
        parallel = context.file_executor(Files(list(paths)), [folder, staging]).map
        found = parallel(partial(inspect, classes=classes), list(cut_into_shards(list(samples.values()))))
        summaries = [summary for part in found for summary in part.summaries]
        levels, sizes = dataset.manifest.levels or Levels(), dict[str, float]()
        for summary in summaries if levels.pixel_size else ():
            sidecar = sidecar_pixel_size(samples[summary.id].image)
            if size := sidecar[0] if sidecar else summary.pixel_size:
                sizes[summary.id] = size
        reasons = [
            "other bands or pixel size"
            if unlike_the_others(samples[s.id], s, levels, sizes.get(s.id))
            else reason
            for s, reason in zip(summaries, _reasons(context, dataset, train_splits, summaries), strict=True)
        ]
        left_out = Counter(filter(None, reasons)) + Counter(
            unreadable=len(samples) - len(summaries), masks=len(masks)
        )
        for problem in [problem for part in found for problem in part.problems][:1]:
            log.warning("Left out: %s: %s", problem.subject, problem.cause)
        kept = [samples[summary.id] for summary, reason in zip(summaries, reasons, strict=True) if not reason]
        if not kept:
            cause = f"none of its photos can be added ({counted(left_out)})."
            raise InputError(without_secrets(source), cause, "give --unlabelled photos that are new.")
        packed = parallel(
            partial(pack, classes=classes, shards=shards, staging=staging), list(cut_into_shards(kept))
        )
        move_into(shards, list(staging.iterdir()))
    suits_pillow = all(entry.suits_pillow for part in packed for entry in part.known.values())
    needs_names = any(
        is_reordered(s.bands, levels) for s, reason in zip(summaries, reasons, strict=True) if not reason
    )
    return Unlabelled(
        [part.shard for part in packed if part.shard],
        dict(left_out),
        4 if needs_names else 1 if suits_pillow else 2,
        {s.id: sizes[s.id] for s in kept if s.id in sizes},
    )


def extended(dataset: Dataset, unlabelled: Unlabelled, version: str) -> Dataset:
    """A `version` that also has these shards, as the split `self-labelled`. It does not become the latest."""
    ids = [id for shard in unlabelled.shards for id in read_ids(dataset.folder / "shards" / shard.file)]
    own = dataset.manifest
    changes = {
        "version": version,
        "format_version": max(own.format_version, unlabelled.format_version),
        "splits": own.splits | {SELF_LABELLED: unlabelled.shards},
        "model_labelled": own.model_labelled | {SELF_LABELLED: ids},
        "pixel_sizes": own.pixel_sizes
        | ({SELF_LABELLED: dict(unlabelled.pixel_sizes)} if unlabelled.pixel_sizes else {}),
    }
    manifest = own.model_copy(update=changes)
    if Manifest.read_if_sound(path := dataset.folder / "versions" / f"{version}.json") != manifest:
        manifest.write(path)
    return Dataset(dataset.name, dataset.folder, manifest)


def counted(reasons: dict[str, int]) -> str:
    return ", ".join(f"{reason}: {count:,}" for reason, count in reasons.items())


def _void(path: Path) -> LabelMap:
    return np.full(photo_shape(path, files.read_bytes(path), None), VOID, np.int16)


def _reasons(
    context: Context, dataset: Dataset, train_splits: Sequence[str], summaries: list[Summary]
) -> list[str]:
    """Why each photo is left out, or nothing."""
    photos = [Photo(summary.photo.hex()[:24], summary.looks.hex(), None, [], "") for summary in summaries]
    held_out = [split for split in dataset.manifest.splits if split not in train_splits or split == "test"]
    leaks = Seen.of(photos_of(context, dataset, held_out)).recognises(photos)
    known = {photo.digest: "labelled already" for photo in photos_of(context, dataset, train_splits)}
    reasons = []
    for summary, photo, is_leak in zip(summaries, photos, leaks, strict=True):
        is_empty = summary.is_blank or (not summary.is_deep and summary.brightest < DARKEST)
        reasons.append(
            "like a held-out photo" if is_leak else "blank" if is_empty else known.get(photo.digest, "")
        )
        known.setdefault(photo.digest, "repeated")
    return reasons
