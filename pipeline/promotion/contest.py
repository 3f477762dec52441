"""The validation images that neither model has trained on, and each model's counts on them."""

import hashlib
import logging
from collections.abc import Iterable
from functools import partial

import numpy as np

from scenelab.models.errors import InputError
from scenelab.models.labels import VOID
from scenelab.models.model import Model
from scenelab.models.stored import Document
from scenelab.pipeline.buckets import Location
from scenelab.pipeline.datasets import Dataset, Images, Shard
from scenelab.pipeline.labellers import map_with_model
from scenelab.pipeline.metrics import confusion_matrix
from scenelab.pipeline.parallel import parallel_map
from scenelab.pipeline.significance import Counts
from scenelab.pipeline.workspace import Workspace

log = logging.getLogger(__name__)

FEWEST_IMAGES = 2
ADVISED_IMAGES = 20


class ShardPhotos(Document):
    """A shard never changes, so this is kept."""

    KIND = "list of photos"
    digests: list[str]
    """Of the pixels, so that a photo is recognised under another name."""
    labelled: list[bool]


def unseen_images(
    workspace: Workspace, dataset: Dataset, split: str, trained_on: Iterable[tuple[str, str]]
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
    photos = _photos([*held_out, *shards.values()])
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


def _photos(shards: list[tuple[Location, Shard]]) -> list[ShardPhotos]:
    paths = [folder / "photos" / f"{shard.file}.json" for folder, shard in shards]
    missing = {path: shard for path, shard in zip(paths, shards, strict=True) if not path.exists()}
    images = [Images(folder / "shards", [shard]) for folder, shard in missing.values()]
    for path, photos in zip(missing, parallel_map(_read_photos, images), strict=True):
        photos.write(path)
    return [ShardPhotos.read(path) for path in paths]


def _read_photos(images: Images) -> ShardPhotos:
    photos = ShardPhotos(digests=[], labelled=[])
    for index in range(len(images)):
        sample = images[index]
        photos.digests.append(hashlib.sha256(sample.image.tobytes()).hexdigest()[:24])
        photos.labelled.append(bool((sample.labels != VOID).any()))
    return photos


def count(model: Model, images: Images, chosen: list[int], classes: list[str], workers: int | None) -> Counts:
    """By the data's `classes`. A class that the model lacks, it never gets right."""
    places = {name.casefold(): i for i, name in enumerate(classes)} | {
        name: i for i, name in enumerate(classes)
    }
    table = np.array([places.get(name, places.get(name.casefold(), len(classes))) for name in model.classes])
    task = partial(_count_image, images=images, table=table, classes=len(classes))
    by_image = dict(map_with_model(model, task, chosen, workers))
    return Counts.joined([by_image[index] for index in chosen])


def _count_image(
    model: Model, index: int, images: Images, table: np.ndarray, classes: int
) -> tuple[int, Counts]:
    sample = images[index]
    confusion = confusion_matrix(sample.labels, table[model.predict(sample.image)], classes + 1)
    return index, Counts.from_confusions([confusion[:classes]])
