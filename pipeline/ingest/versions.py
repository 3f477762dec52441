"""The version of a data set: a digest of its manifest, which is written once."""

import logging
from collections.abc import Iterator
from contextlib import suppress

from pydantic import BaseModel

from scenelab.models.images.labels import VOID
from scenelab.models.images.pixel_sizes import zoom_between
from scenelab.models.levels import Levels, StoredLevels
from scenelab.models.saved.documents import CARD_FILE
from scenelab.pipeline.data.datasets import Latest, Manifest, Shard, Skipped
from scenelab.pipeline.data.mask_style import mask_style
from scenelab.pipeline.formats.base import Sample
from scenelab.pipeline.formats.labels.palette import distinct_colours
from scenelab.pipeline.formats.listing import Listed
from scenelab.pipeline.ingest.findings import data_levels, pixel_sizes
from scenelab.pipeline.ingest.sharding import Packed
from scenelab.pipeline.storage.buckets import Location
from scenelab.pipeline.storage.digests import digest
from scenelab.pipeline.storage.folders import files_below

log = logging.getLogger(__name__)

NOTES = {"version", "format_version", "format", "skipped", "uses_band_names", "uses_ground_sizes"}
"""The fields that say nothing about the stored data. A version covers every other field of its manifest."""


def publish(
    folder: Location, listed: Listed, packed: list[Packed], skipped: list[Skipped], drafts: list[str]
) -> Manifest:
    """Stores the manifest of these shards, unless the data set has it, and makes it the latest version."""
    manifest = _manifest(listed, packed, skipped, drafts)
    if not _path(folder, manifest.version).exists():
        manifest.version = _earlier_name(folder, manifest, packed) or manifest.version
    stored = Manifest.read_if_sound(_path(folder, manifest.version))
    if stored and stored.version == manifest.version and not _differences(stored, manifest):
        manifest = stored
    else:  # it is new, or damaged
        manifest.write(_path(folder, manifest.version))
    latest = Latest.read_if_sound(folder / "latest.json")
    if not latest or latest.version != manifest.version:
        if previous := latest and Manifest.read_if_sound(_path(folder, latest.version)):
            _explain_new_version(previous, manifest)
        Latest(version=manifest.version).write(folder / "latest.json")
    return manifest


def manifests_by_age(folder: Location) -> list[Manifest]:
    """Returns a data set's readable manifests, the oldest first."""
    files = sorted(files_below(folder / "versions"), key=lambda file: file.time)
    paths = (file.path for file in files if file.path.name.endswith(".json"))
    return list(filter(None, map(Manifest.read_if_sound, paths)))


def _path(folder: Location, version: str) -> Location:
    return folder / "versions" / f"{version}.json"


def _manifest(listed: Listed, packed: list[Packed], skipped: list[Skipped], drafts: list[str]) -> Manifest:
    classes = listed.listing.classes
    summaries = [summary for result in packed for summary in result.summaries]
    levels = data_levels(listed, summaries)
    splits: dict[str, list[Shard]] = {}
    for result in packed:
        if result.shard:
            splits.setdefault(result.split, []).append(result.shard)
    sizes: dict[str, dict[str, float]] = {}
    for (split, id), size in pixel_sizes(listed, summaries).items():
        if zoom_between(size, levels.pixel_size) != 1:
            sizes.setdefault(split, {})[id] = size
    groups: dict[str, dict[str, str]] = {}
    for sample in listed.listing.samples:
        if sample.group:
            groups.setdefault(sample.split, {})[sample.id] = sample.group
    has_masks = listed.format != "coco-panoptic"
    manifest = Manifest(
        format_version=max(1 if _suits_pillow(packed) else 2, levels.format_version()),
        version="",
        format=listed.format,
        classes=classes,
        palette=listed.listing.palette or distinct_colours(len(classes)),
        splits=splits,
        skipped=skipped,
        levels=levels,
        validation=listed.validation,
        groups=groups,
        pixel_sizes=sizes,
        mask_style=mask_style(_examples(listed, packed), classes, listed.merges) if has_masks else None,
        model_labelled={"train": drafts} if drafts else {},
    )
    # Without the defaults, so that a field which a later release adds leaves the versions as they are.
    manifest.version = digest(manifest.model_dump(mode="json", exclude=NOTES, exclude_defaults=True))[:12]
    return manifest


def _suits_pillow(packed: list[Packed]) -> bool:
    return all(entry.suits_pillow for result in packed for entry in result.known.values())


def _examples(listed: Listed, packed: list[Packed]) -> dict[int, Sample]:
    """The first sample that shows each class, and void."""
    samples = {(sample.split, sample.id): sample for sample in listed.listing.samples}
    examples: dict[int, Sample] = {}
    for result in packed:
        for id, entry in result.known.items():
            for index in (*entry.pixels, *[VOID] * (sum(entry.pixels.values()) < entry.height * entry.width)):
                examples.setdefault(index, samples[result.split, id])
    return examples


def _earlier_name(folder: Location, manifest: Manifest, packed: list[Packed]) -> str | None:
    """The version under which an earlier release stored the same data, with the same meaning.

    Those releases named a version by its images and labels, and by only a part of how they are read.
    """
    levels = manifest.levels or Levels()
    covered: list[object] = [manifest.classes, [s.digest for result in packed for s in result.summaries]]
    if not _suits_pillow(packed):
        covered.append(levels.deep)
    if levels.bands:
        covered.append([levels.bands.channels, levels.bands.ranges])
    if manifest.pixel_sizes:
        covered.append([manifest.pixel_sizes, levels.pixel_size])
    name = digest(covered)[:12]
    if not _path(folder, name).exists():
        return None
    # Its models show what it meant, even if its manifest is unreadable or such a release has rewritten it.
    if any(_differences(trained, levels) for trained in _levels_of_models(folder, name)):
        return None
    stored = Manifest.read_if_sound(_path(folder, name))
    if stored is None:
        return name
    # The name covers the classes and the shards, so a difference in these is damage, which is to be repaired.
    is_same = set(_differences(stored, manifest)) <= {"classes", "splits"}
    return name if is_same and stored.format_version >= manifest.format_version else None


class _TrainedOn(BaseModel):
    """The part of a model's card that describes its data. Reading a whole card would import PyTorch."""

    dataset: str
    dataset_version: str
    levels: StoredLevels = None


def _levels_of_models(folder: Location, version: str) -> Iterator[Levels]:
    """Yields the levels of each run's model that was trained on this version."""
    for run in (folder.parent.parent / "runs").glob("*"):
        with suppress(OSError, ValueError):  # it has no model, or a damaged one
            card = _TrainedOn.model_validate_json((run / "model" / CARD_FILE).read_bytes())
            if (card.dataset, card.dataset_version) == (folder.name, version) and card.levels:
                yield card.levels


def _differences(stored: BaseModel, new: BaseModel) -> list[str]:
    """The names of the fields that differ, at any depth.

    A field that an earlier release did not write is unknown, and does not differ. A missing dict is empty.
    """
    names = []
    for name, value in stored:
        other = getattr(new, name)
        if name in NOTES or not (name in stored.model_fields_set or isinstance(value, dict)):
            continue
        if isinstance(value, BaseModel) and isinstance(other, BaseModel):
            names += [f"{name}.{inner}" for inner in _differences(value, other)]
        elif value != other:
            names.append(name)
    return names


def _explain_new_version(previous: Manifest, manifest: Manifest) -> None:
    """Says why the version changed, where the images and labels did not."""
    if previous.splits != manifest.splits:
        return
    if manifest.levels and manifest.levels.full_depth and not (previous.levels or Levels()).full_depth:
        log.warning(
            "Version %s rounded these photos to 8 bits. Version %s has their full depth, so train again",
            previous.version,
            manifest.version,
        )
    elif changed := _differences(previous, manifest):
        log.info(
            "The images are those of version %s, but this changed: %s", previous.version, ", ".join(changed)
        )
