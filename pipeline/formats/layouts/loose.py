"""Images and their labels in folders of any shape. The words in a path tell role and split."""

import os
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from scenelab.pipeline.formats.base import Format, Listing, Reading, Sample
from scenelab.pipeline.formats.labels.class_tables import stated_legend
from scenelab.pipeline.formats.labels.masks import read_mask
from scenelab.pipeline.formats.labels.survey import own_legend
from scenelab.pipeline.formats.problems import Assumption
from scenelab.pipeline.formats.tree import files
from scenelab.pipeline.formats.tree.pairing import MASK_AFFIX, Named, pair
from scenelab.pipeline.formats.tree.splits import SPLIT_WORDS, split_of, words

_LABEL_WORD = re.compile(
    r"masks?|labels?|ann|annot|annotations?|gt|(ground)?truth|seg|segmentations?|targets?"
)
_IMAGE_WORD = re.compile(r"(jpeg)?images?|imgs?|photos?|frames|inputs?")


@dataclass(frozen=True)
class Tree:
    """The files below their deepest common folder, whose own name says nothing about any of them."""

    base: Path
    paths: list[Path]

    @classmethod
    def of(cls, paths: list[Path]) -> "Tree":
        return cls(Path(os.path.commonpath([path.parent for path in paths])) if paths else Path(), paths)

    def _folders(self, path: Path) -> list[list[str]]:
        return [
            words(re.sub("(?i)annot$", "_annot", name)) for name in path.parent.relative_to(self.base).parts
        ]

    def in_label_folder(self, path: Path) -> bool:
        for folder in reversed(self._folders(path)):
            if any(map(_tells_role, folder)):
                return any(map(_LABEL_WORD.fullmatch, folder))
        return False

    def id(self, path: Path, with_folders: bool) -> str:
        """SPLIT/NAME, with the rest of the folders' names between the two."""
        folders = [[word for word in folder if not _tells_role(word)] for folder in self._folders(path)]
        # `test/` outweighs `train_station/` below it.
        splits = [found for folder in sorted(folders, key=len) for found in map(split_of, folder) if found]
        rest = ["_".join(word for word in folder if word not in SPLIT_WORDS) for folder in folders]
        parts = [splits[0] if splits else "train", *filter(None, rest if with_folders else ()), path.stem]
        return files.plain_text("/".join(parts))

    def named(self, is_label: Callable[[Path], bool]) -> tuple[Named, Named]:
        """Images and labels. Folders count in their ids, unless nothing would pair then."""
        for with_folders in (True, False):
            sides: tuple[Named, Named] = [], []
            for path in self.paths:
                sides[is_label(path)].append((self.id(path, with_folders), path))
            if pair(*sides)[0]:
                break
        return sides


def _tells_role(word: str) -> bool:
    return bool(_LABEL_WORD.fullmatch(word) or _IMAGE_WORD.fullmatch(word)) or word == "ground"


def _images_and_masks(root: Path) -> tuple[Tree, Named, Named]:
    tree = Tree.of([path for path in files.walk(root) if files.is_picture(path)])
    jpegs = {path.with_suffix("") for path in tree.paths if path.suffix.lower() in files.JPEGS}
    signs: list[Callable[[Path], bool]] = [
        tree.in_label_folder,
        lambda path: MASK_AFFIX.search(path.stem) is not None,
        lambda path: path.suffix.lower() == ".png" and path.with_suffix("") in jpegs,
    ]
    readings = [tree.named(sign) for sign in signs if any(map(sign, tree.paths))]
    return tree, *max(readings, key=_plausible_pairs, default=([], []))


def _plausible_pairs(sides: tuple[Named, Named]) -> float:
    """A pair whose image is named like a mask counts little."""
    return sum(0.1 if MASK_AFFIX.search(found.image.stem) else 1 for found in pair(*sides)[0])


def _matches(root: Path) -> bool:
    _, images, masks = _images_and_masks(root)
    return bool(images and masks)


def _list(root: Path, reading: Reading) -> Listing:
    tree, images, masks = _images_and_masks(root)
    pairs, problems = pair(images, masks)
    above = [folder for folder in (tree.base, *tree.base.parents) if folder.is_relative_to(root)]
    stated = stated_legend([*above, *sorted({path.parent for _, path in masks})])
    legend, doubts = own_legend(stated, [pair.label for pair in pairs], reading)
    read = partial(read_mask, legend=legend)
    samples = [Sample(*split_and_name(key), image, label, read) for key, image, label in pairs]
    if {sample.split for sample in samples} == {"train"}:
        doubts += [
            Assumption(path, "this list is not read.", "move its images and masks to a folder of its name.")
            for folder in above
            for path in files.with_suffix(files.children(folder), ".txt")
            if split_of(path.stem.lower()) in ("val", "test")
        ]
    return Listing(legend.classes, samples, legend.palette(), problems + doubts, needs_validation=True)


def split_and_name(id: str) -> tuple[str, str]:
    split, _, name = id.partition("/")
    return split, name


MASKS = Format("images/ and masks/, or NAME.jpg beside NAME_mask.png", _matches, _list, loose=True)
