"""The version of a data set: a digest of its manifest, which is written once."""

import logging
from collections.abc import Iterator
from contextlib import suppress

from pydantic import BaseModel

from scenelab.models.images.labels import VOID
from scenelab.models.images.pixel_sizes import zoom_between
from scenelab.models.levels import Levels, StoredLevels
from scenelab.models.saved.documents import CARD_FILE
from scenelab.pipeline.data.datasets import Latest, Manifest, Shard, Skipped, manifest_path
from scenelab.pipeline.data.mask_style import mask_style
from scenelab.pipeline.data.sample_reading import Summary
from scenelab.pipeline.formats.base import Sample
from scenelab.pipeline.ingest.contents import Contents
from scenelab.pipeline.storage.buckets import Location
from scenelab.pipeline.storage.digests import digest

log = logging.getLogger(__name__)

NOTES = {"version", "format_version", "format", "skipped", "uses_band_names", "uses_ground_sizes"}
"""The fields that say nothing about the stored data. A version covers every other field of its manifest."""


def publish(folder: Location, contents: Contents, skipped: list[Skipped]) -> Manifest:
    """Stores the manifest of these shards, unless the data set has it, and makes it the latest version."""
    manifest = _manifest(contents, skipped)
    if not manifest_path(folder, manifest.version).exists():
        manifest.version = _earlier_name(folder, manifest, contents.summaries) or manifest.version
    stored = Manifest.read_if_sound(manifest_path(folder, manifest.version))
    if stored and stored.version == manifest.version and not _differences(stored, manifest):
        manifest = stored
    else:  # it is new, or damaged
        manifest.write(manifest_path(folder, manifest.version))
    latest = Latest.read_if_sound(folder / "latest.json")
    if not latest or latest.version != manifest.version:
        if previous := latest and Manifest.read_if_sound(manifest_path(folder, latest.version)):
            _explain_new_version(previous, manifest)
        Latest(version=manifest.version).write(folder / "latest.json")
    return manifest


def _manifest(contents: Contents, skipped: list[Skipped]) -> Manifest:
    listed = contents.listed
    splits: dict[str, list[Shard]] = {}
    for part in contents.packed:
        if part.shard:
            splits.setdefault(part.split, []).append(part.shard)
    sizes: dict[str, dict[str, float]] = {}
    for (split, id), size in contents.pixel_sizes.items():
        if zoom_between(size, contents.levels.pixel_size) != 1:
            sizes.setdefault(split, {})[id] = size
    groups: dict[str, dict[str, str]] = {}
    for sample in listed.listing.samples:
        if sample.group:
            groups.setdefault(sample.split, {})[sample.id] = sample.group
    has_masks = listed.format != "coco-panoptic"
    manifest = Manifest(
        version="",
        format=listed.format,
        classes=contents.classes,
        palette=contents.palette,
        splits=splits,
        skipped=skipped,
        levels=contents.levels,
        validation=listed.validation,
        groups=groups,
        pixel_sizes=sizes,
        background=listed.description.background,
        mask_style=mask_style(_examples(contents), contents.classes, listed.merges) if has_masks else None,
        model_labelled={"train": list(contents.drafts)} if contents.drafts else {},
    )
    # Without the defaults, so that a field which a later release adds leaves the versions as they are.
    manifest.version = digest(manifest.model_dump(mode="json", exclude=NOTES, exclude_defaults=True))[:12]
    return manifest


def _examples(contents: Contents) -> dict[int, Sample]:
    """Returns the first sample that shows each class, and void."""
    examples: dict[int, Sample] = {}
    for summary in contents.summaries:
        shown = list(summary.pixels)
        if sum(summary.pixels.values()) < summary.height * summary.width:
            shown.append(VOID)
        for index in shown:
            examples.setdefault(index, contents.samples[summary.key])
    return examples


def _earlier_name(folder: Location, manifest: Manifest, summaries: list[Summary]) -> str | None:
    """Returns the version under which an earlier release stored the same data, with the same meaning.

    Those releases named a version by its images and labels, and by only a part of how they are read.
    """
    levels = manifest.levels or Levels()
    covered: list[object] = [manifest.classes, [summary.digest for summary in summaries]]
    if not all(summary.suits_pillow for summary in summaries):
        covered.append(levels.deep)
    if levels.bands:
        covered.append([levels.bands.channels, levels.bands.ranges])
    if manifest.background:  # which they did not know
        return None
    if manifest.pixel_sizes:
        covered.append([manifest.pixel_sizes, levels.pixel_size])
    name = digest(covered)[:12]
    if not manifest_path(folder, name).exists():
        return None
    # Its models show what it meant, even if its manifest is unreadable or such a release has rewritten it.
    if any(_differences(trained, levels) for trained in _levels_of_models(folder, name)):
        return None
    stored = Manifest.read_if_sound(manifest_path(folder, name))
    if stored is None:
        return name
    # The name covers the classes and the shards, so a difference in these is damage, which is to be repaired.
    is_same = set(_differences(stored, manifest)) <= {"classes", "splits"}
    return name if is_same and not _lacks_any_of(stored.levels or Levels(), levels) else None


def _lacks_any_of(stored: Levels, new: Levels) -> bool:
    """Whether the photos need a way of reading that the release which wrote `stored` did not have."""
    ways = ("full_depth", "bands", "pixel_size", "needs_tags")
    return any(getattr(new, name) and not getattr(stored, name) for name in ways)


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
    """Returns the names of the fields that differ, at any depth.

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
