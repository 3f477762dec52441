"""The self-labelling stage: a model labels further photos, and its confident pixels become a split."""

from collections import defaultdict
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from imagecodecs import tiff_check

from scenelab.models.images.labels import LabelMap
from scenelab.models.images.rasters import decode_raster
from scenelab.models.inference.calibration import STEP
from scenelab.models.model import Model
from scenelab.models.waiting import waiting
from scenelab.pipeline.context import Context
from scenelab.pipeline.data.datasets import Dataset, Images, Shard, evenly_spaced
from scenelab.pipeline.data.pictures import encode_labels
from scenelab.pipeline.data.prediction_files import without_no_data
from scenelab.pipeline.data.sample_reading import class_counts
from scenelab.pipeline.data.shard_files import is_sound, read_row, write_shard
from scenelab.pipeline.features.cache import feature_room
from scenelab.pipeline.features.embed import stored_features, stored_maps
from scenelab.pipeline.features.store import FeatureStore, feature_bytes
from scenelab.pipeline.labels.pseudo_labels import confident, probability_counts, thresholds
from scenelab.pipeline.labels.unlabelled_shards import Unlabelled, extended
from scenelab.pipeline.recipe import ExecutionConfig
from scenelab.pipeline.storage.buckets import Location
from scenelab.pipeline.storage.digests import digest
from scenelab.pipeline.storage.folders import move_into
from scenelab.pipeline.storage.workspace import Workspace
from scenelab.pipeline.tracking.model_lookup import weights_digest

SAMPLED = 100  # photos, from which the thresholds follow


def self_label(
    context: Context, dataset: Dataset, teacher: Path, unlabelled: Unlabelled, execution: ExecutionConfig
) -> Dataset:
    """Returns a version of `dataset` that also has the split `self-labelled`. It does not become the latest.

    Repeating it resumes.
    """
    folder = dataset.folder / "shards"
    files = [shard.file for shard in unlabelled.shards]
    stated_sizes = [dict(unlabelled.pixel_sizes)] if unlabelled.pixel_sizes else []
    version = digest([dataset.manifest.version, weights_digest(teacher), files, *stated_sizes])[:12]
    labelled = [
        shard.model_copy(update={"file": f"{digest([version, shard.file])[:24]}.parquet"})
        for shard in unlabelled.shards
    ]
    pairs = zip(unlabelled.shards, labelled, strict=True)
    missing = [(source, target) for source, target in pairs if not is_sound(folder / target.file)]
    if missing:
        _label_shards(context, dataset, Model.load(teacher), unlabelled, missing, execution)
    return extended(dataset, unlabelled._replace(shards=labelled), version)


def _label_shards(
    context: Context,
    dataset: Dataset,
    model: Model,
    unlabelled: Unlabelled,
    missing: list[tuple[Shard, Shard]],
    execution: ExecutionConfig,
) -> None:
    """Labels the `missing` shards. The thresholds come from all photos, so that resuming changes none."""
    folder, levels = dataset.folder / "shards", dataset.manifest.levels
    sizes = [unlabelled.pixel_sizes] * len(unlabelled.shards)
    photos = Images(folder, unlabelled.shards, levels, sizes)
    executor = context.executor(photos).widened()
    store = None
    if _features_fit(model, dataset, photos, execution):
        store = stored_features(context, executor, model, dataset, photos)
    with waiting("Finding each class's threshold"):
        sampled = evenly_spaced(len(photos), SAMPLED)
        counts = executor.map_with_model(model, partial(_count, photos, store), sampled)
        least = thresholds(sum(counts, start=np.zeros(1)))
    pending = Images(folder, [source for source, _ in missing], levels, sizes)
    results = executor.map_with_model(model, partial(_label, pending, store, least), range(len(pending)))
    _write_shards(context.workspace, folder, missing, context.counted("Labelling", results, len(pending)))


def _features_fit(model: Model, dataset: Dataset, images: Images, execution: ExecutionConfig) -> bool:
    recipe = model.card.recipe
    is_stored = recipe.train.frozen_features == "stored"
    return is_stored and feature_bytes(model.network, recipe, images) <= feature_room(dataset, execution)


def _predict(
    images: Images, store: FeatureStore | None, model: Model, index: int, step: int
) -> tuple[np.ndarray, LabelMap]:
    photo = images[index].picture
    labelling = model.label(
        photo, with_confidence=True, frozen=stored_maps(store, model, photo), confidence_step=step
    )
    assert labelling.probability is not None
    return labelling.probability, labelling.sampled(labelling.labels)


def _count(images: Images, store: FeatureStore | None, model: Model, index: int) -> np.ndarray:
    return probability_counts(*_predict(images, store, model, index, STEP), len(model.classes))


def _label(
    images: Images, store: FeatureStore | None, least: list[float], model: Model, index: int
) -> tuple[int, dict[str, Any]]:
    labels = confident(*_predict(images, store, model, index, 1), least)
    encoded = images.row(index)[1]["image"]
    if tiff_check(encoded):
        labels = without_no_data(labels, decode_raster(encoded))
    return index, {
        "label": encode_labels(labels, len(least)),
        "pixel_counts": class_counts(labels, len(least)),
    }


def _write_shards(
    workspace: Workspace,
    folder: Location,
    shards: list[tuple[Shard, Shard]],
    results: Iterable[tuple[int, dict[str, Any]]],
) -> None:
    """Writes each labelled shard as soon as all its labels have come, in whatever order."""
    places = [(number, row) for number, (source, _) in enumerate(shards) for row in range(source.images)]
    arrived = defaultdict[int, dict[int, Any]](dict)
    for index, columns in results:
        number, row = places[index]
        source, target = shards[number]
        arrived[number][row] = columns
        if len(arrived[number]) == source.images:
            labels = arrived.pop(number)
            rows = [read_row(folder / source.file, n) | labels[n] for n in range(source.images)]
            with workspace.scratch() as staging:
                write_shard(rows, staging / target.file)
                move_into(folder, [staging / target.file])
