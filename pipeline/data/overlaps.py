"""Map tiles that overlap, and the strip that parts a single sheet of them in two."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from scenelab.pipeline.formats.footprints import Footprint

NEIGHBOURS = 12  # of each size, that a tile is compared with. More would only repeat what these link
MOST_AT_ONE_PLACE = 50


def overlapping(footprints: Sequence[Footprint | None]) -> list[tuple[int, int]]:
    """Pairs of places in `footprints`: enough of those that overlap to link all that do.

    A footprint that all or very many tiles share is ignored. Their cutter has copied it from the whole image.
    """
    places = defaultdict(list)
    for place, footprint in enumerate(footprints):
        if footprint:
            places[footprint].append(place)
    distinct = [f for f, at in places.items() if len(at) <= MOST_AT_ONE_PLACE] if len(places) > 1 else []
    pairs = [(places[f][0], other) for f in distinct for other in places[f][1:]]
    by_system = defaultdict(list)
    for footprint in distinct:
        by_system[footprint.system].append(footprint)
    for members in by_system.values():
        firsts = np.array([places[footprint][0] for footprint in members])
        pairs += map(tuple, firsts[_intersecting(_boxes(members))].tolist())
    return pairs


def parting_strip(footprints: Sequence[Footprint], share: float) -> np.ndarray:
    """Whether each tile lies on a line beyond which lies about that share of the other tiles.

    No tile on one side of the line overlaps one on the other. If there is no such line, none is on it.
    """
    boxes = _boxes(footprints)
    best, strip = np.inf, np.zeros(len(boxes), bool)
    for starts, ends in (boxes[:, 0::2].T, boxes[:, 1::2].T):
        lines = np.unique(starts)
        before = np.searchsorted(np.sort(ends), lines, side="right")
        beyond = len(boxes) - np.searchsorted(np.sort(starts), lines)
        kept = before + beyond
        costs = np.where(before > 0, np.abs(beyond / kept - share) + (1 - kept / len(boxes)) / 2, np.inf)
        if costs.min() < best:
            best, line = costs.min(), lines[costs.argmin()]
            strip = (starts < line) & (line < ends)
    return strip


def _boxes(footprints: Sequence[Footprint]) -> np.ndarray:
    return np.array([footprint[1:] for footprint in footprints])


def _intersecting(boxes: np.ndarray) -> np.ndarray:
    """[pairs, 2]. Boxes of each size have a tree of their own, so that small ones do not hide a large one."""
    from scipy.spatial import KDTree

    lows, highs = boxes[:, :2], boxes[:, 2:]
    sides = highs - lows
    centres = (lows + highs) / 2 / np.median(sides, axis=0)
    octaves, found = np.log2(sides.max(axis=1)).round(), []
    for octave in np.unique(octaves):
        members = np.flatnonzero(octaves == octave)
        _, nearest = KDTree(centres[members]).query(centres, min(NEIGHBOURS, len(members)))
        second = members[nearest.ravel()]
        first = np.repeat(np.arange(len(boxes)), len(second) // len(boxes))
        meet = ((lows[first] < highs[second]) & (lows[second] < highs[first])).all(axis=1)
        found.append(np.column_stack([first, second])[meet & (first != second)])
    return np.unique(np.sort(np.concatenate(found), axis=1), axis=0)
