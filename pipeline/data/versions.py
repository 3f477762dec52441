"""The version of a data set: what it covers, and the writing of its manifest."""

from scenelab.models.labels import VOID
from scenelab.models.pixel_sizes import zoom_between
from scenelab.pipeline.data.datasets import Latest, Manifest, Shard, Skipped
from scenelab.pipeline.data.findings import data_levels, pixel_sizes
from scenelab.pipeline.data.mask_style import mask_style
from scenelab.pipeline.data.sharding import Packed
from scenelab.pipeline.formats.base import Sample
from scenelab.pipeline.formats.labels.palette import distinct_colours
from scenelab.pipeline.formats.listing import Listed
from scenelab.pipeline.store.buckets import Location
from scenelab.pipeline.store.digests import digest


def publish(
    folder: Location, listed: Listed, packed: list[Packed], skipped: list[Skipped], drafts: list[str]
) -> Manifest:
    classes = listed.listing.classes
    summaries = [summary for result in packed for summary in result.summaries]
    levels = data_levels(listed, summaries)
    suits_pillow = all(entry.suits_pillow for result in packed for entry in result.known.values())
    # The same files, decoded otherwise, are other data.
    decoded_as: list[object] = [] if suits_pillow else [levels.deep]
    if levels.bands:
        decoded_as.append([levels.bands.channels, levels.bands.ranges])
    sizes: dict[str, dict[str, float]] = {}
    for (split, id), size in pixel_sizes(listed, summaries).items():
        if zoom_between(size, levels.pixel_size) != 1:
            sizes.setdefault(split, {})[id] = size
    decoded_as += [[sizes, levels.pixel_size]] if sizes else []
    version = digest([classes, [summary.digest for summary in summaries], *decoded_as])[:12]
    stored = Manifest.read_if_sound(path := folder / "versions" / f"{version}.json")
    if stored and stored.levels:  # a version keeps the pictures that its runs and features have seen
        levels.full_depth = stored.levels.full_depth
    splits: dict[str, list[Shard]] = {}
    for result in packed:
        if result.shard:
            splits.setdefault(result.split, []).append(result.shard)
    palette = listed.listing.palette or distinct_colours(len(classes))
    groups: dict[str, dict[str, str]] = {}
    for sample in listed.listing.samples:
        if sample.group:
            groups.setdefault(sample.split, {})[sample.id] = sample.group
    manifest = Manifest(
        format_version=max(1 if suits_pillow else 2, levels.format_version()),
        version=version,
        format=listed.format,
        classes=classes,
        palette=palette,
        splits=splits,
        skipped=skipped,
        levels=levels,
        validation=listed.validation,
        groups=groups,
        pixel_sizes=sizes,
        mask_style=None
        if listed.format == "coco-panoptic"
        else mask_style(_examples(listed, packed), classes, listed.merges),
        model_labelled={"train": drafts} if drafts else {},
    )
    notes = {
        "skipped",
        "levels",
        "validation",
        "groups",
        "mask_style",
        "model_labelled",
    }  # which the version does not depend on
    if not stored or stored.model_dump(include=notes) != manifest.model_dump(include=notes):
        manifest.write(path)
    if Latest.read_if_sound(path := folder / "latest.json") != Latest(version=version):
        Latest(version=version).write(path)
    return manifest


def _examples(listed: Listed, packed: list[Packed]) -> dict[int, Sample]:
    """The first sample that shows each class, and void."""
    samples, examples = {(s.split, s.id): s for s in listed.listing.samples}, dict[int, Sample]()
    for result in packed:
        for id, entry in result.known.items():
            for index in (*entry.pixels, *[VOID] * (sum(entry.pixels.values()) < entry.height * entry.width)):
                examples.setdefault(index, samples[result.split, id])
    return examples
