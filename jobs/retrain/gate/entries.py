"""The validation images that neither model has trained on."""

import logging
from collections.abc import Hashable, Sequence
from dataclasses import dataclass

from scenelab.jobs.retrain.gate.common_classes import CommonClasses
from scenelab.models.errors import InputError
from scenelab.models.images.labels import VOID
from scenelab.pipeline.context import Context
from scenelab.pipeline.data.datasets import Dataset, Images
from scenelab.pipeline.data.folds import clusters_of
from scenelab.pipeline.data.photo_index import IndexedPhoto, photos_of
from scenelab.pipeline.provenance.record import Seen
from scenelab.pipeline.storage.digests import digest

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
    photo: IndexedPhoto
    classes: frozenset[int]
    key: Hashable
    """Equal for the same photo with the same labels, also in another version of the data."""


def entries(
    context: Context, dataset: Dataset, split: str, seen: Seen, classes: CommonClasses
) -> list[Entry]:
    """The images of `split` that show a common class, and that neither model has trained on."""
    if split not in dataset.manifest.splits:
        raise TooFewImagesError(
            dataset.name,
            f"it has no split {split!r}, on which to decide.",
            "add one, or hold images out with `validation: 0.2` in the source's dataset.yaml.",
        )
    found, leaked = unseen_entries(context, dataset, split, seen, classes.of_new)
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
    if (groups := len(set(groups_of(found)))) < ADVISED_IMAGES:
        units = "images" if groups == len(found) else "groups of images"
        log.warning("Only %d %s decide, so only a large gain can be told from luck", groups, units)
    return found


def groups_of(entries: Sequence[Entry]) -> list[int]:
    """Numbers the entries so that those which are no independent evidence share a number."""
    return clusters_of([entry.photo for entry in entries]).tolist()


def unseen_entries(
    context: Context, dataset: Dataset, split: str, seen: Seen, common: Sequence[int]
) -> tuple[list[Entry], int]:
    """Returns the images that are not `seen` and show one of the `common` classes, and how many were seen."""
    manifest, photos = dataset.manifest, photos_of(context, dataset, [split])
    images, leaked = dataset.images([split]).relabelled(common), seen.recognises(photos)
    levels = manifest.levels and manifest.levels.model_dump_json(exclude={"dim"})
    reading = digest([list(common), levels, manifest.pixel_sizes.get(split)])
    keys = [(shard.file, row, reading) for shard in manifest.splits[split] for row in range(shard.images)]
    found = [
        Entry(images, index, photo, frozenset(common[c] for c in photo.classes) - {VOID}, keys[index])
        for index, photo in enumerate(photos)
        if not leaked[index]
    ]
    return [entry for entry in found if entry.classes], sum(leaked)
