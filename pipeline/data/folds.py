"""Versions of a data set for cross-validation: each has one fold as `test`, and the others as `train`."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from scenelab.models.errors import InputError
from scenelab.pipeline.context import Context
from scenelab.pipeline.data.datasets import Dataset, Manifest, Shard
from scenelab.pipeline.data.near_duplicates import near_pairs
from scenelab.pipeline.data.partition import connected, equal_keys, partition
from scenelab.pipeline.data.photo_index import IndexedPhoto, photos_of
from scenelab.pipeline.data.shard_files import is_sound, read_ids, read_row, write_shard
from scenelab.pipeline.formats.holdout import BUFFER, draw
from scenelab.pipeline.storage.digests import digest
from scenelab.pipeline.storage.folders import move_into
from scenelab.pipeline.storage.workspace import Workspace

FOLD_TOLERANCE = 0.04  # of a fold's size, and of its number of images of each class
ALWAYS_TRAINED = -1  # the fold of model-labelled images


class _Part(NamedTuple):
    """The rows of a stored shard that fall into one fold."""

    shard: Shard
    split: str
    ids: dict[str, str]
    """Maps each row's id to its id in the folds."""


def clusters_of(photos: Sequence[IndexedPhoto]) -> np.ndarray:
    """Numbers the photos from 0, so that those of one group, and near duplicates, share a number."""
    hashes = [bytes.fromhex(photo.identity.perceptual_hash) for photo in photos]
    links = [
        *equal_keys(photo.group for photo in photos),
        *equal_keys(photo.identity.digest for photo in photos),
        *near_pairs(hashes, ["all"] * len(photos), "all")[:, :2].tolist(),
    ]
    return connected(len(photos), links)


def folds_of(photos: Sequence[IndexedPhoto], count: int) -> np.ndarray:
    """Returns each photo's fold, stratified by class. There are fewer folds if need be.

    A group, and near duplicates, stay in one.
    """
    clusters = clusters_of(photos)
    count = min(count, clusters.max() + 1)
    draws = np.array([draw(photo.identity.digest) for photo in photos])
    return partition(
        clusters, [photo.classes for photo in photos], draws, [1 / count] * count, tolerance=FOLD_TOLERANCE
    )


def fold_versions(context: Context, dataset: Dataset, count: int) -> list[Dataset]:
    """Stores a version for each fold of the images of all splits, as `folds_of` draws them.

    The versions share their shards, so the images are stored once more, whatever the `count`.
    """
    used = {split: shards for split, shards in dataset.manifest.splits.items() if split != BUFFER}
    folds = iter(folds_of(photos_of(context, dataset, list(used)), count).tolist())
    parts = defaultdict[int, list[_Part]](list)
    for split, shards in used.items():
        drafts = set(dataset.manifest.model_labelled.get(split, ()))
        for shard in shards:
            rows = defaultdict[int, dict[int, str]](dict)
            for row, id in enumerate(read_ids(dataset.folder / "shards" / shard.file)):
                fold = next(folds)
                rows[ALWAYS_TRAINED if id in drafts else fold][row] = id
            for fold, ids in rows.items():
                parts[fold].append(_stored_part(context.workspace, dataset, split, shard, ids))
    found = len(parts.keys() - {ALWAYS_TRAINED})
    if found < count:
        cause = f"{dataset.name} has too few groups and unlike images for {count} folds."
        raise InputError("--folds", cause, f"give at most {found}." if found > 1 else "add images.")
    return [_version(dataset, parts, fold, count) for fold in range(count)]


def stored_folds(dataset: Dataset, count: int, first: str) -> list[Dataset] | None:
    """Finds the stored folds that begin with the version `first`, however drawn. None if any is gone."""
    paths = (dataset.folder / "versions").glob("*.json")
    folds = {
        manifest.version: manifest
        for manifest in filter(None, map(Manifest.read_if_sound, paths))
        if manifest.version == _version_name(dataset, count, manifest.splits.get("test", []))
    }
    if first not in folds:
        return None
    order = _shard_files(folds[first])
    drawn = [manifest for manifest in folds.values() if set(_shard_files(manifest)) == set(order)]
    drawn.sort(key=lambda manifest: order.index(manifest.splits["test"][0].file))
    return [Dataset(dataset.name, dataset.folder, m) for m in drawn] if len(drawn) == count else None


def _shard_files(fold: Manifest) -> list[str]:
    return [shard.file for split in ("test", "train") for shard in fold.splits[split]]


def _version_name(dataset: Dataset, count: int, tested: list[Shard]) -> str:
    return digest([dataset.manifest.version, count, [shard.file for shard in tested]])[:12]


def _stored_part(
    workspace: Workspace, dataset: Dataset, split: str, shard: Shard, ids: dict[int, str]
) -> _Part:
    folder = dataset.folder / "shards"
    name = f"{digest([shard.file, list(ids)])[:24]}.parquet"
    renamed = {id: f"{split}/{id}" for id in ids.values()}  # as two splits may have one name
    if not is_sound(folder / name):
        with workspace.scratch() as staging:
            write_shard(
                [read_row(folder / shard.file, row) | {"id": renamed[id]} for row, id in ids.items()],
                staging / name,
            )
            move_into(folder, [staging / name])
    return _Part(shard.model_copy(update={"file": name, "images": len(ids)}), split, renamed)


def _version(dataset: Dataset, parts: dict[int, list[_Part]], tested: int, count: int) -> Dataset:
    splits = {
        "train": [part for fold in sorted(parts) if fold != tested for part in parts[fold]],
        "test": parts[tested],
    }
    manifest = dataset.manifest
    drafts = [id for part in parts.get(ALWAYS_TRAINED, ()) for id in part.ids.values()]
    return dataset.derive(
        version=_version_name(dataset, count, [part.shard for part in parts[tested]]),
        splits={split: [part.shard for part in members] for split, members in splits.items()},
        groups={split: _by_new_id(manifest.groups, members) for split, members in splits.items()},
        pixel_sizes={split: _by_new_id(manifest.pixel_sizes, members) for split, members in splits.items()},
        model_labelled={"train": drafts} if drafts else {},
        validation=None,
    )


def _by_new_id(by_split: dict[str, dict[str, Any]], parts: list[_Part]) -> dict[str, Any]:
    """Returns what a manifest holds, by split and id, of the images of these parts."""
    return {
        new_id: by_split[part.split][id]
        for part in parts
        for id, new_id in part.ids.items()
        if id in by_split.get(part.split, {})
    }
