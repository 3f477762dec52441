"""SIFT Flow and Barcelona, as Tighe and Lazebnik package them: Images/, .mat labels and TestSet1.txt."""

import io
from collections.abc import Iterable
from functools import lru_cache, partial
from pathlib import Path
from typing import TypeVar

import numpy as np

from scenelab.models.errors import InputError
from scenelab.models.images.labels import VOID, LabelMap
from scenelab.pipeline.formats.base import SPLIT_LIST, Format, Listing, Reading, Sample
from scenelab.pipeline.formats.decoding import decoding
from scenelab.pipeline.formats.problems import Problem, UnknownValue, Unreadable
from scenelab.pipeline.formats.tree import files
from scenelab.pipeline.formats.tree.pairing import named, pair_folders

LABEL_FOLDERS = ("SemanticLabels", "LabelsSemantic")
HEADER = 128  # bytes
HEADER_TEXT = 116  # its first bytes, which hold the time of saving
VERSION_5 = b"\x00\x01IM"  # and little-endian

Found = TypeVar("Found")


def _matches(root: Path) -> bool:
    return files.child(root, *LABEL_FOLDERS) is not None


def _list(root: Path, reading: Reading) -> Listing:
    reading.description.refuse_classes("the label files name them")
    images = files.place(root, "Images")
    pairs, problems = pair_folders(images, files.child(root, *LABEL_FOLDERS) or root / LABEL_FOLDERS[0])
    ids = {key for key, _ in named(files.files_under(images), images)}
    lists = {"val": files.child(root, "ValSet1.txt"), "test": files.place(root, "TestSet1.txt")}
    splits = dict.fromkeys(ids, "train")
    for split, path in lists.items():
        splits |= dict.fromkeys(_read_list(path, ids) if path else (), split)
    origins = {split: f"the list {path.name}" for split, path in lists.items() if path}
    # Each file has its own list of names, so classes are matched by name and not by number.
    stated = reading.parallel(_names_if_readable, [label for _, _, label in pairs])
    classes = list(dict.fromkeys(name for names in stated for name in names))
    read = partial(_read_label, indices={name: i for i, name in enumerate(classes)})
    samples = [
        Sample(splits[key], key, image, label, read, origin=origins.get(splits[key], ""))
        for key, image, label in pairs
    ]
    read_lists = {path: SPLIT_LIST for path in lists.values() if path}
    aside = {root / "GeoLabels": "the geometric labels, of another task"}
    return Listing(classes, samples, problems=problems, other_files=read_lists, set_aside=aside)


def _read_list(path: Path, ids: set[str]) -> list[str]:
    listed = []
    for line in files.read_lines(path):
        name = files.plain_path(line)
        key = name if name in ids else name.rpartition(".")[0]
        if key not in ids:
            raise InputError(
                path, f"it lists {line}, which is not in Images.", "add that image, or remove the line."
            )
        listed.append(key)
    return listed


def _variables(path: Path) -> list[bytes]:
    """Each as a .mat file of its own, still undecoded. A file of an older version stays whole."""
    content = files.read_bytes(path)
    if content[HEADER - 4 : HEADER] != VERSION_5:
        return [content]
    header = b" " * HEADER_TEXT + content[HEADER_TEXT:HEADER]
    parts = []
    start = HEADER
    while start < len(content):
        end = start + 8 + int.from_bytes(content[start + 4 : start + 8], "little")
        parts.append(header + content[start:end])
        start = end
    return parts


def _decoded(variable: bytes, name: str) -> np.ndarray | None:
    from scipy.io import loadmat

    return loadmat(io.BytesIO(variable), variable_names=[name]).get(name)


@lru_cache(64)
def _decoded_names(variable: bytes) -> tuple[str, ...] | None:
    """Most files repeat one list, which takes longer to decode than the label map."""
    cells = _decoded(variable, "names")
    return (
        None if cells is None else tuple("".join(map(str, np.ravel(cell))).strip() for cell in cells.ravel())
    )


def _first(path: Path, name: str, decoded: Iterable[Found | None]) -> Found:
    with decoding(path):
        if (found := next((value for value in decoded if value is not None), None)) is None:
            raise Unreadable(
                path, f"it has no variable {name}.", "save the label map as S and its classes as names."
            )
    return found


def _names_if_readable(path: Path) -> tuple[str, ...]:
    try:
        return _first(path, "names", map(_decoded_names, reversed(_variables(path))))
    except Problem:
        return ()  # reported when the label is read


def _read_label(path: Path, indices: dict[str, int]) -> LabelMap:
    variables = _variables(path)
    values = _first(path, "S", (_decoded(variable, "S") for variable in variables))
    names = _first(path, "names", map(_decoded_names, reversed(variables)))
    if values.ndim != 2 or values.dtype.kind not in "iuf" or not values.size:
        raise Unreadable(path, "S is not a matrix of numbers.", "save the label map as S.")
    stray = values > len(names)
    if values.dtype.kind == "f":
        stray |= values % 1 != 0
    if stray.any():
        raise UnknownValue(
            path,
            f"the value {values[stray][0]} in S is no class.",
            f"use 1 to {len(names)} for the classes in names, and 0 for void.",
        )
    table = np.array([VOID, *(indices[name] for name in names)], np.int16)
    return table.take(values.astype(np.intp, order="C"), mode="clip")


SUPERPARSING = Format(
    "Images/, SemanticLabels/ or LabelsSemantic/, and TestSet1.txt", _matches, _list, has_masks=False
)
