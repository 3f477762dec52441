"""Makes a validation split that keeps related images together, and each image where it was before."""

from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np
from pydantic import Field

from scenelab.models.errors import InputError
from scenelab.models.saved.documents import Document
from scenelab.pipeline.data.datasets import Dataset, Manifest
from scenelab.pipeline.data.overlaps import parting_strip
from scenelab.pipeline.data.partition import FREE, connected, equal_keys, partition
from scenelab.pipeline.data.sample_reading import Summary
from scenelab.pipeline.data.shard_files import read_ids
from scenelab.pipeline.formats.base import Sample
from scenelab.pipeline.formats.holdout import BUFFER, MADE_SPLITS, draw, drawn_names, hold_out
from scenelab.pipeline.formats.listing import Listed
from scenelab.pipeline.formats.problems import Assumption, Problem
from scenelab.pipeline.ingest.twins import Link, Relation, Twins, find_links, twins_across_splits
from scenelab.pipeline.storage.buckets import Location
from scenelab.pipeline.storage.folders import files_below
from scenelab.pipeline.storage.workspace import Workspace

PARTS = ("val", "train")  # in this order, a cluster with placed images on both sides joins `train`
TOLERANCE = 0.1  # of the size of `val`, and of its number of images of each class


def settle_splits(
    listed: Listed,
    summaries: Sequence[Summary],
    earlier: Mapping[str, str] | None = None,
    only_train: Collection[str] = (),
) -> tuple[Listed, list[Twins]]:
    """Makes the validation split, if one is to be made, and names the groups that the files themselves show.

    An id keeps the split that it has in `earlier`, and those in `only_train` are never held out. The samples
    keep their order. Also returns, for each image, its nearest twin in each other split.
    """
    everything = list(listed.listing.samples)
    share = listed.validation
    by_key = {sample.key: index for index, sample in enumerate(everything)}
    readable = [by_key[summary.key] for summary in summaries]
    samples = [everything[index] for index in readable]
    stated = ["train" if share and sample.split in MADE_SPLITS else sample.split for sample in samples]
    links = find_links(samples, summaries, stated, "train" if share else None)
    problems = list(listed.listing.problems)
    if share:
        names = drawn_names(everything)
        pool = _Pool(samples, summaries, [names[index] for index in readable], links)
        splits = pool.split(share, earlier or {}, set(only_train))
        samples = [_in_split(sample, splits.get(index)) for index, sample in enumerate(samples)]
        problems += _doubts(listed, list(splits.values()), bool(earlier))
        links = [link for link in links if BUFFER not in (splits.get(link.first), splits.get(link.second))]
    grouping = [  # across splits, a chain of overlaps would join tiles that lie far apart
        (a, b)
        for a, b, relation in links
        if relation == Relation.COPY or (relation == Relation.OVERLAP and stated[a] == stated[b])
    ]
    for index, sample in zip(readable, _with_groups(samples, summaries, grouping), strict=True):
        everything[index] = sample
    return listed.changed(samples=everything, problems=problems), twins_across_splits(samples, links)


class _Pool:
    """The images from which a validation split is made, known by their indices among all samples."""

    def __init__(
        self, samples: list[Sample], summaries: Sequence[Summary], names: list[str], links: list[Link]
    ) -> None:
        self.samples = samples
        self.summaries = summaries
        self.names = names
        members = (index for index, sample in enumerate(samples) if sample.split in MADE_SPLITS)
        self.members = sorted(members, key=lambda index: (names[index], samples[index].id))
        self.links = [*equal_keys(sample.group for sample in samples), *(link[:2] for link in links)]

    def split(self, share: float, earlier: Mapping[str, str], only_train: set[str]) -> dict[int, str]:
        """Returns each member's split."""
        placed = self._placed(earlier, only_train)
        if not earlier:
            placed |= dict.fromkeys(self._buffer(share), BUFFER)
        members = [index for index in self.members if placed.get(index) != BUFFER]
        clusters = self._clusters(members)
        # Those that only train take their clusters along, and do not count towards the share.
        trained = {clusters[index] for index in members if self.samples[index].id in only_train}
        placed = {index: "train" for index in members if clusters[index] in trained} | placed
        if counted := [index for index in members if clusters[index] not in trained]:
            parts = partition(
                clusters[counted],
                [self.summaries[index].pixels.keys() for index in counted],
                np.array([draw(self.names[index]) for index in counted]),
                shares=(share, 1 - share),
                placed=np.array([PARTS.index(placed[p]) if p in placed else FREE for p in counted]),
                priorities=(1, 2),
                tolerance=TOLERANCE,
            )
            placed |= zip(counted, (PARTS[part] for part in parts), strict=True)
        return placed if "train" in placed.values() else dict.fromkeys(placed, "train")

    def _placed(self, earlier: Mapping[str, str], only_train: set[str]) -> dict[int, str]:
        """Returns the splits that are given. A stated group that lay on both sides goes to `train`."""
        placed = {}
        for index in self.members:
            id = self.samples[index].id
            if id in only_train:
                placed[index] = "train"
            elif id in earlier:
                placed[index] = earlier[id]
        trained = {self.samples[index].group for index, split in placed.items() if split == "train"} - {None}
        return {index: "train" if self.samples[index].group in trained else s for index, s in placed.items()}

    def _clusters(self, members: list[int]) -> np.ndarray:
        """Returns the cluster of every sample, by the links between these members."""
        links = np.array(self.links, np.int64).reshape(-1, 2)
        return connected(len(self.samples), links[np.isin(links, members).all(axis=1)])

    def _buffer(self, share: float) -> list[int]:
        """Returns the tiles to leave out, if too few lie outside one sheet of overlapping tiles."""
        if not any(self.samples[index].footprint for index in self.members):
            return []
        clusters = self._clusters(self.members)
        largest = np.bincount(clusters[self.members]).argmax()
        sheet = [index for index in self.members if clusters[index] == largest]
        tiles = [self.samples[index] for index in sheet]
        footprints = [tile.footprint for tile in tiles if tile.footprint and not tile.group]
        if len(sheet) <= (1 - share / 2) * len(self.members) or len(footprints) < len(sheet):
            return []
        strip = {index for index, is_on in zip(sheet, parting_strip(footprints, share), strict=True) if is_on}
        rest = [index for index in sheet if index not in strip]
        return sorted(strip) if len(set(self._clusters(rest)[rest])) > 1 else []


def _in_split(sample: Sample, split: str | None) -> Sample:
    return sample if split in (None, sample.split) else replace(sample, split=split)


def _with_groups(
    samples: list[Sample], summaries: Sequence[Summary], links: list[tuple[int, int]]
) -> list[Sample]:
    """A group is named after one of its photos' pixels, so that no other data set has the name by chance."""
    clusters = connected(len(samples), links).tolist()
    names: dict[int, str] = {}
    for index in sorted({index for link in links for index in link}):
        names.setdefault(clusters[index], summaries[index].photo.digest[:16])
    return [
        replace(sample, group=f"linked {names[cluster]}") if cluster in names and not sample.group else sample
        for sample, cluster in zip(samples, clusters, strict=True)
    ]


def _doubts(listed: Listed, splits: list[str], has_earlier: bool) -> list[Problem]:
    fix = "add images of other scenes, or name a split in dataset.yaml: `splits: {val: FOLDER}`."
    if BUFFER in splits:
        cause = (
            "its tiles overlap in one sheet, so val is a block at the sheet's edge. The tiles between it and "
            f"train are in the split {BUFFER}, which is not used (images: {splits.count(BUFFER)})."
        )
    elif "val" in splits or len(splits) < 2:
        return []
    elif has_earlier:
        cause = "no validation split is made, as the last version had none and its images stay in train."
        fix = "add images of other scenes, or ingest it under a new name."
    else:
        cause = "no validation split is made, as its near duplicates and groups cannot be parted."
    return [Assumption(listed.root, cause, fix)]


class _MadeSplits(Document):
    """Where a data set's versions put each image. It is a cache that spares reading their shards."""

    KIND = "list of made splits"
    validation: float
    """The share of the versions that it covers."""
    versions: list[str] = Field(default_factory=list)
    splits: dict[str, str] = Field(default_factory=dict)
    """By id."""


def earlier_splits(workspace: Workspace, name: str, listed: Listed) -> dict[str, str]:
    """Returns where each image was put last, if the last version made its `val` with the same share.

    Older versions tell it for images that the last one lacks, as after a half-finished upload.
    """
    share = listed.validation
    if not share:
        return {}
    try:
        last = Dataset.open(workspace, name)
        earlier = _read_splits(last.folder, [last.manifest])
    except InputError:  # there is none, or this ingest is to repair it
        return {}
    samples = [sample for sample in listed.listing.samples if sample.split in MADE_SPLITS]
    if last.manifest.validation is None:
        return earlier if _was_drawn_by_name(samples, share, earlier) else {}
    if last.manifest.validation != share:
        return {}
    if any(sample.id not in earlier for sample in samples):
        with suppress(InputError):  # an older shard is damaged
            return _splits_of_all_versions(last.folder, share) | earlier
    return earlier


def _was_drawn_by_name(samples: list[Sample], share: float, earlier: Mapping[str, str]) -> bool:
    """A manifest without the share is from a scenelab that drew by name alone, or its `val` was given."""
    ungrouped = [replace(sample, split="train", group=None) for sample in samples if sample.split != BUFFER]
    return all(earlier.get(sample.id, sample.split) == sample.split for sample in hold_out(ungrouped, share))


def _splits_of_all_versions(folder: Location, share: float) -> dict[str, str]:
    """Returns each image's split in the newest version that has it. Each version is read only once."""
    path = folder / "splits.json"
    known = _MadeSplits.read_if_sound(path)
    if not known or known.validation != share:
        known = _MadeSplits(validation=share)
    by_age = [file.path for file in sorted(files_below(folder / "versions"), key=lambda file: file.time)]
    unread = [file for file in by_age if file.name.endswith(".json") and file.stem not in known.versions]
    if manifests := list(filter(None, map(Manifest.read_if_sound, unread))):
        known.splits |= _read_splits(folder, [other for other in manifests if other.validation == share])
        known.versions += [manifest.version for manifest in manifests]
        known.write(path)
    return known.splits


def _read_splits(folder: Location, manifests: list[Manifest]) -> dict[str, str]:
    """Returns each image's made split, by the last of these manifests that has it."""
    shards = [
        (shard.file, split)
        for manifest in manifests
        for split in MADE_SPLITS
        for shard in manifest.splits.get(split, [])
    ]
    ids = {file: read_ids(folder / "shards" / file) for file in {file for file, _ in shards}}
    return {id: split for file, split in shards for id in ids[file]}
