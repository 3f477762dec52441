"""Which of a source's images show the same thing, so that a score on one is flattered by the other."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from enum import Enum
from typing import NamedTuple

from scenelab.pipeline.data.near_duplicates import near_pairs
from scenelab.pipeline.data.overlaps import overlapping
from scenelab.pipeline.data.sample_reading import Summary
from scenelab.pipeline.formats.base import Sample

MOST_COPIES = 50  # more files than this from one name are different photos, such as many called image.jpg
_ROBOFLOW_COPY = re.compile(r"(.+)\.rf\.[0-9a-z]{16,}", re.IGNORECASE)


class Relation(Enum):
    IDENTICAL = "twin"
    NEAR = "near twin"
    COPY = "Roboflow copy"
    OVERLAP = "overlapping tile"


class Link(NamedTuple):
    """Two related images, by their indices."""

    first: int
    second: int
    relation: Relation


class Twins(NamedTuple):
    """Two images in different splits. The first is in the split that is likelier to be trained on."""

    first: Sample
    second: Sample
    relation: Relation


def find_links(
    samples: Sequence[Sample], summaries: Sequence[Summary], splits: Sequence[str], within: str | None
) -> list[Link]:
    """Returns the related pairs, the most alike first.

    Near duplicates are sought across `splits`, and inside the split `within`.
    """
    photos = [None if summary.is_blank else summary.photo.digest for summary in summaries]
    hashes = [bytes.fromhex(summary.photo.perceptual_hash) for summary in summaries]
    near = near_pairs(hashes, splits, within).tolist()
    return [
        *(Link(a, b, Relation.IDENTICAL) for a, b in _with_equal_keys(photos, splits)),
        *(Link(a, b, Relation.NEAR) for a, b, _ in near if photos[a] != photos[b]),
        *(Link(a, b, Relation.COPY) for a, b in _with_equal_keys(_originals(samples), splits)),
        *(Link(a, b, Relation.OVERLAP) for a, b in overlapping([sample.footprint for sample in samples])),
    ]


def twins_across_splits(samples: Sequence[Sample], links: Sequence[Link]) -> list[Twins]:
    """Returns, for each image, its first twin in each other split."""
    twins = []
    met: set[tuple[int, str]] = set()
    for a, b, relation in links:
        ends = {(a, samples[b].split), (b, samples[a].split)}
        if samples[a].split != samples[b].split and not ends <= met:
            met |= ends
            first, second = sorted(
                (samples[a], samples[b]), key=lambda s: (s.split != "train", s.split != "val")
            )
            twins.append(Twins(first, second, relation))
    return twins


def _originals(samples: Sequence[Sample]) -> list[str | None]:
    """Names each augmented copy's original. Roboflow calls the copies of a.jpg `a_jpg.rf.HASH.jpg`."""
    names = [match[1] if (match := _ROBOFLOW_COPY.match(s.image.name)) else None for s in samples]
    copies = Counter(names)
    return [name if copies[name] <= MOST_COPIES else None for name in names]


def _with_equal_keys(keys: Sequence[str | None], splits: Sequence[str]) -> list[tuple[int, int]]:
    """Pairs each image with the first one in each split that has its key."""
    firsts: dict[str | None, dict[str, int]] = defaultdict(dict)
    for index, key in enumerate(keys):
        if key:
            firsts[key].setdefault(splits[index], index)
    return [
        (other, index)
        for index, key in enumerate(keys)
        for other in firsts.get(key, {}).values()
        if other != index
    ]
