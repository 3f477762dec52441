"""YOLO segmentation, as Ultralytics defines it: a text file of polygons for each image."""

from functools import partial
from pathlib import Path, PureWindowsPath
from typing import Any

import numpy as np

from scenelab.models.errors import InputError
from scenelab.models.labels import LabelMap
from scenelab.pipeline.formats.base import Format, Listing, Reading, Sample
from scenelab.pipeline.formats.decoding import open_photo
from scenelab.pipeline.formats.description import read_text_yaml
from scenelab.pipeline.formats.labels.polygons import Outline, draw_instances
from scenelab.pipeline.formats.layouts.loose import Tree, split_and_name
from scenelab.pipeline.formats.problems import Assumption, BadAnnotation, Problem, UnknownValue
from scenelab.pipeline.formats.tree import files
from scenelab.pipeline.formats.tree.pairing import pair_labels

SPLITS = ("train", "val", "test")
OVERHANG = 0.1  # tools let a polygon leave the image a little. Far more means that it is in pixels


def _settings_file(root: Path) -> Path | None:
    found = [
        path for path in files.children(root) if path.suffix.lower() in (".yaml", ".yml") and path.is_file()
    ]
    return next((p for p in found if any(line.startswith(b"names") for line in _raw_lines(p))), None)


def _raw_lines(path: Path) -> list[bytes]:
    return files.read_bytes(path).removeprefix(b"\xef\xbb\xbf").splitlines()


def _label_files(root: Path) -> list[Path]:
    """Below labels/, or <split>/labels/."""
    folders = [files.place(folder, "labels") for folder in (root, *files.subfolders(root))]
    paths = [path for folder in folders if folder.is_dir() for path in files.walk(folder)]
    if any(map(files.is_picture, paths)):
        return []
    return [path for path in files.with_suffix(paths, ".txt") if path.name.lower() != "classes.txt"]


def _matches(root: Path) -> bool:
    return bool((_settings_file(root) or files.child(root, "labels")) and _label_files(root))


def _names(root: Path, settings: dict[str, Any], origin: Path | None, reading: Reading) -> dict[int, str]:
    description = reading.description
    if "kpt_shape" in settings:
        raise InputError(origin, "it describes poses.", "export the labels for segmentation.")
    if settings or description.class_of:
        description.refuse_classes("YOLO's classes are numbered by `names` in data.yaml")
    names = description.names or settings.get("names")
    if not names and (
        listed := files.child(root, "classes.txt") or files.child(files.place(root, "labels"), "classes.txt")
    ):
        names, origin = files.read_lines(listed), listed
    if isinstance(names, list):
        names = {str(number): name for number, name in enumerate(names)}
    if (
        not names
        or not isinstance(names, dict)
        or not all(k.isdecimal() and v and isinstance(v, str) for k, v in names.items())
    ):
        raise InputError(
            origin or root / "data.yaml",
            "it does not name the classes.",
            "write a line such as `names: [cat, dog]`, in the order of their numbers.",
        )
    return dict(sorted((int(number), name.strip()) for number, name in names.items()))


def _locate(root: Path, entry: str) -> Path | None:
    """Paths are often another computer's, so leading folders are dropped until the rest is below `root`."""
    parts = [
        part
        for part in PureWindowsPath(entry).parts
        if part not in ("..", "\\", PureWindowsPath(entry).anchor)
    ]
    tails = (parts[start:] for start in range(len(parts)))
    return next((path for tail in tails if (path := files.place(root, *tail)).exists()), None)


def _stated_splits(
    root: Path, settings: dict[str, Any], origin: Path
) -> tuple[dict[Path, str], list[Problem]]:
    """The split of each image that the settings reach. If `val` is `train` again, there is none."""
    splits: dict[Path, str] = {}
    doubts: list[Problem] = []
    for split in SPLITS:
        entries = settings.get(split) or []
        for entry in map(str, entries if isinstance(entries, list) else [entries]):
            if (found := _locate(root, entry)) is None:
                doubts.append(
                    Assumption(origin, f"{entry} is not there, so it is left out.", f"correct `{split}`.")
                )
                continue
            images = (
                files.walk(found)
                if found.is_dir()
                else [_locate(root, line) for line in files.read_lines(found)]
            )
            splits = dict.fromkeys(filter(None, images), split) | splits
    return splits, doubts


def _draw(path: Path, image: Path, indices: dict[int, int]) -> LabelMap:
    width, height = open_photo(image, files.read_bytes(image)).size
    outlines = []
    for number, line in enumerate(files.read_text(path).splitlines() if path != image else [], 1):
        if line.strip():
            index, points = _parse(line, f"line {number}", path, indices)
            outlines.append(Outline(number, index, False, [(points * (width, height)).ravel().tolist()]))
    return draw_instances(path, outlines, (height, width))


def _parse(line: str, place: str, path: Path, indices: dict[int, int]) -> tuple[int, np.ndarray]:
    try:
        label, *numbers = map(float, line.split())
    except ValueError as error:
        raise BadAnnotation(path, f"{place} holds more than numbers.", "export the labels again.") from error
    if label not in indices:
        raise UnknownValue(path, f"{place} has the class {label:g}, which has no name.", "add it to `names`.")
    if len(numbers) < 6 or len(numbers) % 2:
        what = "a box" if len(numbers) == 4 else "no polygon"
        raise BadAnnotation(
            path, f"{place} is {what}.", "export for segmentation: a class, then three or more x y."
        )
    points = np.reshape(numbers, (-1, 2))
    if not (np.abs(points - 0.5) <= 0.5 + OVERHANG).all():
        raise BadAnnotation(
            path, f"{place} leaves the range 0 to 1.", "divide x by the width, and y by the height."
        )
    return indices[int(label)], points


def _list(root: Path, reading: Reading) -> Listing:
    origin = _settings_file(root)
    settings = read_text_yaml(origin) if origin else {}
    names = _names(root, settings, origin, reading)
    classes = list(dict.fromkeys(["background", *names.values()]))
    positions = {name: index for index, name in enumerate(classes)}
    indices = {number: positions[name] for number, name in names.items()}
    stated, problems = _stated_splits(root, settings, origin) if origin else ({}, [])

    labels = set(_label_files(root))
    folders = [files.place(folder, "images") for folder in (root, *files.subfolders(root))]
    images = [path for folder in folders if folder.is_dir() for path in files.files_under(folder)]
    pairs, lone, unpaired = pair_labels(*Tree(root, [*images, *sorted(labels)]).named(labels.__contains__))
    entries = [*pairs, *((key, image, image) for key, image in lone)]
    samples = []
    for key, image, label in entries:
        if not stated or image in stated:
            split, name = split_and_name(key)
            split, name = (split, name) if stated.get(image, split) == split else (stated[image], key)
            samples.append(Sample(split, name, image, label, partial(_draw, image=image, indices=indices)))
    if left_out := len(entries) - len(samples):
        problems.append(
            Assumption(origin, f"it puts {left_out} images in no split, so they are left out.", "add them.")
        )
    if empty := [sample.image for sample in samples if sample.label == sample.image]:
        problems.append(
            Assumption(
                empty[0],
                f"an image without a label file is all background, as in YOLO (images: {len(empty)}).",
                "remove those that were never labelled.",
            )
        )
    return Listing(classes, samples, problems=problems + unpaired, needs_validation=True)


YOLO = Format("data.yaml, images/ and labels/ with NAME.txt", _matches, _list, has_masks=False)
