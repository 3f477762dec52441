"""The dataset.yaml that seems to fit a folder that no layout does."""

import json
import re
from collections import defaultdict
from pathlib import Path

from scenelab.models.errors import InputError
from scenelab.pipeline.formats.labels.binary_masks import read_binary_masks
from scenelab.pipeline.formats.labels.survey import likely_masks, survey
from scenelab.pipeline.formats.tree import files
from scenelab.pipeline.formats.tree.csv_files import pairing_rows
from scenelab.pipeline.formats.tree.folders import Tree
from scenelab.pipeline.formats.tree.name_patterns import MOST_SHARING, VOTERS, cuts, shared_pattern
from scenelab.pipeline.formats.tree.splits import named_split

Shapes = tuple[str, str]
"""The paths of a photo and its mask, in which \\0 stands for each folder that both have."""
Vote = tuple[tuple[Path, Path], tuple[str, ...]]
"""A photo and its mask, and the names of those folders."""
_UNLIKELY = re.compile("depth|inst|colou?r|pseudo", re.IGNORECASE)  # in the paths of photos and of masks
_NOTES = {
    "{band}": "{band} joins the files of a photo's channels",
    "{class}": "{class} names the class of a binary mask. For folders that name none, write {folder}",
    "{object}": "{object} joins the masks of a photo's objects. If it numbers classes, write {class}",
}


def proposal(source: Path) -> str | None:
    """Proposes patterns that pair the source's files, as a fix that ends in lines to paste."""
    paths = files.walk(source)
    tables = [path for path in files.with_suffix(paths, ".csv")[:20] if _is_pairing_table(path)]
    lines = [f"table: {_quoted(files.below(tables[0], source))}"] if tables else _patterns(source, paths)
    if not lines:
        return None
    lines += [f"# {note}." for word, note in _NOTES.items() if word in "".join(lines)]
    return "\n  ".join(["these lines seem to fit. Write them in dataset.yaml, in this folder:", *lines])


def _is_pairing_table(path: Path) -> bool:
    try:
        return bool(pairing_rows(path))
    except InputError:
        return False


def _patterns(source: Path, paths: list[Path]) -> list[str]:
    matrices = {".npy", *files.TEXT_MATRICES}
    pictures = [path for path in paths if files.is_picture(path)]
    masks = likely_masks([*pictures, *(path for path in paths if path.suffix.lower() in matrices)])
    if not masks or masks >= set(pictures):
        masks = set(filter(Tree(source, []).is_named_as_a_mask, pictures))
    by_core = defaultdict(list)
    by_folder: dict[Path, list[Path]] = defaultdict(list)
    for photo in pictures:
        by_folder[photo.parent] += [photo] * (photo not in masks)
        for core in {core for core, _ in cuts(photo.stem)} if photo not in masks else ():
            by_core[core].append(photo)
    votes: dict[Shapes, list[Vote]] = defaultdict(list)
    for mask in sorted(masks)[:: max(1, len(masks) // (5 * VOTERS))]:
        cores = sorted((core for core, _ in cuts(mask.stem) if core in by_core), key=len, reverse=True)
        # In case1/scan.png and case1/liver.png, the folder is the name.
        beside = by_folder[mask.parent] if len(by_folder) > 1 and len(by_folder[mask.parent]) <= 4 else []
        for photo in by_core[cores[0]][: 4 * MOST_SHARING] if cores else beside:
            shapes, shared = _shapes(photo, mask, source)
            votes[shapes].append(((photo, mask), shared))
    if not votes:
        return []
    ranked = sorted(votes, key=lambda pair: (-len(votes[pair]), *map(_UNLIKELY.findall, pair), pair))
    stem, _, suffix = ranked[0][1].rpartition(".")
    has_further_masks = any(re.fullmatch(rf"{re.escape(stem)}[-_ ]\d+\.\w+", mask) for _, mask in ranked)
    ranked = [pair for pair in ranked if len(votes[pair]) > len(votes[ranked[0]]) / 2]
    folders, lines = _shared_folders(votes[ranked[0]])
    ranked = [pair for pair in ranked if pair[0].count("\0") == len(folders)]
    for side, key in ((1, "masks"), (0, "photos")):
        examples = {pair[side]: votes[pair][0][0][side] for pair in ranked}
        joined = f"{stem}{{object}}.{suffix}" if side and has_further_masks and stem[-1] != "}" else None
        offered = dict.fromkeys(filter(None, [_one_pattern(examples, key), joined, *examples]))
        first, *others = (_quoted(s.replace("%", "%%").replace("\0", "%s") % folders) for s in offered)
        lines[:0] = [f"{key}: {first}", *(f"# or {key}: {other}" for other in others[:3])]
    return lines if "{" in lines[0] else []


def _one_pattern(examples: dict[str, Path], key: str) -> str | None:
    """For patterns that differ in one word: a split, the band of a grey photo, or a binary mask's class."""
    parts = [re.split(r"([/_.-])", pattern) for pattern in examples]
    columns = list(zip(*parts, strict=False))
    varying = list({column for column in columns if len(set(column)) > 1})
    if len(varying) != 1 or len(set(map(len, parts))) > 1 or columns[-1] in varying:
        return None
    if all(map(named_split, varying[0])):
        word = "{split}"
    elif key == "photos" and all(isinstance(v, int) for p in examples.values() for v in survey(p).pixels):
        word = "{band}"
    elif key == "masks" and None not in map(_object_pixels, examples.values()):
        word = "{object}" if all(map(str.isdecimal, varying[0])) else "{class}"
    else:
        return None
    return "".join(word if column in varying else column[0] for column in columns)


def _shared_folders(votes: list[Vote]) -> tuple[tuple[str, ...], list[str]]:
    """Returns a name or a placeholder for each folder that photo and mask share, and further lines.

    Above binary masks, folders whose names differ in more than a number are taken for their classes.
    """
    folders: list[str] = []
    lines = []
    for place, names in enumerate(zip(*(shared for _, shared in votes), strict=True)):
        word = "{split}" if all(map(named_split, names)) else f"{{folder{place or ''}}}"
        are_words = len({re.sub(r"\d+", "", name) for name in names}) == len(set(names)) > 1
        is_free = word != "{split}" and "{class}" not in "".join(folders)
        if are_words and is_free and len(names) >= 2 * len(set(names)):
            pixels = [_object_pixels(mask) for (_, mask), _ in votes]
            prefix = re.sub(r"[^-_ ]*$", "", min(names, key=len))  # the MT_ of MT_Crack
            prefix = prefix if all(name.startswith(prefix) for name in names) else ""
            word = word if None in pixels else prefix + "{class}"
            if empty := set(names) - {name for name, count in zip(names, pixels, strict=True) if count != 0}:
                merged = ", ".join(_quoted(name.removeprefix(prefix)) for name in sorted(empty))
                lines += [f"merge: {{background: [{merged}]}}  # their masks are empty"] * ("{class}" in word)
        folders.append(word if len(set(names)) > 1 else names[0])
    return tuple(folders), lines


def _object_pixels(path: Path) -> int | None:
    """Tries it as a binary mask. Returns None if it is none."""
    try:
        return int(read_binary_masks(path, [(1, path)], False, None).sum())
    except InputError:
        return None


def _shapes(photo: Path, mask: Path, source: Path) -> tuple[Shapes, tuple[str, ...]]:
    """Both paths with placeholders, and the folders that they share."""
    folders = [files.below(path, source).split("/")[:-1] for path in (photo, mask)]
    shared = tuple(name for name in folders[0] if name in folders[1])
    if shared != tuple(name for name in folders[1] if name in folders[0]):
        shared = ()
    names = shared_pattern(photo.stem, mask.stem) or (photo.stem, mask.stem)
    if mask.stem.startswith(photo.stem) and not photo.stem[-1].isalnum():  # as in `case (1)`
        names = "{id}", "{id}" + mask.stem.removeprefix(photo.stem)
    first, second = (
        "/".join([*("\0" if folder in shared else folder for folder in parts), f"{name}{path.suffix}"])
        for parts, name, path in zip(folders, names, (photo, mask), strict=True)
    )
    return (first, second), shared


def _quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)
