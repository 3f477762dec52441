"""Dividing images into parts, such as splits or folds, that keep groups whole and share out each class."""

from collections.abc import Collection, Hashable, Iterable, Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

FREE = -1  # in index of the part of an image that has none yet
MOST_SWEEPS = 20
LACKS_A_CLASS, IS_EMPTY = 1e6, 1e10  # a part's costs, which outweigh any imbalance


def connected(count: int, links: ArrayLike) -> np.ndarray:
    """Numbers each image's cluster, where `links` holds pairs of images that belong together."""
    first, second = np.asarray(links, np.int64).reshape(-1, 2).T
    if not first.size:
        return np.arange(count)
    from scipy.sparse import coo_array, csgraph  # here, as it takes a sixth of a second

    graph = coo_array((np.ones(len(first), bool), (first, second)), (count, count))
    return csgraph.connected_components(graph, directed=False)[1]


def equal_keys(keys: Iterable[Hashable]) -> list[tuple[int, int]]:
    """Links each image to the first one with its key. An empty key links nothing."""
    firsts: dict[Hashable, int] = {}
    links = [(firsts.setdefault(key, index), index) for index, key in enumerate(keys) if key]
    return [(first, index) for first, index in links if first != index]


def partition(
    clusters: np.ndarray,
    classes: Sequence[Collection[int]],
    draws: np.ndarray,
    shares: Sequence[float],
    placed: np.ndarray | None = None,
    priorities: Sequence[float] | None = None,
    tolerance: float = 0,
) -> np.ndarray:
    """Gives each image a part, so that each part has about its share of all images and of each class's.

    All arguments up to `draws` have an entry for each image. A cluster starts in the part into which the draw
    of its first image falls, between 0 and 1. Clusters then move only while that improves the balance, and
    a count within `tolerance` of its target counts as balanced.

    No part stays empty or lacks a class if a move can help it. Where not all can be helped, those of higher
    `priorities` are. An image that is `placed` stays, and its cluster joins it, in the last of their parts.
    """
    placed = np.full(len(clusters), FREE) if placed is None else placed
    _, firsts, clusters = np.unique(clusters, return_index=True, return_inverse=True)
    joined = np.full(len(firsts), FREE)
    np.maximum.at(joined, clusters, placed)
    settled = np.where(placed == FREE, joined[clusters], placed)
    if not (free := np.flatnonzero(joined == FREE)).size:
        return settled
    # A stratum is all images, or those that show one class.
    strata = np.fromiter(chain.from_iterable((-1, *shown) for shown in classes), np.int64) + 1
    images = np.repeat(np.arange(len(classes)), [1 + len(shown) for shown in classes])
    is_free = settled[images] == FREE
    fixed = np.zeros((len(shares), strata.max() + 1))
    np.add.at(fixed, (settled[images[~is_free]], strata[~is_free]), 1)
    tally = _Tally.of(np.searchsorted(free, clusters[images[is_free]]), strata[is_free])
    search = _Search(tally, fixed, draws[firsts[free]], np.array(shares), tolerance)
    # Balancing comes first, as it may have to empty a part on its way.
    search.improve(np.zeros(len(shares)))
    search.improve(np.array(priorities or [1] * len(shares)))
    joined[free] = search.parts
    return np.where(placed == FREE, joined[clusters], placed)


class _Tally(NamedTuple):
    """The number of images that each cluster has in each stratum, as entries in the order of the clusters."""

    clusters: np.ndarray
    strata: np.ndarray
    sizes: np.ndarray

    @classmethod
    def of(cls, clusters: np.ndarray, strata: np.ndarray) -> "_Tally":
        width = strata.max() + 1
        codes, sizes = np.unique(clusters * width + strata, return_counts=True)
        return cls(codes // width, codes % width, sizes)


class _Search:
    """Moves clusters between parts, one at a time, to lower the parts' χ² distance from their targets."""

    def __init__(
        self, tally: _Tally, fixed: np.ndarray, draws: np.ndarray, shares: np.ndarray, tolerance: float
    ) -> None:
        """`fixed` is [parts, strata], and counts the images that cannot move."""
        self.tally = tally
        self.starts = np.searchsorted(tally.clusters, np.arange(len(draws) + 1))
        ends = np.cumsum(shares)
        self.parts = np.searchsorted(ends[:-1], draws, side="right")
        self.remoteness = np.abs(draws[:, None] - (ends - shares / 2))
        self.counts = fixed.copy()
        np.add.at(self.counts, (self.parts[tally.clusters], tally.strata), tally.sizes)
        self.totals = self.counts.sum(axis=0)
        # The free images make up for an imbalance of the fixed ones, but every part gets some of them.
        free = self.totals - fixed.sum(axis=0)
        least, most = (fixed + np.outer(share, free) for share in (shares / 2, (1 + shares) / 2))
        self.targets = np.clip(np.outer(shares, self.totals), least, most)
        self.slack = tolerance * shares.min() * free

    def improve(self, priorities: np.ndarray) -> None:
        self.lack_costs = np.outer(priorities, [IS_EMPTY] + [LACKS_A_CLASS] * (len(self.totals) - 1))
        for _ in range(MOST_SWEEPS):
            if not self._sweep():
                break

    def _sweep(self) -> bool:
        """Tries the moves that gained at its start, the best first. Returns whether it made any."""
        gains = np.column_stack([self._gains(part) for part in range(len(self.counts))]).round(4)
        clusters, parts = np.nonzero(gains > 0)
        order = np.lexsort((self.remoteness[clusters, parts], -gains[clusters, parts]))
        return sum(map(self._try_move, clusters[order].tolist(), parts[order].tolist())) > 0

    def _gains(self, part: int) -> np.ndarray:
        """Returns by how much the cost falls if each cluster alone moves to `part`."""
        clusters, strata, sizes = self.tally
        gains = self._gain(self.parts[clusters], strata, -sizes) + self._gain(part, strata, sizes)
        return np.bincount(clusters, gains) * (self.parts != part)

    def _try_move(self, cluster: int, part: int) -> bool:
        entries = slice(*self.starts[cluster : cluster + 2])
        strata = self.tally.strata[entries]
        sizes = self.tally.sizes[entries]
        source = self.parts[cluster]
        gain = self._gain(source, strata, -sizes) + self._gain(part, strata, sizes)
        if source == part or gain.sum().round(4) <= 0:
            return False
        self.counts[source, strata] -= sizes
        self.counts[part, strata] += sizes
        self.parts[cluster] = part
        return True

    def _gain(self, parts: np.ndarray | int, strata: np.ndarray, change: np.ndarray) -> np.ndarray:
        counts = self.counts[parts, strata] + np.multiply.outer([0, 1], change)
        excess = np.maximum(np.abs(counts - self.targets[parts, strata]) - self.slack[strata], 0)
        imbalance = excess**2 / self.totals[strata]
        lacks = (counts == 0) * self.lack_costs[parts, strata]
        return (imbalance[0] - imbalance[1]) + (lacks[0] - lacks[1])
