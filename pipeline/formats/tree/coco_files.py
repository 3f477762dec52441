"""Where COCO's annotation files and their images lie: in its own release, and in labelling tools' exports."""

import re
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from scenelab.models.errors import InputError
from scenelab.pipeline.formats.problems import Assumption, Problem
from scenelab.pipeline.formats.tree import files
from scenelab.pipeline.formats.tree.json_files import has_keys
from scenelab.pipeline.formats.tree.splits import (
    SPLIT_WORDS,
    folder_splits,
    named_split,
    split_in,
    split_names,
)

MOST_FILES = 8  # more JSON files in one folder are one for each image, and so not COCO's


class SplitFiles(NamedTuple):
    annotations: Path
    images: Path


def _in_annotations(root: Path) -> list[Path]:
    folder = files.place(root, "annotations")
    return files.children(folder) if folder.is_dir() else []


def annotation_files(root: Path, kind: str) -> list[Path]:
    paths = _in_annotations(root)
    released = [path for path in paths if re.fullmatch(rf"{kind}_.+\.json", path.name, re.IGNORECASE)]
    if released or kind != "instances":
        return released
    return _coco_files([paths, *map(files.children, (root, *_split_folders(root)))])


def _split_folders(root: Path) -> dict[Path, str]:
    """The split of each subfolder that is named as one."""
    folders = files.subfolders(root)
    found = folder_splits([(folder.name,) for folder in folders])
    return {
        folder: named.split
        for folder in folders
        if (named := found.get((folder.name,))) and (named.is_taken or split_in(folder.name))
    }


def _coco_files(folders: Iterable[list[Path]]) -> list[Path]:
    """Picks them from the entries of some folders."""
    groups = [files.with_suffix(entries, ".json") for entries in folders]
    candidates = [path for group in groups if len(group) <= MOST_FILES for path in group]
    return [p for p in candidates if has_keys(p, "images", "categories") and not has_keys(p, "segments_info")]


def other_tasks(root: Path) -> list[Path]:
    """Lists what COCO's archives of annotations also hold."""
    tasks = r"(captions|person_keypoints|instances|panoptic|stuff|image_info)_\D+\d{4}(\.json)?"
    return [path for path in _in_annotations(root) if re.fullmatch(tasks, path.name)]


def _split_name(path: Path, root: Path, kind: str) -> str:
    if path.stem.lower().startswith(f"{kind}_"):
        return path.stem.partition("_")[2]
    found = [
        named.split for part in path.relative_to(root).with_suffix("").parts if (named := split_in(part))
    ]
    return found[0] if found else _split_folders(root).get(path.parent, "default")


def _image_folder(path: Path, root: Path, name: str) -> Path | None:
    shared = files.place(root, "images")
    if path.parent in _split_folders(root):
        return path.parent
    for folder in (*files.subfolders(root), *(files.subfolders(shared) if shared.is_dir() else ())):
        if len({SPLIT_WORDS.get(text, text) for text in (folder.name.lower(), name.lower())}) == 1:
            return folder
    if folder_of_split := next((f for f in files.subfolders(root) if named_split(f.name) == name), None):
        return folder_of_split
    if shared.is_dir() and (name == "default" or not all(entry.is_dir() for entry in files.children(shared))):
        return shared
    return root if path.parent == root else None


def index_pictures(paths: list[Path], folder: Path, root: Path) -> files.PathIndex:
    """Knows each way in which `file_name` may give them: from `folder`, from `root`, or by a unique name."""
    names = {path: files.plain_text(path.name) for path in paths}
    uses = Counter(map(str.casefold, names.values()))
    unique = {name: path for path, name in names.items() if uses[name.casefold()] == 1}
    return files.PathIndex(unique | {files.below(p, base): p for base in (root, folder) for p in paths})


def split_files(root: Path, kind: str) -> tuple[dict[str, SplitFiles], list[Problem]]:
    found: dict[str, SplitFiles] = {}
    doubts: list[Problem] = []
    for path in annotation_files(root, kind):
        name = _split_name(path, root, kind)
        if name in found:
            raise InputError(
                path,
                f"it is for the same split as {found[name].annotations.name}.",
                "put train, val or test in their names, or remove one.",
            )
        if folder := _image_folder(path, root, name):
            found[name] = SplitFiles(path, folder)
        else:  # COCO's annotations come in one archive, and each split's images in another
            doubts.append(
                Assumption(path, f"it is left out, as there is no folder {name}.", "add its images.")
            )
    if not found:
        raise InputError(
            root,
            "it has no annotations with a folder of their images.",
            f"for annotations/{kind}_train2017.json, unpack the images to train2017 or images/train2017.",
        )
    if (splits := _split_folders(root)).keys() & {entry.annotations.parent for entry in found.values()}:
        others = set(files.subfolders(root)) - {*splits, files.place(root, "annotations")}
        cause = "it is left out, as its folder's name is no split's."
        doubts += [
            Assumption(path, cause, "put train, val or test in the folder's name, if it belongs.")
            for path in _coco_files(map(files.children, sorted(others)))
        ]
    short = [re.sub(r"(?<=\D)\d{4}$", "", name).lower().replace("default", "train") for name in found]
    # With two years at hand the splits keep them, as one year's train holds images of another's val.
    names = short if len(set(short)) == len(short) else list(found)
    usual = split_names(set(names))
    return {usual[name]: entry for name, entry in zip(names, found.values(), strict=True)}, doubts
