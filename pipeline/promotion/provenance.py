"""What a model carries of its training data, so that scoring it needs no old version of a data set."""

from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from functools import reduce
from operator import or_
from pathlib import Path

import numpy as np
from pydantic import BaseModel

from scenelab.models.class_weights import ClassStatistics
from scenelab.models.errors import InputError
from scenelab.models.model import ModelCard
from scenelab.models.stored import CARD_FILE, PROVENANCE_FILE, Document
from scenelab.pipeline.data.datasets import SELF_LABELLED, Dataset
from scenelab.pipeline.data.near_duplicates import near_pairs
from scenelab.pipeline.data.overlaps import covered
from scenelab.pipeline.data.shard_files import count_pixels
from scenelab.pipeline.formats.footprints import Footprint
from scenelab.pipeline.promotion.photos import Photo, photos_of
from scenelab.pipeline.recipe import DataConfig, Engine
from scenelab.pipeline.scores.coverage import Reason
from scenelab.pipeline.tracker.model_lookup import ancestry_from, find_model, trained_on
from scenelab.pipeline.workspace import Workspace

SKETCHES_PER_CLASS = 32


class Seen(BaseModel):
    """Photos that were trained on."""

    looks: dict[str, str] = {}
    """Each one's perceptual hash, by its digest."""
    groups: list[str] = []
    footprints: dict[str, Footprint] = {}
    """Of the GeoTIFFs, by their digests."""
    unknown: list[str] = []
    """Data sets that were trained on too, and were deleted before their photos could be noted."""

    @classmethod
    def of(cls, photos: Sequence[Photo]) -> "Seen":
        return cls(
            looks={photo.digest: photo.looks for photo in photos},
            groups=sorted({photo.group for photo in photos if photo.group}),
            footprints={photo.digest: photo.footprint for photo in photos if photo.footprint},
        )

    def __or__(self, other: "Seen") -> "Seen":
        return Seen(
            looks=self.looks | other.looks,
            groups=sorted({*self.groups, *other.groups}),
            footprints=self.footprints | other.footprints,
            unknown=sorted({*self.unknown, *other.unknown}),
        )

    def matches(self, photos: Sequence[Photo]) -> dict[int, Reason]:
        """By index, the `photos` that are among these, are like one, overlap one or are in its group."""
        hashes = [bytes.fromhex(looks) for looks in (*(p.looks for p in photos), *self.looks.values())]
        sides = ["asked"] * len(photos) + ["seen"] * len(self.looks)
        near = set(near_pairs(hashes, sides)[:, 0].tolist())
        # A group may have been named only after the training. A blank photo links nothing.
        trained = [photo for photo in photos if photo.looks and photo.digest in self.looks]
        groups = {*self.groups, *(photo.group for photo in trained if photo.group)}
        overlaps = covered([photo.footprint for photo in photos], list(self.footprints.values()))
        found: dict[int, Reason] = {}
        for index, photo in enumerate(photos):
            if photo.digest in self.looks:
                found[index] = "trained_on"
            elif index in near:
                found[index] = "near_duplicate"
            elif index in overlaps:
                found[index] = "overlapping"
            elif photo.group in groups:
                found[index] = "same_group"
        return found

    def recognises(self, photos: Sequence[Photo]) -> list[bool]:
        """Whether each is among the `matches`."""
        found = self.matches(photos)
        return [index in found for index in range(len(photos))]


class Snapshot(BaseModel):
    """One version of a data set, in as much detail as it takes to see what a later one has changed."""

    reference: str
    pixels: dict[str, int]
    """Of each class in the training splits, in the order of the classes."""
    images: dict[str, int] = {}
    """In each split that trains or validates."""
    sketches: dict[str, str] = {}
    """Of the labels of some photos of each class, by the photo's digest."""

    @classmethod
    def of(
        cls, dataset: Dataset, config: DataConfig, statistics: ClassStatistics, engine: Engine = "auto"
    ) -> "Snapshot":
        images = {split: size for split, size in dataset.sizes().items() if split in used_splits(config)}
        sketches, taken = {}, Counter[int]()
        for photo in sorted(photos_of(dataset, list(images), engine), key=lambda photo: photo.digest):
            if any(taken[index] < SKETCHES_PER_CLASS for index in photo.classes):
                sketches[photo.digest] = photo.sketch
                taken.update(photo.classes)
        return cls(reference=dataset.reference, pixels=_pixels(statistics), images=images, sketches=sketches)


class Provenance(Document):
    KIND = "record of training data"
    format_version: int = 2
    """Version 1 has shorter perceptual hashes, and no footprints."""
    seen: Seen
    """By this model, and by all that it descends from."""
    data: Snapshot
    validated: Seen | None = None
    """The photos of its validation split, on which its calibration was fitted. Optional."""


def used_splits(config: DataConfig) -> list[str]:
    return [*config.train_splits, *filter(None, [config.val_split])]


def provenance(workspace: Workspace, model: Path, engine: Engine = "auto") -> Provenance:
    """For a model folder without that file, as much as the workspace's data sets still tell."""
    if (model / PROVENANCE_FILE).exists():
        return Provenance.read(model / PROVENANCE_FILE)
    return from_data_sets(workspace, ModelCard.read(model / CARD_FILE), engine)


def training_photos(workspace: Workspace, model: Path, engine: Engine = "auto") -> Seen:
    """What a model, its ancestors and its teachers trained on: from its folder, or else the data sets."""
    stored = Provenance.read_if_sound(model / PROVENANCE_FILE)
    if stored and stored.format_version > 1:
        return stored.seen
    found = _trained(workspace, ModelCard.read(model / CARD_FILE), engine)
    return stored.seen | found.model_copy(update={"unknown": []}) if stored else found


def validation_photos(workspace: Workspace, model: Path, engine: Engine = "auto") -> Seen:
    """What a model's calibration was fitted on: from its folder, or else its data set."""
    if (stored := Provenance.read_if_sound(model / PROVENANCE_FILE)) and stored.validated:
        return stored.validated
    return _validated(workspace, ModelCard.read(model / CARD_FILE), engine)


def from_data_sets(workspace: Workspace, card: ModelCard, engine: Engine = "auto") -> Provenance:
    data = Snapshot(reference=_reference(card), pixels=_pixels(card.statistics))
    with suppress(InputError):
        config = DataConfig.model_validate(card.recipe["data"])
        dataset, statistics = Dataset.open(workspace, data.reference), card.statistics
        if SELF_LABELLED in config.train_splits:  # which the source never had, and has therefore not lost
            given = tuple(split for split in config.train_splits if split != SELF_LABELLED)
            config = config.model_copy(update={"train_splits": given})
            counts = sum(map(count_pixels, dataset.images(given).paths), start=np.zeros(1, int))
            statistics = ClassStatistics.from_counts(card.classes, counts.tolist())
        data = Snapshot.of(dataset, config, statistics, engine)
    return Provenance(
        seen=_trained(workspace, card, engine), data=data, validated=_validated(workspace, card, engine)
    )


def _trained(workspace: Workspace, card: ModelCard, engine: Engine) -> Seen:
    seen = seen_in(workspace, trained_on(workspace, card), engine)
    if seen.unknown:
        with suppress(InputError):  # the models that it learned from may know them
            names = filter(None, map(card.recipe["train"].get, ("init_from", "teacher")))
            parents = [find_model(workspace, name) for name in names]
            if ancestry_from(workspace, [ModelCard.read(p / CARD_FILE) for p in parents]) == card.ancestry:
                own = [(_reference(card), split) for split in card.recipe["data"]["train_splits"]]
                known = (Provenance.read(parent / PROVENANCE_FILE).seen for parent in parents)
                seen = reduce(or_, known, seen_in(workspace, own, engine))
    return seen


def _validated(workspace: Workspace, card: ModelCard, engine: Engine) -> Seen:
    splits = [card.recipe["data"]["val_split"]] if card.calibration else []
    return seen_in(workspace, [(_reference(card), split) for split in splits], engine)


def seen_in(workspace: Workspace, trained: Iterable[tuple[str, str]], engine: Engine = "auto") -> Seen:
    """The photos of these data sets' splits."""
    seen = Seen()
    for reference, split in trained:
        found = Seen(unknown=[reference])
        with suppress(InputError):
            dataset = _open_version(workspace, reference)
            if split in dataset.manifest.splits:
                found = Seen.of(photos_of(dataset, [split], engine))
        seen |= found
    return seen


def _open_version(workspace: Workspace, reference: str) -> Dataset:
    """A version follows from its content, so another workspace may hold it under another name."""
    try:
        return Dataset.open(workspace, reference)
    except InputError:
        if version := reference.partition("@")[2]:
            for name in workspace.names("datasets"):
                with suppress(InputError):
                    return Dataset.open(workspace, f"{name}@{version}")
        raise


def _reference(card: ModelCard) -> str:
    return f"{card.dataset}@{card.dataset_version}"


def _pixels(statistics: ClassStatistics) -> dict[str, int]:
    return {entry.name: entry.pixels for entry in statistics.classes}
