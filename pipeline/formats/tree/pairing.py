"""Which label belongs to which image, by their names."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from scenelab.pipeline.formats.problems import Problem, SameName, Unpaired
from scenelab.pipeline.formats.tree import files

_MASK = "masks?|labels?|gt|seg|segmentation|annotations?"
_IMAGE = "image|img|sat|rgb"
_AFTER_PREFIX = r"([-_ ](?=[^/]+$)|(?=(\d[^/]*)?$))"  # mask_a, mask1, or mask alone in its own folder
MASK_AFFIX = re.compile(rf"[-_. ]({_MASK}|lab|l)$|(?<![^/])({_MASK}){_AFTER_PREFIX}", re.IGNORECASE)
_IMAGE_AFFIX = re.compile(rf"[-_. ]({_IMAGE})$|(?<![^/])({_IMAGE}){_AFTER_PREFIX}", re.IGNORECASE)

Named = list[tuple[str, Path]]


class Pair(NamedTuple):
    id: str
    image: Path
    label: Path


def named(paths: Iterable[Path], folder: Path) -> Named:
    """Each file with its path below `folder`, without its suffix."""
    return [(files.plain_text(path.relative_to(folder).with_suffix("").as_posix()), path) for path in paths]


def pair_folders(images: Path, labels: Path) -> tuple[list[Pair], list[Problem]]:
    return pair(named(files.files_under(images), images), named(files.files_under(labels), labels))


def pair(images: Named, labels: Named) -> tuple[list[Pair], list[Problem]]:
    """A pair has its image's id."""
    pairs, lone_images, problems = pair_labels(images, labels)
    return pairs, [*problems, *(without_label(path) for _, path in lone_images)]


def without_label(image: Path) -> Unpaired:
    return Unpaired(image, "there is no label of the same name.", "add the label, or remove this file.")


def pair_labels(images: Named, labels: Named) -> tuple[list[Pair], Named, list[Problem]]:
    """Also returns the images without a label. Equal names pair first, then ever looser spellings."""
    pairs: list[Pair] = []
    problems: list[Problem] = []
    for image_key, label_key in _SPELLINGS:
        by_image, by_label = _grouped(images, image_key), _grouped(labels, label_key)
        for key in sorted(by_image.keys() & by_label.keys()):
            sides = by_image.pop(key), by_label.pop(key)
            if all(len(side) == 1 for side in sides):
                pairs.append(Pair(*sides[0][0], sides[1][0][1]))
            problems += [_same_name(path, side[0][1]) for side in sides for _, path in side[1:]]
        images, labels = (
            [entry for group in left.values() for entry in group] for left in (by_image, by_label)
        )
    problems += [
        Unpaired(path, "there is no image of the same name.", "add the image, or remove this file.")
        for _, path in labels
    ]
    return sorted(pairs), images, problems


def _same_name(path: Path, other: Path) -> SameName:
    return SameName(path, f"{other.name} has the same name.", "rename or remove one of them.")


def _grouped(entries: Named, key: Callable[[str], str]) -> dict[str, Named]:
    groups = defaultdict(list)
    for entry in entries:
        groups[key(entry[0])].append(entry)
    return groups


def _bare_label(id: str) -> str:
    """`a` for `a_mask`, `mask_a`, `a.jpg` and `a.jpg_mask`."""
    bare = MASK_AFFIX.sub("", id.casefold(), count=1)
    return bare.removesuffix(PurePosixPath(bare).suffix) if files.is_picture(Path(bare)) else bare


def _bare_image(id: str) -> str:
    return _IMAGE_AFFIX.sub("", id.casefold(), count=1)


_SPELLINGS: list[tuple[Callable[[str], str], Callable[[str], str]]] = [
    (str, str),
    (str.casefold, str.casefold),
    (str.casefold, _bare_label),
    (_bare_image, _bare_label),
]
