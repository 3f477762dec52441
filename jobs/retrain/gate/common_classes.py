"""The classes that two versions of a data set have in common, however they were renamed, merged or split."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import scipy  # which imports each of its parts at first use

from scenelab.models.images.labels import VOID
from scenelab.pipeline.data.photo_index import sketch_labels

CLEAR_SHARE = 0.8  # of a class's pixels, for it to be recognised in another


def transitions(
    before: Mapping[str, str], now: Mapping[str, str], classes_before: int, classes_now: int
) -> np.ndarray:
    """Pixels by their class before and now, from the sketches of the photos that both hold. Void is last."""
    counts = np.zeros((classes_before + 1, classes_now + 1), np.int64)
    for digest in before.keys() & now.keys():
        old, new = sketch_labels(before[digest]), sketch_labels(now[digest])
        if old.shape == new.shape:
            np.add.at(counts, (old, new), 1)
    return counts


@dataclass(frozen=True)
class CommonClasses:
    """A common class is one or more of the old classes and one or more of the new, with the same pixels."""

    old: Sequence[str]
    new: Sequence[str]
    of_old: list[int]
    """Each one's common class, or VOID if it has vanished."""
    of_new: list[int]
    """Each one's common class, or VOID if it is new."""

    @classmethod
    def between(
        cls, old: Sequence[str], new: Sequence[str], moved: np.ndarray, unlearned: Collection[str] = ()
    ) -> "CommonClasses":
        """A name that both have is one class. The others go by `moved`, as `transitions` gives it.

        The old classes that are `unlearned` were only names, and count as absent.
        """
        links = np.array([[a == b for b in new] for a in old])
        free = np.outer(links.sum(1) == 0, links.sum(0) == 0)
        links |= free & np.equal.outer(*([name.casefold() for name in names] for names in (old, new)))
        links[[name in unlearned for name in old]] = False
        gone, come, shared = links.sum(1) == 0, links.sum(0) == 0, moved[:-1, :-1]
        had, has = moved[:-1].sum(1).clip(min=1), moved[:, :-1].sum(0).clip(min=1)
        links |= gone[:, None] & (shared >= CLEAR_SHARE * had[:, None])
        links |= come & (shared >= CLEAR_SHARE * has)
        # A class that has left only a small part of itself behind has vanished.
        links[gone & ((shared * links).sum(1) < CLEAR_SHARE * had)] = False
        graph = np.zeros((len(old) + len(new),) * 2, bool)
        graph[: len(old), len(old) :] = links
        _, components = scipy.sparse.csgraph.connected_components(graph, directed=False)
        of_old, of_new = np.split(components, [len(old)])
        kept = dict.fromkeys(of_new[links.any(0)].tolist())
        numbers = {component: number for number, component in enumerate(kept)}
        return cls(old, new, *([numbers.get(c, VOID) for c in side.tolist()] for side in (of_old, of_new)))

    @classmethod
    def same(cls, names: Sequence[str]) -> "CommonClasses":
        return cls(names, names, list(range(len(names))), list(range(len(names))))

    def __len__(self) -> int:
        return max(self.of_new) + 1

    def members(self, common: int) -> tuple[list[str], list[str]]:
        """Its old classes and its new ones. For VOID, those that have vanished and those that are new."""
        return (
            [name for name, index in zip(self.old, self.of_old, strict=True) if index == common],
            [name for name, index in zip(self.new, self.of_new, strict=True) if index == common],
        )

    def names(self) -> list[str]:
        return [" + ".join(self.members(common)[1]) for common in range(len(self))]

    def renamed(self) -> dict[str, str]:
        """The new name of each old class that is still one class."""
        pairs = map(self.members, range(len(self)))
        return {old[0]: new[0] for old, new in pairs if len(old) == len(new) == 1}

    def relabelled_share(self, moved: np.ndarray) -> float:
        """Of the pixels that had a label, those that now have another common class, or none."""
        stays = np.equal.outer(self.of_old, self.of_new)
        return float(1 - moved[:-1, :-1][stays].sum() / moved[:-1].sum()) if moved[:-1].any() else 0.0

    def changes(self) -> list[str]:
        """In words."""
        pairs = [(listed(a), listed(b)) for a, b in map(self.members, range(len(self))) if a != b]
        vanished, added = self.members(VOID)
        return [
            *(f"{before} became {now}" for before, now in pairs),
            *(f"{name!r} is new" for name in added),
            *(f"{name!r} is gone" for name in vanished if name not in self.new),
        ]


def listed(names: Sequence[str]) -> str:
    return ", ".join(map(repr, names[:5])) + (f" and {len(names) - 5} more" if len(names) > 5 else "")
