"""Patterns in files' names, inferred from a whole folder: `tile_{id}` goes with `mask_{id}`."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import NamedTuple

MOST_TOKENS = 8  # in a prefix, or in a suffix
VOTERS = 60
MOST_PATTERNS = 6
MOST_SHARING = 12  # a part of more images' names than this, such as `tile`, is nobody's id


class Affixes(NamedTuple):
    prefix: str
    suffix: str

    def __str__(self) -> str:
        return f"{self.prefix}{{id}}{self.suffix}"

    def core(self, name: str) -> str | None:
        fits = name.startswith(self.prefix) and name.endswith(self.suffix)
        return name[len(self.prefix) : len(name) - len(self.suffix)] or None if fits else None


def cuts(name: str) -> Iterator[tuple[str, Affixes]]:
    """Yields each way to cut an id out of a name, between its runs of letters and of digits."""
    tokens = re.findall(r"\d+|[^\W\d_]+|.", name, re.DOTALL)
    edges = [0, *accumulate(map(len, tokens))]
    for start in edges[:-1][: MOST_TOKENS + 1]:
        for end in edges[-MOST_TOKENS - 1 :]:
            if start < end and name[start].isalnum() and name[end - 1].isalnum():
                yield name[start:end], Affixes(name[:start], name[end:])


def shared_pattern(image: str, label: str) -> tuple[Affixes, Affixes] | None:
    """Returns the affixes around the longest part that two names share, preferably one with a digit."""
    by_core = {_number_blind(core): affixes for core, affixes in reversed(list(cuts(image)))}
    shared = [(core, affixes) for core, affixes in cuts(label) if _number_blind(core) in by_core]
    if not shared:
        return None
    core, affixes = max(shared, key=lambda cut: (any(map(str.isdigit, cut[0])), len(cut[0])))
    return by_core[_number_blind(core)], affixes


def match_names(images: Sequence[str], labels: Sequence[str]) -> list[tuple[int, int]]:
    """Pairs names by their indices. A name may start with folders, which must be the same in both."""
    sides = [dict(enumerate(id.casefold().rpartition("/")[::2] for id in side)) for side in (images, labels)]
    matches: list[tuple[int, int]] = []
    for _ in range(MOST_PATTERNS):
        patterns = sorted(_likely_patterns(*sides), key=lambda pattern: len(str(pattern)))
        best, *others = sorted((_matches(sides, p) for p in patterns), key=len, reverse=True) or [{}]
        is_too_few = not best or len(best) < min(2, max(len(images), len(labels)))
        if is_too_few or any(_rival(best, other) for other in others):
            break
        matches += best.items()
        for image, label in best.items():
            del sides[0][image], sides[1][label]
    return matches


Side = dict[int, tuple[str, str]]
"""Each file's folder and name."""


def _likely_patterns(images: Side, labels: Side) -> list[tuple[Affixes, Affixes]]:
    """Some labels vote, each for the patterns that would give it an image."""
    voters = list(labels.values())[:: max(1, len(labels) // VOTERS)]
    wanted = {(folder, _number_blind(core)) for folder, name in voters for core, _ in cuts(name)}
    folders = {folder for folder, _ in voters}
    by_core = defaultdict(list)
    for folder, name in images.values():
        for core, affixes in cuts(name) if folder in folders else ():
            if (key := (folder, _number_blind(core))) in wanted:
                by_core[key].append(affixes)
    votes = Counter(
        (image_affixes, affixes)
        for folder, name in voters
        for core, affixes in cuts(name)
        if len(sharing := by_core[folder, _number_blind(core)]) <= MOST_SHARING
        for image_affixes in sharing
    )
    likeliest = votes.most_common(20)
    return [pattern for pattern, count in likeliest if count > likeliest[0][1] / 3]


def _matches(sides: list[Side], pattern: tuple[Affixes, Affixes]) -> dict[int, int]:
    by_id: list[dict[tuple[str, str], list[int]]] = [defaultdict(list), defaultdict(list)]
    images, labels = by_id
    for side, affixes, found in zip(sides, pattern, by_id, strict=True):
        for place, (folder, name) in side.items():
            if core := affixes.core(name):
                found[folder, _number_blind(core)].append(place)
    return {places[0]: labels[id][0] for id, places in images.items() if len(places) == len(labels[id]) == 1}


def _rival(best: dict[int, int], other: dict[int, int]) -> bool:
    """Whether `other` gives many of the same files other partners, so that the names do not decide."""
    labels = set(best.values())
    disputed = [i for i, label in other.items() if best.get(i) != label and (i in best or label in labels)]
    return len(disputed) > len(best) / 2


def _number_blind(core: str) -> str:
    """`007` is `7`."""
    return re.sub(r"(?<!\d)0+(?=\d)", "", core.casefold())
