"""Images and their masks in folders of any shape. Names tell which is which, or else the content does."""

import re
from collections.abc import Callable
from pathlib import Path

from scenelab.pipeline.formats.base import Format, Listing, Reading, Sample
from scenelab.pipeline.formats.labels.folder_legends import with_legends
from scenelab.pipeline.formats.labels.survey import likely_masks
from scenelab.pipeline.formats.splitting import with_folder_splits
from scenelab.pipeline.formats.tree import files
from scenelab.pipeline.formats.tree.folders import Tree, split_and_name
from scenelab.pipeline.formats.tree.pairing import MASK_AFFIX, Named, pair

_PREVIEW = re.compile(r"(?i:(?<![a-z])(viz|previews?|overlays?)(?![a-z])|visuali[sz]ation)")


def _images_and_masks(root: Path) -> tuple[Tree, Named, Named]:
    """Pictures that are named as previews are left out, unless nothing pairs without them."""
    paths = [p for p in files.masks_under(root) if files.is_picture(p) or p.suffix.lower() == ".npy"]
    plain = [path for path in paths if not _PREVIEW.search(files.below(path, root))]
    pictures = [path for path in plain if files.is_picture(path)]
    unpaired = []
    for subset in {len(subset): subset for subset in (pictures, plain, paths)}.values():
        tree = Tree.of(subset)
        score, sides = _by_names(tree)
        if score:
            return tree, *sides
        unpaired.append((tree, *sides))
    tree = Tree.of(plain)
    pairs, problems = pair(*(sides := tree.named(likely_masks(plain).__contains__)))
    return (tree, *sides) if len(problems) < len(pairs) else unpaired[-1]


def _by_names(tree: Tree) -> tuple[float, tuple[Named, Named]]:
    """How well the best sign pairs the files, and its images and masks."""
    jpegs = {path.with_suffix("") for path in tree.paths if path.suffix.lower() in files.JPEGS}
    signs: list[Callable[[Path], bool]] = [
        tree.in_label_folder,
        lambda path: MASK_AFFIX.search(path.stem) is not None,
        lambda path: path.suffix.lower() == ".png" and path.with_suffix("") in jpegs,
    ]
    readings = [tree.named(sign) for sign in signs if any(map(sign, tree.paths))]
    scored = [(_plausible_pairs(sides), sides) for sides in readings]
    return max(scored, key=lambda entry: entry[0], default=(0, ([], [])))


def _plausible_pairs(sides: tuple[Named, Named]) -> float:
    """A pair whose image is named like a mask counts little."""
    return sum(0.1 if MASK_AFFIX.search(found.image.stem) else 1 for found in pair(*sides)[0])


def _matches(root: Path) -> bool:
    _, images, masks = _images_and_masks(root)
    return bool(images and masks)


def _list(root: Path, reading: Reading) -> Listing:
    tree, images, masks = _images_and_masks(root)
    pairs, problems = pair(images, masks)
    samples, doubts = with_folder_splits(tree, [Sample(*split_and_name(p.id), *p[1:]) for p in pairs])
    listing = with_legends(root, samples, problems + doubts, reading)
    for path in set(files.walk(root)).difference(tree.paths):
        if _PREVIEW.search(files.below(path, root)):
            listing.set_aside[path] = "it is named as a preview"
    return listing


MASKS = Format(
    "images/ and masks/, or NAME.jpg beside NAME_mask.png", _matches, _list, loose=True, takes_lists=True
)
