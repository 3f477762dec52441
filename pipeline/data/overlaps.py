"""Map tiles that overlap, and the strip that parts a single sheet of them in two."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

import numpy as np

from scenelab.pipeline.formats.footprints import Footprint

NEIGHBOURS = 12  # of each size, that a tile is compared with. More would only repeat what these link
MOST_AT_ONE_PLACE = 50
HARMLESS_RIM = 0.05  # the share of a scored tile's side, at each end, that a training tile may cover


def overlapping(footprints: Sequence[Footprint | None]) -> list[tuple[int, int]]:
    """Returns pairs of indices of overlapping tiles: not all pairs, but enough to link the same tiles."""
    indices = defaultdict(list)
    for index, footprint in enumerate(_credible(footprints)):
        if footprint:
            indices[footprint].append(index)
    pairs = [(at[0], other) for at in indices.values() for other in at[1:]]
    for system in sorted({footprint.system for footprint in indices}):
        members = [footprint for footprint in indices if footprint.system == system]
        firsts = np.array([indices[footprint][0] for footprint in members])
        found = np.unique(np.sort(_intersecting(_boxes(members), _boxes(members)), axis=1), axis=0)
        pairs += map(tuple, firsts[found[found[:, 0] != found[:, 1]]].tolist())
    return pairs


def covered(footprints: Sequence[Footprint | None], by: Sequence[Footprint]) -> set[int]:
    """Returns the indices of the `footprints` that one of the others overlaps by more than a thin rim.

    None does if all repeat the others exactly. They then share a placeholder, or show another date.
    """
    if set(filter(None, footprints)) <= set(by):
        return set()
    others = list(filter(None, _credible(by)))
    found = set[int]()
    for system in {other.system for other in others}:
        inner = {n: f.without_rim(HARMLESS_RIM) for n, f in enumerate(footprints) if f and f.system == system}
        if inner:
            boxes = _boxes([other for other in others if other.system == system])
            found.update(np.array(list(inner))[_intersecting(_boxes(inner.values()), boxes)[:, 0]].tolist())
    return found


def _credible(footprints: Sequence[Footprint | None]) -> list[Footprint | None]:
    """Drops those whose origin all or very many tiles share. Their cutter copied it from the whole image."""
    counts = Counter((footprint.system, footprint.origin) for footprint in footprints if footprint)
    most = MOST_AT_ONE_PLACE if len(counts) > 1 else 0
    return [f if f and counts[f.system, f.origin] <= most else None for f in footprints]


def parting_strip(footprints: Sequence[Footprint], share: float) -> np.ndarray:
    """Whether each tile lies on a line beyond which lies about that share of the other tiles.

    No tile on one side of the line overlaps one on the other. If there is no such line, none is on it.
    """
    boxes = _boxes(footprints)
    best = np.inf
    strip = np.zeros(len(boxes), bool)
    for starts, ends in (boxes[:, 0::2].T, boxes[:, 1::2].T):
        lines = np.unique(starts)
        before = np.searchsorted(np.sort(ends), lines, side="right")
        beyond = len(boxes) - np.searchsorted(np.sort(starts), lines)
        kept = before + beyond
        costs = np.where(before > 0, np.abs(beyond / kept - share) + (1 - kept / len(boxes)) / 2, np.inf)
        if costs.min() < best:
            best = costs.min()
            line = lines[costs.argmin()]
            strip = (starts < line) & (line < ends)
    return strip


def _boxes(footprints: Iterable[Footprint]) -> np.ndarray:
    return np.array([(f.west, f.south, f.east, f.north) for f in footprints])


def _intersecting(boxes: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Returns [pairs, 2]. `others` get a search tree for each size, so that small ones hide no large one."""
    from scipy.spatial import KDTree

    sides = others[:, 2:] - others[:, :2]
    centres, other_centres = ((b[:, :2] + b[:, 2:]) / 2 / np.median(sides, axis=0) for b in (boxes, others))
    octaves = np.log2(sides.max(axis=1)).round()
    found = []
    for octave in np.unique(octaves):
        members = np.flatnonzero(octaves == octave)
        _, nearest = KDTree(other_centres[members]).query(centres, min(NEIGHBOURS, len(members)))
        second = members[nearest.ravel()]
        first = np.repeat(np.arange(len(boxes)), len(second) // len(boxes))
        meet = ((boxes[first, :2] < others[second, 2:]) & (others[second, :2] < boxes[first, 2:])).all(axis=1)
        found.append(np.column_stack([first, second])[meet])
    return np.concatenate(found)
