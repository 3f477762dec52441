"""Finds the images of a split that would flatter a model, so that no score includes them unmarked."""

import logging
import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Literal

from scenelab.models.errors import InputError
from scenelab.models.saved.card import ModelCard
from scenelab.models.saved.documents import CARD_FILE
from scenelab.pipeline.context import Context
from scenelab.pipeline.data.datasets import Dataset, Images
from scenelab.pipeline.data.photo_index import photos_of
from scenelab.pipeline.provenance.record import Seen, seen_in, training_photos, validation_photos
from scenelab.pipeline.scores.coverage import Reason, Screening
from scenelab.pipeline.tracking.model_lookup import trained_on

log = logging.getLogger(__name__)

KeepSeen = Literal["never", "if_no_others", "always"]
"""When the images that would flatter a model are scored all the same."""

NUMBERED = re.compile(r"\D*0*\d{1,3}")  # such as patient-07, which any data set may have


class AllSeenError(InputError):
    """No image of a split is a fair test."""


def screen(
    context: Context,
    models: Sequence[Path],
    dataset: Dataset,
    split: str,
    keep_seen: KeepSeen = "never",
) -> Screening:
    """Chooses the images of `split` that people labelled and that none of the `models` has seen.

    If there are none, it raises, unless the split is one that all the models were meant to train on.
    Asking for that split is then no accident, and all its images are chosen.
    """
    dataset.images([split])  # refuses an unknown split
    photos = photos_of(context, dataset, [split])
    model_labelled = set(dataset.manifest.model_labelled.get(split, ()))
    seen: dict[int, Reason] = {
        index: "model_labelled" for index, photo in enumerate(photos) if photo.id in model_labelled
    }
    unchecked = set[str]()
    namesakes = set[str]()
    for model in models:
        trained = training_photos(context, model)
        numbered = {p.group for p in photos if p.group and NUMBERED.fullmatch(p.group)} & set(trained.groups)
        if numbered and not _is_related(context, model, trained, dataset):
            trained.groups = sorted(set(trained.groups) - numbered)
            namesakes |= numbered
        seen = trained.matches(photos) | seen
        unchecked.update(trained.unknown)
    ids = [photo.id for photo in photos]
    screening = Screening(split, ids, seen, sorted(unchecked), namesakes=sorted(namesakes))
    has_others = any(photos[index].classes for index in screening.indices)
    if not seen or (has_others and keep_seen != "always"):
        return screening
    if keep_seen == "never" and not all(is_training_split(model, split) for model in models):
        raise AllSeenError(
            dataset.name,
            f"no labelled image of {split} is a fair test ({screening.counts_in_words()}).",
            "score photos that no training has seen, with --data or --split. "
            "Or give --keep-seen, for figures that are marked as flattered.",
        )
    return replace(screening, is_flattered=True)


def _is_related(context: Context, model: Path, trained: Seen, dataset: Dataset) -> bool:
    """Whether the model has trained on a version of this data set, or on any of its photos."""
    references = (
        reference for reference, _ in trained_on(context.workspace, ModelCard.read(model / CARD_FILE))
    )
    if dataset.name in {reference.partition("@")[0] for reference in references}:
        return True
    photos = photos_of(context, dataset, list(dataset.manifest.splits))
    return any(map(trained.shares, photos))


def is_training_split(model: Path, split: str) -> bool:
    return split in ModelCard.read(model / CARD_FILE).recipe.data.train_splits


def calibration_images(context: Context, model: Path, dataset: Dataset, split: str) -> set[int] | None:
    """Returns the indices in `split` that the model's calibration was fitted on, or None if unknown."""
    validated = validation_photos(context, model)
    return None if validated.unknown else set(validated.matches(photos_of(context, dataset, [split])))


def fair_validation_images(
    context: Context, dataset: Dataset, split: str, trained: Iterable[tuple[str, str]]
) -> Images:
    """Returns the images of `split`, without those that are or resemble a photo of the `trained` splits.

    `trained` holds pairs of a data set's reference and a split. If no image would be left, all are kept.
    """
    images = dataset.images([split])
    seen = seen_in(context, trained).matches(photos_of(context, dataset, [split]))
    if len(seen) == len(images):
        log.warning("The model sees all of %s in training, so its validation is flattered", split)
        return images
    if seen:
        log.info("Validation leaves out %d images that the model sees in training", len(seen))
    return images.without(seen)
