"""Files in folders of any shape, where the words in a path tell role and split."""

import os
import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import takewhile
from pathlib import Path

from scenelab.pipeline.formats.problems import Problem, SameName, UnclearSplit
from scenelab.pipeline.formats.tree import files
from scenelab.pipeline.formats.tree.pairing import MASK_AFFIX, Named, pair
from scenelab.pipeline.formats.tree.splits import (
    LABEL_WORD,
    SPLIT_WORDS,
    FolderSplit,
    folder_splits,
    hinted_split,
    split_in,
    tells_role,
    words,
)


@dataclass(frozen=True)
class Tree:
    """The files below their deepest common folder, whose own name says nothing about any of them."""

    base: Path
    paths: list[Path]

    @classmethod
    def of(cls, paths: list[Path]) -> "Tree":
        return cls(Path(os.path.commonpath({path.parent for path in paths})) if paths else Path(), paths)

    def _folders(self, path: Path) -> tuple[str, ...]:
        return path.parts[len(self.base.parts) : -1]

    @cached_property
    def _splits(self) -> dict[tuple[str, ...], FolderSplit]:
        return folder_splits(dict.fromkeys(map(self._folders, self.paths)))

    def in_label_folder(self, path: Path) -> bool:
        for folder in map(_words, reversed(self._folders(path))):
            if any(map(tells_role, folder)):
                return any(map(LABEL_WORD.fullmatch, folder))
        return False

    def is_named_as_a_mask(self, path: Path) -> bool:
        return bool(MASK_AFFIX.search(path.stem)) or self.in_label_folder(path)

    def id(self, path: Path, with_folders: bool, among: set[str] | None = None) -> str:
        """Returns SPLIT/NAME, with the other folders' names between the two, or only those `among` these."""
        found = self._splits.get(folders := self._folders(path))
        is_a_place = bool(found and not found.is_taken and found.split != "train")
        rest = [
            _rest(name, is_a_place) for name in folders if with_folders and (among is None or name in among)
        ]
        split = found.split if found and found.is_taken else "train"
        return files.plain_text("/".join([split, *filter(None, rest), path.stem]))

    def named(self, is_label: Callable[[Path], bool]) -> tuple[Named, Named]:
        """Images and labels. Their ids have all folders, or none, or those that both sides have."""
        sides: tuple[list[Path], list[Path]] = [], []
        for path in self.paths:
            sides[is_label(path)].append(path)
        images, labels = ({name for path in side for name in self._folders(path)} for side in sides)
        attempts = []
        for options in ((True, None), (False, None), (True, images & labels)):
            named = tuple([(self.id(path, *options), path) for path in side] for side in sides)
            pairs, problems = pair(*named)
            attempts.append((len(pairs), named))
            if pairs and (len(attempts) == 1 or not any(isinstance(p, SameName) for p in problems)):
                break
        first, second = max(attempts, key=lambda attempt: attempt[0])[1]
        return first, second

    def splits(
        self, images: Sequence[Path], has_groups: bool = False
    ) -> tuple[list[tuple[str, str]], list[Problem]]:
        """Returns each image's split and what gave it, with the names that may or may not be splits."""
        found = [self._splits.get(self._folders(path)) for path in images]
        doubts = list[Problem]()
        for named in dict.fromkeys(filter(None, found)):
            if not named.is_sure and named.split != "train":
                taken = named.split if named.is_taken else "train"
                cause = f"its name may mean the split {named.split}, or a place. Its images are in {taken}."
                doubts.append(_unclear(self.base / named.folder, cause, named.split))
        doubts += self._beside_train(set(map(self._folders, images)))
        if any(named and named.is_taken for named in found):
            given = [
                (f.split, f"the folder {f.folder}") if f and f.is_taken else ("train", "") for f in found
            ]
            return given, doubts
        by_name = [name.split if (name := split_in(path.stem)) else "" for path in images]
        hints = (split_in(path.stem) or hinted_split(path.stem) for path in images)
        hinted = [hint.split for hint in takewhile(bool, hints) if hint]
        if len(hinted) == len(images) and "train" in hinted and len(set(hinted)) > 1:
            return [(split, "a word in the files' names") for split in hinted], doubts
        for split in ("val", "test"):
            if 1 < by_name.count(split) < len(images):
                cause = f"the names of {by_name.count(split)} images speak of {split}, and they are in train."
                fix = f'if they are a split, write `splits: {{{split}: "*{split}*"}}` in dataset.yaml.'
                doubts.append(UnclearSplit(images[by_name.index(split)], cause, fix))
        if not doubts and not has_groups:
            doubts += self._unnamed_splits(Counter(map(self._folders, images)))
        return [("train", "")] * len(images), doubts

    def _unnamed_splits(self, places: Counter[tuple[str, ...]]) -> list[Problem]:
        """Two or three folders that share all images between them may be splits, unless they are numbered."""
        depth = len(list(takewhile(lambda names: len(set(names)) == 1, zip(*places, strict=False))))
        if any(len(place) == depth for place in places):
            return []
        sizes = Counter[tuple[str, ...]]()
        for place, images in places.items():
            sizes[place[: depth + 1]] += images
        names = sorted(place[-1] for place in sizes)
        are_numbered = len({re.sub(r"\d+", "", name) for name in names}) == 1
        if len(names) not in (2, 3) or are_numbered or max(sizes.values()) == 1:
            return []
        smallest = min(sorted(sizes, reverse=True), key=sizes.__getitem__)
        listed = f"{', '.join(names[:-1])} and {names[-1]}"
        cause = f"the folders {listed} may be splits, but no name is a split's. Their images are in train."
        return [_unclear(self.base.joinpath(*smallest), cause)]

    def _beside_train(self, places: set[tuple[str, ...]]) -> list[Problem]:
        """A folder beside `train` is seldom meant for training, whatever its name."""
        found = (self._splits[place] for place in places & self._splits.keys())
        trains = [named.folder for named in found if named.split == "train" and named.is_sure]
        parents = {tuple(folder.split("/")[:-1]) for folder in trains}
        folders = {
            self.base.joinpath(*parts[: len(parent) + 1])
            for parts in places - self._splits.keys()
            for parent in parents
            if parts[: len(parent)] == parent != parts
        }
        cause = "it lies beside a folder for training, and its name is no split's. Its images are in train."
        return [_unclear(folder, cause) for folder in sorted(folders)]


def _unclear(folder: Path, cause: str, split: str = "test") -> UnclearSplit:
    lines = (f'`splits: {{{name}: "{folder.name}"}}`' for name in (split, "train"))
    return UnclearSplit(folder, cause, f"in dataset.yaml, write {', or '.join(lines)}.")


@lru_cache(4096)
def _words(folder: str) -> list[str]:
    return words(re.sub("(?i)annot$", "_annot", folder))


@lru_cache(4096)
def _rest(folder: str, is_a_place: bool) -> str:
    return "_".join(w for w in _words(folder) if not tells_role(w) and (is_a_place or w not in SPLIT_WORDS))


def split_and_name(id: str) -> tuple[str, str]:
    split, _, name = id.partition("/")
    return split, name
