"""The self-labelling stage: a model labels further photos, and its confident pixels become a split."""

from collections import defaultdict
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from imagecodecs import tiff_check

from scenelab.models.images.labels import VOID, LabelMap
from scenelab.models.images.rasters import decode_raster
from scenelab.models.inference.calibration import STEP
from scenelab.models.model import Model
from scenelab.models.photos import no_data_mask
from scenelab.models.waiting import waiting
from scenelab.pipeline.context import Context
from scenelab.pipeline.data.datasets import Dataset, Images, Shard, evenly_spaced
from scenelab.pipeline.data.pictures import encode_labels
from scenelab.pipeline.data.sample_reading import class_counts
from scenelab.pipeline.data.shard_files import is_sound, read_row, write_shard
from scenelab.pipeline.features.cache import FeatureStore
from scenelab.pipeline.features.embed import feature_bytes, feature_room
from scenelab.pipeline.features.labelling import stored_features, stored_maps
from scenelab.pipeline.labels.pseudo_labels import confident, probability_counts, thresholds
from scenelab.pipeline.labels.unlabelled_shards import Unlabelled, extended
from scenelab.pipeline.recipe import ExecutionConfig, Recipe
from scenelab.pipeline.storage.digests import digest
from scenelab.pipeline.storage.folders import move_into
from scenelab.pipeline.storage.workspace import Workspace
from scenelab.pipeline.tracking.model_lookup import weights_digest

SAMPLED = 100  # photos, from which the thresholds follow


def self_label(
    context: Context, dataset: Dataset, teacher: Path, unlabelled: Unlabelled, execution: ExecutionConfig
) -> Dataset:
    """A version of `dataset` that also has the split `self-labelled`. It does not become the latest.

    Repeating it resumes.
    """
    folder, files = dataset.folder / "shards", [shard.file for shard in unlabelled.shards]
    stated_sizes = [dict(unlabelled.pixel_sizes)] if unlabelled.pixel_sizes else []
    version = digest([dataset.manifest.version, weights_digest(teacher), files, *stated_sizes])[:12]
    made = [
        s.model_copy(update={"file": f"{digest([version, s.file])[:24]}.parquet"}) for s in unlabelled.shards
    ]
    if missing := [
        pair for pair in zip(unlabelled.shards, made, strict=True) if not is_sound(folder / pair[1].file)
    ]:
        sizes = [unlabelled.pixel_sizes] * len(made)
        every, model = Images(folder, unlabelled.shards, dataset.manifest.levels, sizes), Model.load(teacher)
        executor = context.executor(every).widened()
        store = None
        if _has_room(model, dataset, every, execution):
            store = stored_features(context, executor, model, dataset, every)
        with waiting("Finding each class's threshold"):
            counts = executor.map_with_model(
                model, partial(_count, every, store), evenly_spaced(len(every), SAMPLED)
            )
            least = thresholds(sum(counts, start=np.zeros(1)))
        images = Images(folder, [old for old, _ in missing], every.levels, sizes)
        results = executor.map_with_model(model, partial(_label, images, store, least), range(len(images)))
        _write_when_whole(
            context.workspace, dataset, missing, context.counted("Labelling", results, len(images))
        )
    return extended(dataset, unlabelled._replace(shards=made), version)


def _has_room(model: Model, dataset: Dataset, images: Images, execution: ExecutionConfig) -> bool:
    recipe = Recipe.model_validate(model.card.recipe)
    is_stored = recipe.train.frozen_features == "stored"
    return is_stored and feature_bytes(model.network, recipe, images) <= feature_room(dataset, execution)


def _seen(
    images: Images, store: FeatureStore | None, model: Model, index: int, step: int
) -> tuple[np.ndarray, LabelMap]:
    photo = images[index].picture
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
    if (
        tiff_check(encoded := images.row(index)[1]["image"])
        and (missing := no_data_mask(decode_raster(encoded))) is not None
    ):
        labels[missing] = VOID
    return index, {
        "label": encode_labels(labels, len(least)),
        "pixel_counts": class_counts(labels, len(least)),
    }


def _write_when_whole(
    workspace: Workspace,
    dataset: Dataset,
    shards: list[tuple[Shard, Shard]],
    results: Iterable[tuple[int, dict[str, Any]]],
) -> None:
    """Each unlabelled shard gives its partner as soon as all its labels have come, in whatever order."""
    places = [(number, row) for number, (old, _) in enumerate(shards) for row in range(old.images)]
    folder, arrived = dataset.folder / "shards", defaultdict[int, dict[int, Any]](dict)
    for index, labels in results:
        number, row = places[index]
        arrived[number][row], (old, new) = labels, shards[number]
        if len(arrived[number]) == old.images:
            rows = [read_row(folder / old.file, n) | own for n, own in sorted(arrived.pop(number).items())]
            with workspace.scratch() as staging:
                write_shard(rows, staging / new.file)
                move_into(folder, [staging / new.file])
