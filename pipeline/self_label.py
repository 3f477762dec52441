"""The self-labelling stage: a model labels further photos, and its confident pixels become a split."""

from collections import defaultdict
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from scenelab.models.calibration import STEP
from scenelab.models.labels import LabelMap
from scenelab.models.model import Model
from scenelab.models.waiting import waiting
from scenelab.pipeline.compute.actor_pool import engine_for_model, labels_on_cpus, map_with_model
from scenelab.pipeline.compute.engine import are_many_images
from scenelab.pipeline.compute.nodes import check_shared
from scenelab.pipeline.data.datasets import (
    Dataset,
    Images,
    Manifest,
    Shard,
    is_sound,
    read_ids,
    read_row,
    write_shard,
)
from scenelab.pipeline.data.pictures import encode_labels
from scenelab.pipeline.data.pseudo_labels import confident, probability_counts, thresholds
from scenelab.pipeline.data.sample_reading import class_counts
from scenelab.pipeline.labelling import evenly_spaced, stored_features, stored_maps
from scenelab.pipeline.recipe import ExecutionConfig
from scenelab.pipeline.store.digests import digest
from scenelab.pipeline.store.folders import move_into
from scenelab.pipeline.tracker.model_lookup import weights_digest
from scenelab.pipeline.training.features import FeatureStore
from scenelab.pipeline.unlabelled_shards import SPLIT, Unlabelled
from scenelab.pipeline.workspace import Workspace

SAMPLED = 100  # photos, from which the thresholds follow


def self_label(
    workspace: Workspace,
    dataset: Dataset,
    teacher: Path,
    unlabelled: Unlabelled,
    execution: ExecutionConfig,
    on_embedded: Callable[[int, int], None] = lambda done, total: None,
    on_image: Callable[[int, int], None] = lambda done, total: None,
) -> Dataset:
    """A version of `dataset` that also has the split `self-labelled`. It does not become the latest.

    Repeating it resumes.
    """
    folder, weights, model = dataset.folder / "shards", weights_digest(teacher), Model.load(teacher)
    version = digest([dataset.manifest.version, weights, [shard.file for shard in unlabelled.shards]])[:12]
    made = [
        s.model_copy(update={"file": f"{digest([version, s.file])[:24]}.parquet"}) for s in unlabelled.shards
    ]
    missing = [
        (old, new)
        for old, new in zip(unlabelled.shards, made, strict=True)
        if not is_sound(folder / new.file)
    ]
    if missing:
        every, images = (
            Images(folder, some, dataset.manifest.levels)
            for some in (unlabelled.shards, [old for old, _ in missing])
        )
        if (engine := engine_for_model(execution.engine, None, lambda: are_many_images(every))) == "ray":
            check_shared(workspace)
        pool = None, engine, labels_on_cpus(execution.device, engine)
        store = stored_features(model, dataset, every, *pool, on_embedded)
        with waiting("Finding each class's threshold"):
            sampled = evenly_spaced(len(every), SAMPLED)
            counts = sum(
                map_with_model(model, partial(_count, every, store), sampled, *pool), start=np.zeros(1)
            )
        places = [(number, row) for number, (old, _) in enumerate(missing) for row in range(old.images)]
        task, waiting_rows = (
            partial(_label, images, store, thresholds(counts)),
            defaultdict[int, dict[int, Any]](dict),
        )
        for done, (index, labels) in enumerate(map_with_model(model, task, range(len(images)), *pool), 1):
            number, row = places[index]
            waiting_rows[number][row] = labels
            if len(waiting_rows[number]) == missing[number][0].images:
                _write(workspace, dataset, *missing[number], waiting_rows.pop(number))
            on_image(done, len(images))
    ids = [id for shard in made for id in read_ids(folder / shard.file)]
    own = dataset.manifest
    changes = {
        "version": version,
        "splits": own.splits | {SPLIT: made},
        "model_labelled": own.model_labelled | {SPLIT: ids},
    }
    manifest = own.model_copy(update=changes | ({} if unlabelled.suits_pillow else {"format_version": 2}))
    if Manifest.read_if_sound(path := dataset.folder / "versions" / f"{version}.json") != manifest:
        manifest.write(path)
    return Dataset(dataset.name, dataset.folder, manifest)


def _seen(
    images: Images, store: FeatureStore | None, model: Model, index: int, step: int
) -> tuple[np.ndarray, LabelMap]:
    photo = images[index].image
    found = model.label(
        photo, with_confidence=True, frozen=stored_maps(store, model, photo), confidence_step=step
    )
    assert found.probability is not None
    return found.probability, found.labels[::step, ::step]


def _count(images: Images, store: FeatureStore | None, model: Model, index: int) -> np.ndarray:
    return probability_counts(*_seen(images, store, model, index, STEP), len(model.classes))


def _label(
    images: Images, store: FeatureStore | None, least: list[float], model: Model, index: int
) -> tuple[int, dict[str, Any]]:
    labels = confident(*_seen(images, store, model, index, 1), least)
    return index, {
        "label": encode_labels(labels, len(least)),
        "pixel_counts": class_counts(labels, len(least)),
    }


def _write(
    workspace: Workspace, dataset: Dataset, old: Shard, new: Shard, labels: dict[int, dict[str, Any]]
) -> None:
    folder = dataset.folder / "shards"
    with workspace.scratch() as staging:
        write_shard(
            [read_row(folder / old.file, row) | labels[row] for row in range(old.images)], staging / new.file
        )
        move_into(folder, [staging / new.file])
