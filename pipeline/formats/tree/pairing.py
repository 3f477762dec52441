"""Which label belongs to which image, by their names or by the map."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from scenelab.pipeline.formats.footprints import covering_labels
from scenelab.pipeline.formats.problems import Problem, SameName, Unpaired
from scenelab.pipeline.formats.tree import files
from scenelab.pipeline.formats.tree.name_patterns import match_names

_MASK = "masks?|labels?|gt|seg|segmentation|annotations?"
_IMAGE = "image|img|sat|rgb"
_AFTER_PREFIX = r"([-_ ](?=[^/]+$)|(?=(\d[^/]*)?$))"  # mask_a, mask1, or mask alone in its own folder
MASK_AFFIX = re.compile(rf"[-_. ]({_MASK}|lab|l)$|(?<![^/])({_MASK}){_AFTER_PREFIX}", re.IGNORECASE)
_IMAGE_AFFIX = re.compile(rf"[-_. ]({_IMAGE})$|(?<![^/])({_IMAGE}){_AFTER_PREFIX}", re.IGNORECASE)
ADD_A_LABEL = "add the label, or leave the photo out with --skip-bad."
ADD_A_PHOTO = "add the photo, or leave the label out with --skip-bad."

Named = list[tuple[str, Path]]


class Pair(NamedTuple):
    id: str
    image: Path
    label: Path


def named(paths: Iterable[Path], folder: Path) -> Named:
    """Returns each file with its path below `folder`, without its suffix."""
    return [(files.below(path, folder).removesuffix(files.plain_text(path.suffix)), path) for path in paths]


def pair_folders(images: Path, labels: Path) -> tuple[list[Pair], list[Problem]]:
    return pair(named(files.files_under(images), images), named(files.masks_under(labels), labels))


def pair(images: Named, labels: Named) -> tuple[list[Pair], list[Problem]]:
    """Pairs images with labels. A pair has its image's id."""
    pairs, lone_images, problems = pair_labels(images, labels)
    return pairs, [*problems, *(without_label(path) for _, path in lone_images)]


def without_label(image: Path) -> Unpaired:
    return Unpaired(image, "there is no label of the same name.", ADD_A_LABEL)


def pair_labels(images: Named, labels: Named) -> tuple[list[Pair], Named, list[Problem]]:
    """Pairs labels with images.

    Also returns the images without a label. Equal names pair first, and patterns or the map last.
    """
    pairs: list[Pair] = []
    problems: list[Problem] = []
    for image_key, label_key in _SPELLINGS:
        by_image, by_label = _grouped(images, image_key), _grouped(labels, label_key)
        for key in sorted(by_image.keys() & by_label.keys()):
            sides = by_image.pop(key), by_label.pop(key)
            if all(len(side) == 1 for side in sides):
                pairs.append(Pair(*sides[0][0], sides[1][0][1]))
            for (_, first), *others in sides:
                cause = f"{first.name} has the same name."
                problems += [SameName(path, cause, "rename or remove one of them.") for _, path in others]
        images, labels = (
            [entry for group in left.values() for entry in group] for left in (by_image, by_label)
        )
    for infer in (_by_map, _by_patterns) if len(labels) < len(images) else (_by_patterns, _by_map):
        pairs += (inferred := infer(images, labels, pairs) if images and labels else [])
        taken = {path for found in inferred for path in found[1:]}
        images, labels = ([entry for entry in side if entry[1] not in taken] for side in (images, labels))
    problems += [Unpaired(path, "there is no image of the same name.", ADD_A_PHOTO) for _, path in labels]
    return sorted(pairs), images, problems


def _by_map(images: Named, labels: Named, paired: list[Pair]) -> list[Pair]:
    """One label may cover many images."""
    found = covering_labels((path for _, path in images), (path for _, path in labels))
    return [Pair(id, path, found[path]) for id, path in images if path in found]


def _by_patterns(images: Named, labels: Named, paired: list[Pair]) -> list[Pair]:
    """Only in folders where most labels are left over. Elsewhere they are strays, whatever their names."""
    done = Counter(_folder(found.id) for found in paired)
    by_image, by_label = _grouped(images, _folder), _grouped(labels, _folder)
    folders = {folder for folder, left in by_label.items() if len(left) > done[folder] and folder in by_image}
    sides = [[entry for folder in sorted(folders) for entry in side[folder]] for side in (by_image, by_label)]
    matches = match_names([id for id, _ in sides[0]], [id for id, _ in sides[1]])
    return [Pair(*sides[0][image], sides[1][label][1]) for image, label in matches]


def _folder(id: str) -> str:
    return id.rpartition("/")[0].casefold()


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
