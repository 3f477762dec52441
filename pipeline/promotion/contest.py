"""The validation images that neither model has trained on, and each model's counts on them."""

import hashlib
import logging
from collections.abc import Iterable
from functools import partial
from pathlib import Path

import numpy as np

from scenelab.models.errors import InputError
from scenelab.models.labels import VOID
from scenelab.models.model import Model
from scenelab.models.stored import Document
from scenelab.models.waiting import waiting
from scenelab.pipeline.compute.actor_pool import engine_for_model, map_with_model
from scenelab.pipeline.compute.engine import LARGE_IMAGES, are_many_images, choose_engine
from scenelab.pipeline.compute.task_pool import task_pool
from scenelab.pipeline.data.datasets import Dataset, Images, Shard
from scenelab.pipeline.data.pictures import decode_labels
from scenelab.pipeline.data.sample_reading import stored_values
from scenelab.pipeline.formats.decoding import open_raster
from scenelab.pipeline.recipe import Engine
from scenelab.pipeline.scores.metrics import confusion_matrix
from scenelab.pipeline.scores.significance import Counts
from scenelab.pipeline.store.buckets import Location
from scenelab.pipeline.workspace import Workspace

log = logging.getLogger(__name__)

FEWEST_IMAGES = 2
ADVISED_IMAGES = 20


class ShardPhotos(Document):
    """A shard never changes, so this is kept."""

    KIND = "list of photos"
    digests: list[str]
    """Of the stored values, so that a photo is recognised under another name and in another range."""
    labelled: list[bool]


def unseen_images(
    workspace: Workspace,
    dataset: Dataset,
    split: str,
    trained_on: Iterable[tuple[str, str]],
    engine: Engine = "auto",
) -> list[int]:
    """The labelled images of `split` that are in none of these data sets' splits."""
    if split not in dataset.manifest.splits:
        raise InputError(
            dataset.name,
            f"it has no split {split!r}, on which to decide.",
            "add one, or hold images out with `validation: 0.2` in the source's dataset.yaml.",
        )
    shards: dict[str, tuple[Location, Shard]] = {}
    for reference, trained_split in trained_on:
        try:
            earlier = Dataset.open(workspace, reference)
        except InputError as error:
            raise InputError(
                reference,
                "a model in this contest was trained on it, and this workspace lacks it.",
                "use that model's workspace, or ingest that data again under the same name.",
            ) from error
        shards |= {shard.file: (earlier.folder, shard) for shard in earlier.manifest.splits[trained_split]}
    held_out = [(dataset.folder, shard) for shard in dataset.manifest.splits[split]]
    photos = _photos([*held_out, *shards.values()], engine)
    seen = {digest for shard in photos[len(held_out) :] for digest in shard.digests}
    candidates = [pair for s in photos[: len(held_out)] for pair in zip(s.digests, s.labelled, strict=True)]
    unseen = [index for index, (digest, labelled) in enumerate(candidates) if labelled and digest not in seen]
    if leaked := sum(digest in seen for digest, _ in candidates):
        log.warning("%d images of %s are left out of the decision, as a model trains on them", leaked, split)
    if len(unseen) < FEWEST_IMAGES:
        raise InputError(
            dataset.name,
            f"only {len(unseen)} labelled images of {split} are new to both models.",
            f"add images to {split} that no training has seen; {ADVISED_IMAGES} or more.",
        )
    if len(unseen) < ADVISED_IMAGES:
        log.warning("Only %d images decide, too few for a reliable interval", len(unseen))
    return unseen


def _photos(shards: list[tuple[Location, Shard]], engine: Engine) -> list[ShardPhotos]:
    paths = [folder / "photos" / f"{shard.file}.values.json" for folder, shard in shards]
    missing = {path: shard for path, shard in zip(paths, shards, strict=True) if not path.exists()}
    images = [Images(folder / "shards", [shard]) for folder, shard in missing.values()]
    pool = task_pool(choose_engine(engine, is_large=lambda: sum(map(len, images)) > LARGE_IMAGES))
    with waiting("Finding the validation images that no model has trained on"):
        for path, photos in zip(missing, pool(_read_photos, images), strict=True):
            photos.write(path)
    return [ShardPhotos.read(path) for path in paths]


def _read_photos(images: Images) -> ShardPhotos:
    photos = ShardPhotos(digests=[], labelled=[])
    for index in range(len(images)):
        shard, row = images.row(index)
        values = stored_values(open_raster(Path(shard.name), row["image"]))
        photos.digests.append(hashlib.sha256(values.data).hexdigest()[:24])
        photos.labelled.append(bool((decode_labels(row["label"]) != VOID).any()))
    return photos


def count(
    model: Model,
    images: Images,
    chosen: list[int],
    classes: list[str],
    workers: int | None,
    engine: Engine = "auto",
) -> Counts:
    """By the data's `classes`. A class that the model lacks, it never gets right."""
    places = {name.casefold(): i for i, name in enumerate(classes)} | {
        name: i for i, name in enumerate(classes)
    }
    table = np.array([places.get(name, places.get(name.casefold(), len(classes))) for name in model.classes])
    task = partial(
        _count_image, images=images.seen_with(model.card.levels), table=table, classes=len(classes)
    )
    settled = engine_for_model(engine, workers, lambda: are_many_images(images))
    with waiting(f"Scoring a model on {len(chosen):,} validation images"):
        by_image = dict(map_with_model(model, task, chosen, workers, settled))
    return Counts.joined([by_image[index] for index in chosen])


def _count_image(
    model: Model, index: int, images: Images, table: np.ndarray, classes: int
) -> tuple[int, Counts]:
    sample = images[index]
    confusion = confusion_matrix(sample.labels, table[model.predict(sample.image)], classes + 1)
    return index, Counts.from_confusions([confusion[:classes]])
