"""The dataset.yaml that seems to fit a folder that no layout does."""

import json
import re
from collections import Counter, defaultdict
from pathlib import Path

from scenelab.models.errors import InputError
from scenelab.pipeline.formats.labels.survey import likely_masks, survey
from scenelab.pipeline.formats.tree import files
from scenelab.pipeline.formats.tree.csv_files import pairing_rows
from scenelab.pipeline.formats.tree.name_patterns import MOST_SHARING, VOTERS, cuts, shared_pattern
from scenelab.pipeline.formats.tree.pairing import MASK_AFFIX
from scenelab.pipeline.formats.tree.splits import LABEL_WORD, named_split, words

SHARED = "\0"  # stands for a folder that a photo and its mask both have in their paths


def proposal(source: Path) -> str | None:
    """Proposes patterns that pair the source's files, as a fix that ends in lines to paste."""
    paths = files.walk(source)
    tables = [path for path in files.with_suffix(paths, ".csv")[:20] if _is_pairing_table(path)]
    lines = [f"table: {_quoted(files.below(tables[0], source))}"] if tables else _patterns(source, paths)
    if not lines:
        return None
    return "these lines seem to fit. Write them in dataset.yaml, in this folder:" + "".join(
        f"\n  {x}" for x in lines
    )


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
        masks = {path for path in pictures if _is_named_like_a_mask(path)}
    by_core = defaultdict(list)
    by_folder: dict[Path, list[Path]] = defaultdict(list)
    for photo in pictures:
        by_folder[photo.parent] += [photo] * (photo not in masks)
        for core in {core for core, _ in cuts(photo.stem)} if photo not in masks else ():
            by_core[core].append(photo)
    votes: dict[tuple[str, str], list[tuple[str, ...]]] = defaultdict(list)
    examples: dict[tuple[str, str], list[Path]] = defaultdict(list)
    for mask in sorted(masks)[:: max(1, len(masks) // (5 * VOTERS))]:
        cores = sorted((core for core, _ in cuts(mask.stem) if core in by_core), key=len, reverse=True)
        # In case1/scan.png and case1/liver.png, the folder is the name.
        beside = by_folder[mask.parent] if len(by_folder) > 1 and len(by_folder[mask.parent]) <= 4 else []
        for photo in by_core[cores[0]][: 4 * MOST_SHARING] if cores else beside:
            shapes, shared = _shapes(photo, mask, source)
            votes[shapes].append(shared)
            examples[shapes].append(mask)
    if not votes:
        return []
    # Of several kinds of file, a depth map is the least likely photo, and one of instances the least mask.
    ranked = sorted(
        votes,
        key=lambda pair: (-len(votes[pair]), "depth" in pair[0].lower(), "inst" in pair[1].lower(), pair),
    )
    most = len(votes[ranked[0]])
    ranked = [pair for pair in ranked if len(votes[pair]) > most / 2]
    filled = [[_filled(shape, votes[pair]) for shape in pair] for pair in ranked]
    if not any("{" in photos for photos, _ in filled):
        return []
    if joined := _one_pattern([masks for _, masks in filled], [examples[pair][0] for pair in ranked]):
        filled = [[photos, joined] for photos, _ in filled]
    lines = []
    for key, patterns in zip(("photos", "masks"), zip(*filled, strict=True), strict=True):
        first, *others = Counter(patterns)
        lines += [f"{key}: {_quoted(first)}", *(f"# or {key}: {_quoted(other)}" for other in others[:3])]
    return lines


def _one_pattern(patterns: list[str], examples: list[Path]) -> str | None:
    """For masks whose patterns differ in one word, which is a split or the class of a binary mask."""
    parts = [re.split(r"([/_.-])", pattern) for pattern in dict.fromkeys(patterns)]
    columns = [set(column) for column in zip(*parts, strict=False)]
    varying = [column for column in columns if len(column) > 1]
    if len(varying) != 1 or len(set(map(len, parts))) > 1:
        return None
    if all(map(named_split, varying[0])):
        word = "{split}"
    elif all(len(survey(path).pixels) <= 2 and files.is_picture(path) for path in examples):
        word = "{class}"
    else:
        return None
    return "".join(word if len(column) > 1 else min(column) for column in columns)


def _is_named_like_a_mask(path: Path) -> bool:
    return bool(MASK_AFFIX.search(path.stem) or any(map(LABEL_WORD.fullmatch, words(path.parent.name))))


def _shapes(photo: Path, mask: Path, source: Path) -> tuple[tuple[str, str], tuple[str, ...]]:
    """Both paths with placeholders, and the folders that they share."""
    folders = [files.below(path, source).split("/")[:-1] for path in (photo, mask)]
    shared = tuple(name for name in folders[0] if name in folders[1])
    names = shared_pattern(photo.stem, mask.stem) or (photo.stem, mask.stem)
    first, second = (
        "/".join(
            [
                *(f"{SHARED}{shared.index(f)}{SHARED}" if f in shared else f for f in parts),
                f"{name}{path.suffix}",
            ]
        )
        for parts, name, path in zip(folders, names, (photo, mask), strict=True)
    )
    return (first, second), shared


def _filled(shape: str, shared: list[tuple[str, ...]]) -> str:
    for place, seen in enumerate(map(set, zip(*shared, strict=True))):
        varying = "{split}" if all(map(named_split, seen)) else f"{{folder{place or ''}}}"
        shape = shape.replace(f"{SHARED}{place}{SHARED}", varying if len(seen) > 1 else min(seen))
    return shape


def _quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)
