"""SIFT Flow and Barcelona, as Tighe and Lazebnik package them: Images/, .mat labels and TestSet1.txt."""

import io
from functools import lru_cache, partial
from pathlib import Path, PureWindowsPath

import numpy as np

from scenelab.models.errors import InputError
from scenelab.models.labels import VOID, LabelMap
from scenelab.pipeline.formats.base import SPLIT_LIST, Format, Listing, Reading, Sample
from scenelab.pipeline.formats.decoding import decoding
from scenelab.pipeline.formats.problems import Problem, UnknownValue, Unreadable
from scenelab.pipeline.formats.tree import files
from scenelab.pipeline.formats.tree.pairing import named, pair_folders

LABEL_FOLDERS = ("SemanticLabels", "LabelsSemantic")
HEADER_TEXT = 116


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
        name = files.plain_text(PureWindowsPath(line).as_posix())
        key = name if name in ids else name.rpartition(".")[0]
        if key not in ids:
            raise InputError(
                path, f"it lists {line}, which is not in Images.", "add that image, or remove the line."
            )
        listed.append(key)
    return listed


def _variables(path: Path, *wanted: str) -> list[bytes]:
    """Each as a .mat file of its own, still undecoded."""
    from scipy.io import loadmat
    from scipy.io.matlab import matfile_version, varmats_from_mat

    with decoding(path):
        file = io.BytesIO(files.read_bytes(path))
        if matfile_version(file)[0] == 1:  # whose header starts with the time of saving, as text
            found = {
                name: b" " * HEADER_TEXT + part.getvalue()[HEADER_TEXT:]
                for name, part in varmats_from_mat(file)
            }
        else:
            found = dict.fromkeys(loadmat(file), file.getvalue())
    if missing := [name for name in wanted if name not in found]:
        raise Unreadable(
            path, f"it has no variable {missing[0]}.", "save the label map as S and its classes as names."
        )
    return [found[name] for name in wanted]


def _decoded(variable: bytes, name: str) -> np.ndarray:
    from scipy.io import loadmat

    return loadmat(io.BytesIO(variable), variable_names=[name])[name]


def _names(path: Path, variable: bytes) -> tuple[str, ...]:
    with decoding(path):
        return _decoded_names(variable)


@lru_cache(64)
def _decoded_names(variable: bytes) -> tuple[str, ...]:
    """Most files repeat one list, which takes longer to decode than the label map."""
    return tuple("".join(map(str, np.ravel(cell))).strip() for cell in _decoded(variable, "names").ravel())


def _names_if_readable(path: Path) -> tuple[str, ...]:
    try:
        return _names(path, *_variables(path, "names"))
    except Problem:
        return ()  # reported when the label is read


def _read_label(path: Path, indices: dict[str, int]) -> LabelMap:
    matrix, listed = _variables(path, "S", "names")
    with decoding(path):
        values, names = _decoded(matrix, "S"), _names(path, listed)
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
