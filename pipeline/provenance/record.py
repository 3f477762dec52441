"""What a model carries of its training data, so that scoring it needs no old version of a data set."""

from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
from pydantic import BaseModel

from scenelab.models.errors import InputError
from scenelab.models.losses.class_weights import ClassStatistics
from scenelab.models.saved.card import ModelCard
from scenelab.models.saved.documents import CARD_FILE, PROVENANCE_FILE, Document
from scenelab.pipeline.context import Context
from scenelab.pipeline.data.datasets import SELF_LABELLED, Dataset
from scenelab.pipeline.data.near_duplicates import near_pairs
from scenelab.pipeline.data.overlaps import covered
from scenelab.pipeline.data.photo_index import IndexedPhoto, photos_of
from scenelab.pipeline.data.shard_files import count_pixels
from scenelab.pipeline.formats.footprints import Footprint
from scenelab.pipeline.recipe import DataConfig
from scenelab.pipeline.scores.coverage import Reason
from scenelab.pipeline.tracking.model_lookup import ancestry_from, find_model, trained_on

SKETCHES_PER_CLASS = 32


class Seen(BaseModel):
    """The photos that were trained on. The names of the fields are those of provenance.json."""

    looks: dict[str, str] = {}
    """Each one's perceptual hash, by its digest."""
    groups: list[str] = []
    footprints: dict[str, Footprint] = {}
    """Of the GeoTIFFs, by their digests."""
    unknown: list[str] = []
    """Data sets that were trained on too, and were deleted before their photos could be noted."""

    @classmethod
    def of(cls, photos: Sequence[IndexedPhoto]) -> "Seen":
        return cls(
            looks={photo.identity.digest: photo.identity.perceptual_hash for photo in photos},
            groups=sorted({photo.group for photo in photos if photo.group}),
            footprints={photo.identity.digest: photo.footprint for photo in photos if photo.footprint},
        )

    def __or__(self, other: "Seen") -> "Seen":
        return Seen(
            looks=self.looks | other.looks,
            groups=sorted({*self.groups, *other.groups}),
            footprints=self.footprints | other.footprints,
            unknown=sorted({*self.unknown, *other.unknown}),
        )

    def matches(self, photos: Sequence[IndexedPhoto]) -> dict[int, Reason]:
        """Finds the `photos` that are among these, resemble or overlap one, or share its group."""
        hashes = [*(photo.identity.perceptual_hash for photo in photos), *self.looks.values()]
        sides = ["asked"] * len(photos) + ["seen"] * len(self.looks)
        near = set(near_pairs(list(map(bytes.fromhex, hashes)), sides)[:, 0].tolist())
        # A group may have been named only after the training.
        groups = {*self.groups, *(photo.group for photo in photos if photo.group and self.shares(photo))}
        overlaps = covered([photo.footprint for photo in photos], list(self.footprints.values()))
        found: dict[int, Reason] = {}
        for index, photo in enumerate(photos):
            if photo.identity.digest in self.looks:
                found[index] = "trained_on"
            elif index in near:
                found[index] = "near_duplicate"
            elif index in overlaps:
                found[index] = "overlapping"
            elif photo.group in groups:
                found[index] = "same_group"
        return found

    def shares(self, photo: IndexedPhoto) -> bool:
        """Whether this very photo was seen. A blank one does not count, as any data set may have it."""
        return bool(photo.identity.perceptual_hash) and photo.identity.digest in self.looks

    def recognises(self, photos: Sequence[IndexedPhoto]) -> list[bool]:
        """Whether each is among the `matches`."""
        found = self.matches(photos)
        return [index in found for index in range(len(photos))]


class Snapshot(BaseModel):
    """One version of a data set, in as much detail as it takes to see what a later one has changed."""

    reference: str
    pixels: dict[str, int]
    """The pixels of each class in the training splits, in the order of the classes."""
    images: dict[str, int] = {}
    """The images in each split that trains or validates."""
    sketches: dict[str, str] = {}
    """Of the labels of some photos of each class, by the photo's digest."""

    @classmethod
    def of(
        cls, context: Context, dataset: Dataset, config: DataConfig, statistics: ClassStatistics
    ) -> "Snapshot":
        images = {split: size for split, size in dataset.sizes().items() if split in used_splits(config)}
        sketches = {}
        taken = Counter[int]()
        photos = photos_of(context, dataset, list(images))
        for photo in sorted(photos, key=lambda photo: photo.identity.digest):
            if any(taken[index] < SKETCHES_PER_CLASS for index in photo.classes):
                sketches[photo.identity.digest] = photo.sketch
                taken.update(photo.classes)
        return cls(reference=dataset.reference, pixels=_pixels(statistics), images=images, sketches=sketches)


class Provenance(Document):
    KIND = "record of training data"
    format_version: int = 2
    """Version 1 has shorter perceptual hashes, and no footprints."""
    seen: Seen
    """What was seen by this model, and by all that it descends from."""
    data: Snapshot
    validated: Seen | None = None
    """The photos of its validation split, on which its calibration was fitted. Optional."""


def used_splits(config: DataConfig) -> list[str]:
    return [*config.train_splits, *filter(None, [config.val_split])]


def provenance(context: Context, model: Path) -> Provenance:
    """Reads a model's record. Without one, it finds as much as the workspace's data sets still tell."""
    if (model / PROVENANCE_FILE).exists():
        return Provenance.read(model / PROVENANCE_FILE)
    return from_data_sets(context, ModelCard.read(model / CARD_FILE))


def training_photos(context: Context, model: Path) -> Seen:
    """Returns what a model and all that it learned from trained on, by its record or the data sets."""
    stored = Provenance.read_if_sound(model / PROVENANCE_FILE)
    if stored and stored.format_version > 1:
        return stored.seen
    found = _trained(context, ModelCard.read(model / CARD_FILE))
    return stored.seen | found.model_copy(update={"unknown": []}) if stored else found


def validation_photos(context: Context, model: Path) -> Seen:
    """Returns what a model's calibration was fitted on, by its record or its data set."""
    if (stored := Provenance.read_if_sound(model / PROVENANCE_FILE)) and stored.validated:
        return stored.validated
    return _validated(context, ModelCard.read(model / CARD_FILE))


def from_data_sets(context: Context, card: ModelCard) -> Provenance:
    """Makes a model's record from the data sets that its card names."""
    data = Snapshot(reference=_reference(card), pixels=_pixels(card.statistics))
    with suppress(InputError):
        config = card.recipe.data
        dataset = Dataset.open(context.workspace, data.reference)
        statistics = card.statistics
        if SELF_LABELLED in config.train_splits:  # which the source never had, and has therefore not lost
            given = tuple(split for split in config.train_splits if split != SELF_LABELLED)
            config = config.model_copy(update={"train_splits": given})
            images = dataset.images(given)
            by_shard = context.task_executor(images).map(count_pixels, images.paths)
            counts = sum(by_shard, start=np.zeros(1, int))
            statistics = ClassStatistics.from_counts(card.classes, counts.tolist())
        data = Snapshot.of(context, dataset, config, statistics)
    return Provenance(seen=_trained(context, card), data=data, validated=_validated(context, card))


def _trained(context: Context, card: ModelCard) -> Seen:
    seen = seen_in(context, trained_on(context.workspace, card))
    if seen.unknown:
        with suppress(InputError):
            return _from_parents(context, card) or seen
    return seen


def _from_parents(context: Context, card: ModelCard) -> Seen | None:
    """Asks the models that it learned from for the photos of deleted data sets, if they are unchanged."""
    parents = [find_model(context.workspace, name) for name in card.recipe.train.parents()]
    cards = [ModelCard.read(parent / CARD_FILE) for parent in parents]
    if ancestry_from(context.workspace, cards) != card.ancestry:
        return None
    seen = seen_in(context, [(_reference(card), split) for split in card.recipe.data.train_splits])
    for parent in parents:
        seen |= Provenance.read(parent / PROVENANCE_FILE).seen
    return seen


def _validated(context: Context, card: ModelCard) -> Seen:
    splits = [card.recipe.data.val_split] if card.calibration and card.recipe.data.val_split else []
    return seen_in(context, [(_reference(card), split) for split in splits])


def seen_in(context: Context, trained: Iterable[tuple[str, str]]) -> Seen:
    """Returns the photos of these pairs of a data set's reference and a split."""
    seen = Seen()
    for reference, split in trained:
        found = Seen(unknown=[reference])
        with suppress(InputError):
            dataset = _open_version(context, reference)
            if split in dataset.manifest.splits:
                found = Seen.of(photos_of(context, dataset, [split]))
        seen |= found
    return seen


def _open_version(context: Context, reference: str) -> Dataset:
    """A version follows from its content, so another workspace may hold it under another name."""
    try:
        return Dataset.open(context.workspace, reference)
    except InputError:
        if version := reference.partition("@")[2]:
            for name in context.workspace.names("datasets"):
                with suppress(InputError):
                    return Dataset.open(context.workspace, f"{name}@{version}")
        raise


def _reference(card: ModelCard) -> str:
    return f"{card.dataset}@{card.dataset_version}"


def _pixels(statistics: ClassStatistics) -> dict[str, int]:
    return {entry.name: entry.pixels for entry in statistics.classes}
