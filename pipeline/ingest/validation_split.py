"""The final splits of a source, once its photos and labels are known."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

import numpy as np

from scenelab.pipeline.data.overlaps import parting_strip
from scenelab.pipeline.data.partition import FREE, connected, equal_keys, partition
from scenelab.pipeline.data.sample_reading import Summary
from scenelab.pipeline.formats.base import Sample
from scenelab.pipeline.formats.holdout import BUFFER, MADE_SPLITS, draw, drawn_names
from scenelab.pipeline.formats.listing import Listed
from scenelab.pipeline.formats.problems import Assumption, Problem
from scenelab.pipeline.ingest.twins import Link, Relation, Twins, find_links, twins_across_splits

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
    everything, share = list(listed.listing.samples), listed.validation
    by_key = {(sample.split, sample.id): place for place, sample in enumerate(everything)}
    readable = [by_key[summary.split, summary.id] for summary in summaries]
    samples = [everything[place] for place in readable]
    stated = ["train" if share and sample.split in MADE_SPLITS else sample.split for sample in samples]
    links = find_links(samples, summaries, stated, "train" if share else None)
    problems = list(listed.listing.problems)
    if share:
        names = drawn_names(everything)
        pool = _Pool(samples, summaries, [names[place] for place in readable], links)
        splits = pool.split(share, earlier or {}, set(only_train))
        samples = [_in_split(sample, splits.get(place)) for place, sample in enumerate(samples)]
        problems += _doubts(listed, list(splits.values()), bool(earlier))
        links = [link for link in links if BUFFER not in (splits.get(link.first), splits.get(link.second))]
    grouping = [  # across splits, a chain of overlaps would join tiles that lie far apart
        (a, b)
        for a, b, relation in links
        if relation == Relation.COPY or (relation == Relation.OVERLAP and stated[a] == stated[b])
    ]
    for place, sample in zip(readable, _with_groups(samples, summaries, grouping), strict=True):
        everything[place] = sample
    listing = replace(listed.listing, samples=everything, problems=problems)
    return replace(listed, listing=listing), twins_across_splits(samples, links)


class _Pool:
    """The images from which a validation split is made, known by their places among all samples."""

    def __init__(
        self, samples: list[Sample], summaries: Sequence[Summary], names: list[str], links: list[Link]
    ) -> None:
        self.samples, self.summaries, self.names = samples, summaries, names
        members = (place for place, sample in enumerate(samples) if sample.split in MADE_SPLITS)
        self.members = sorted(members, key=lambda place: (names[place], samples[place].id))
        self.links = [*equal_keys(sample.group for sample in samples), *(link[:2] for link in links)]

    def split(self, share: float, earlier: Mapping[str, str], only_train: set[str]) -> dict[int, str]:
        """Each member's split."""
        placed = self._placed(earlier, only_train)
        if not earlier:
            placed |= dict.fromkeys(self._buffer(share), BUFFER)
        members = [place for place in self.members if placed.get(place) != BUFFER]
        clusters = self._clusters(members)
        # Those that only train take their clusters along, and do not count towards the share.
        trained = {clusters[place] for place in members if self.samples[place].id in only_train}
        placed = {place: "train" for place in members if clusters[place] in trained} | placed
        if counted := [place for place in members if clusters[place] not in trained]:
            parts = partition(
                clusters[counted],
                [self.summaries[place].pixels.keys() for place in counted],
                np.array([draw(self.names[place]) for place in counted]),
                shares=(share, 1 - share),
                placed=np.array([PARTS.index(placed[p]) if p in placed else FREE for p in counted]),
                priorities=(1, 2),
                tolerance=TOLERANCE,
            )
            placed |= zip(counted, (PARTS[part] for part in parts), strict=True)
        return placed if "train" in placed.values() else dict.fromkeys(placed, "train")

    def _placed(self, earlier: Mapping[str, str], only_train: set[str]) -> dict[int, str]:
        """A stated group that lay on both sides goes to `train`, as models have seen it."""
        placed = {
            place: split
            for place in self.members
            if (split := "train" if (id := self.samples[place].id) in only_train else earlier.get(id))
        }
        trained = {self.samples[place].group for place, split in placed.items() if split == "train"} - {None}
        return {place: "train" if self.samples[place].group in trained else s for place, s in placed.items()}

    def _clusters(self, members: list[int]) -> np.ndarray:
        """Of all samples, by the links between these."""
        links = np.array(self.links, np.int64).reshape(-1, 2)
        return connected(len(self.samples), links[np.isin(links, members).all(axis=1)])

    def _buffer(self, share: float) -> list[int]:
        """The tiles to leave out, if one sheet of overlapping tiles leaves too few others to hold out."""
        if not any(self.samples[place].footprint for place in self.members):
            return []
        clusters = self._clusters(self.members)
        largest = np.bincount(clusters[self.members]).argmax()
        sheet = [place for place in self.members if clusters[place] == largest]
        tiles = [self.samples[place] for place in sheet]
        footprints = [tile.footprint for tile in tiles if tile.footprint and not tile.group]
        if len(sheet) <= (1 - share / 2) * len(self.members) or len(footprints) < len(sheet):
            return []
        strip = {place for place, is_on in zip(sheet, parting_strip(footprints, share), strict=True) if is_on}
        rest = [place for place in sheet if place not in strip]
        return sorted(strip) if len(set(self._clusters(rest)[rest])) > 1 else []


def _in_split(sample: Sample, split: str | None) -> Sample:
    return sample if split in (None, sample.split) else replace(sample, split=split)


def _with_groups(
    samples: list[Sample], summaries: Sequence[Summary], links: list[tuple[int, int]]
) -> list[Sample]:
    """A group is named after one of its photos' pixels, so that no other data set has the name by chance."""
    clusters = connected(len(samples), links).tolist()
    names: dict[int, str] = {}
    for place in sorted({place for link in links for place in link}):
        names.setdefault(clusters[place], summaries[place].photo.hex()[:16])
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
