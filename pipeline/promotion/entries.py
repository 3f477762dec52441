"""The validation images that neither model has trained on."""

import logging
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from scenelab.models.errors import InputError
from scenelab.models.labels import VOID
from scenelab.models.model import ModelCard
from scenelab.pipeline.data.datasets import Dataset, Images
from scenelab.pipeline.promotion.common_classes import CommonClasses
from scenelab.pipeline.promotion.photos import Photo, photos_of
from scenelab.pipeline.promotion.provenance import Seen
from scenelab.pipeline.recipe import Engine
from scenelab.pipeline.workspace import Workspace

log = logging.getLogger(__name__)

FEWEST_IMAGES = 2
ADVISED_IMAGES = 20


class TooFewImagesError(InputError):
    """No contest can be held on this data."""


@dataclass(frozen=True)
class Entry:
    """An image of the contest."""

    images: Images
    """Labelled with the common classes."""
    index: int
    photo: Photo
    classes: frozenset[int]


def entries(
    dataset: Dataset, split: str, seen: Seen, classes: CommonClasses, engine: Engine = "auto"
) -> list[Entry]:
    """The images of `split` that show a common class, and that neither model has trained on."""
    if split not in dataset.manifest.splits:
        raise TooFewImagesError(
            dataset.name,
            f"it has no split {split!r}, on which to decide.",
            "add one, or hold images out with `validation: 0.2` in the source's dataset.yaml.",
        )
    found, leaked = _unseen(dataset, split, seen, classes.of_new, engine)
    if leaked:
        log.warning(
            "%d images of %s are left out of the decision, as a model trains on them, on a near duplicate "
            "or on their group",
            leaked,
            split,
        )
    if len(found) < FEWEST_IMAGES:
        raise TooFewImagesError(
            dataset.name,
            f"only {len(found)} labelled images of {split} are new to both models.",
            f"add images to {split} that no training has seen; {ADVISED_IMAGES} or more.",
        )
    if len(found) < ADVISED_IMAGES:
        log.warning("Only %d images decide, too few for a reliable interval", len(found))
    return found


def reserves(
    workspace: Workspace,
    champion: ModelCard,
    chosen: Sequence[Entry],
    seen: Seen,
    classes: CommonClasses,
    fewest: int,
    engine: Engine = "auto",
) -> list[Entry]:
    """The champion's own validation images that show a class which under `fewest` of the `chosen` show."""
    shown = Counter(common for entry in chosen for common in entry.classes)
    scarce = {common for common in range(len(classes)) if shown[common] < fewest}
    split, found = champion.recipe["data"]["val_split"], list[Entry]()
    with suppress(InputError):  # that version has been deleted
        earlier = Dataset.open(workspace, f"{champion.dataset}@{champion.dataset_version}")
        if scarce and split in earlier.manifest.splits and split.casefold() != "test":
            taken = Seen(looks={entry.photo.digest: entry.photo.looks for entry in chosen})
            found, _ = _unseen(earlier, split, seen | taken, classes.of_old, engine)
    if found := [entry for entry in found if entry.classes & scarce]:
        log.info(
            "%d of the champion's own validation images join in, for classes that are scarce", len(found)
        )
    return found


def _unseen(
    dataset: Dataset, split: str, seen: Seen, common: Sequence[int], engine: Engine
) -> tuple[list[Entry], int]:
    """And how many were seen."""
    photos, images = photos_of(dataset, [split], engine), dataset.images([split]).relabelled(common)
    leaked = seen.recognises(photos)
    found = [
        Entry(images, index, photo, frozenset(common[c] for c in photo.classes) - {VOID})
        for index, photo in enumerate(photos)
        if not leaked[index]
    ]
    return [entry for entry in found if entry.classes], sum(leaked)
