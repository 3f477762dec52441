"""A validation split that stays put when images are added."""

import hashlib
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import replace

from scenelab.pipeline.formats.base import Sample

VALIDATION_SHARE = 0.2
FEWEST_NAMES = 3


def hold_out(
    samples: list[Sample],
    share: float,
    together: Iterable[tuple[str, str]] = (),
    earlier: Mapping[str, str] | None = None,
) -> list[Sample]:
    """Moves that share of `train` to `val`, by a hash of each image's name. It never takes all of them.

    A group stays on one side, and so does each pair of ids in `together`. An id keeps the split that it has
    in `earlier`, unless its group would part, and a new image follows those that it belongs with.
    """
    names = {sample.id: sample.id.rpartition("/")[2] for sample in samples}
    if len(set(names.values())) < FEWEST_NAMES:  # as in case1/image.png, where the folder is the name
        names = {id: id for id in names}
    pool = {sample.id: sample for sample in samples if sample.split == "train"}
    before = _earlier_splits(pool, earlier or {})
    clusters = _clusters(pool, together)
    draws = [_draw(min(pool[id].group or names[id] for id in cluster)) for cluster in clusters]
    splits: dict[str, str] = {}
    for cluster, draw in zip(clusters, draws, strict=True):
        drawn = "val" if draw < share else "train"
        splits |= dict.fromkeys(cluster, min((before[id] for id in cluster if id in before), default=drawn))
    # A few large clusters can all fall on one side.
    free = sorted((draw, own) for draw, own in zip(draws, clusters, strict=True) if not before.keys() & own)
    if share and free and 1 < len(clusters) < len(pool) and len(sides := set(splits.values())) == 1:
        splits |= (
            dict.fromkeys(free[0][1], "val") if sides == {"train"} else dict.fromkeys(free[-1][1], "train")
        )
    splits |= before
    if "train" not in splits.values():
        return samples
    return [replace(s, split="val") if s.split == "train" and splits[s.id] == "val" else s for s in samples]


def _earlier_splits(pool: dict[str, Sample], earlier: Mapping[str, str]) -> dict[str, str]:
    """A group that lay on both sides goes to `train`, as models have seen it."""
    trained = {sample.group for id, sample in pool.items() if sample.group and earlier.get(id) == "train"}
    return {
        id: "train" if sample.group in trained else earlier[id]
        for id, sample in pool.items()
        if id in earlier
    }


def _clusters(pool: dict[str, Sample], together: Iterable[tuple[str, str]]) -> list[list[str]]:
    """The connected ids, by union-find."""
    parents = {id: id for id in pool}

    def root(id: str) -> str:
        while parents[id] != id:
            parents[id] = parents[parents[id]]
            id = parents[id]
        return id

    first: dict[str, str] = {}
    groups = [(first.setdefault(sample.group, id), id) for id, sample in pool.items() if sample.group]
    for one, other in (*groups, *together):
        parents[root(one)] = root(other)
    clusters = defaultdict(list)
    for id in pool:
        clusters[root(id)].append(id)
    return list(clusters.values())


def _draw(name: str) -> float:
    return int.from_bytes(hashlib.sha256(name.casefold().encode()).digest()[:8]) / 2**64
