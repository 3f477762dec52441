"""YOLO segmentation, as Ultralytics defines it: a text file of polygons for each image."""

import os
import re
from dataclasses import replace
from functools import partial
from pathlib import Path, PureWindowsPath
from typing import Any

import numpy as np

from scenelab.models.errors import InputError
from scenelab.models.images.labels import LabelMap
from scenelab.pipeline.formats.base import CLASS_TABLE, SPLIT_LIST, Format, Listing, Reading, Sample
from scenelab.pipeline.formats.decoding import photo_shape
from scenelab.pipeline.formats.description import read_text_yaml
from scenelab.pipeline.formats.labels.legend import after_background
from scenelab.pipeline.formats.labels.name_lists import numbered_names
from scenelab.pipeline.formats.labels.polygons import Outline, draw_instances, fill_through_pixels
from scenelab.pipeline.formats.problems import Assumption, BadAnnotation, Problem, UnknownValue, Unpaired
from scenelab.pipeline.formats.splitting import with_folder_splits
from scenelab.pipeline.formats.tree import files
from scenelab.pipeline.formats.tree.folders import Tree, split_and_name
from scenelab.pipeline.formats.tree.pairing import pair_labels
from scenelab.pipeline.formats.tree.split_lists import Finder, list_lines
from scenelab.pipeline.formats.tree.splits import named_split

SPLITS = ("train", "val", "test")
SMALLEST_MATRIX = 10  # rows, and columns
OVERHANG = 0.1  # tools let a polygon leave the image a little. Far more means that it is in pixels


def _settings_file(root: Path) -> Path | None:
    found = filter(Path.is_file, files.with_suffix(files.children(root), *files.YAML))
    return next((p for p in found if any(line.startswith(b"names") for line in _raw_lines(p))), None)


def _raw_lines(path: Path) -> list[bytes]:
    return files.read_bytes(path).removeprefix(b"\xef\xbb\xbf").splitlines()


def _below_folders(root: Path, name: str, at_any_depth: bool) -> list[Path]:
    """The files below NAME/ or <split>/NAME/. A settings file may name deeper ones."""
    folders = [files.place(folder, name) for folder in (root, *files.subfolders(root))]
    paths = [path for folder in folders if folder.is_dir() for path in files.walk(folder)]
    if paths or not at_any_depth:
        return paths
    return [path for path in files.walk(root) if name in files.below(path.parent, root).lower().split("/")]


def _label_files(root: Path) -> list[Path]:
    paths = _below_folders(root, "labels", _settings_file(root) is not None)
    if any(files.is_picture(path) or path.suffix.lower() == ".npy" for path in paths):
        return []
    return [path for path in files.with_suffix(paths, ".txt") if path.name.lower() != "classes.txt"]


def _matches(root: Path) -> bool:
    splits = [f for f in files.subfolders(root) if named_split(f.name) and files.child(f, "labels")]
    labels = _label_files(root) if _settings_file(root) or files.child(root, "labels") or splits[1:] else []
    return bool(labels) and not (os.path.isfile(labels[0]) and _is_matrix(labels[0]))


def _is_matrix(path: Path) -> bool:
    """A mask as text has many rows of one length, and no fractions. Its 0 and 1 could pass for polygons."""
    rows = [line.replace(b",", b" ").split() for line in _raw_lines(path) if line.strip()]
    if len(rows) < SMALLEST_MATRIX or set(map(len, rows)) != {len(rows[0])} or len(rows[0]) < SMALLEST_MATRIX:
        return False
    return all(re.fullmatch(rb"-?\d+(\.0*|(\.\d+)?e\+\d+)?", number) for number in set().union(*rows))


def _class_lists(root: Path, labels: set[Path]) -> dict[Path, Path]:
    """For each folder of labels, the nearest classes.txt. It is empty unless all have one."""
    top = files.place(root, "labels")
    lists = {}
    for folder in sorted({label.parent for label in labels}):
        above = [f for f in (folder, *folder.parents) if root in f.parents and f != top]
        found = next(filter(None, (files.child(f, "classes.txt") for f in (*above, root, top))), None)
        if found is None:
            return {}
        lists[folder] = found
    return lists


def _locate(root: Path, base: str, entry: str) -> Path | None:
    """Leading folders may be another computer's, but `valid/images` never falls back to `images`."""
    paths = (PureWindowsPath(files.plain_path(text)) for text in (base, entry))
    above, parts = ([part for part in path.parts if part not in ("..", path.anchor)] for path in paths)
    tails = [above[start:] + parts for start in range(len(above) + 1)]
    for start in range(1, len(parts)):
        is_all_images = parts[start:] == ["images"] and parts[start - 1].casefold() != root.name.casefold()
        if named_split(parts[start - 1]) and len(parts) - start <= 2:
            break
        tails += [] if is_all_images else [parts[start:]]
    return next((path for tail in tails if os.path.exists(path := files.place(root, *tail))), None)


def _stated_splits(
    root: Path, settings: dict[str, Any], origin: Path, images: list[Path]
) -> tuple[dict[Path, tuple[str, str]], list[Path], list[Problem]]:
    """Returns each image's split with the entry that reaches it, the lists that were read, and the faults."""
    stated: dict[Path, tuple[str, str]] = {}
    lists = []
    problems = list[Problem]()
    finder = Finder(root, [(image,) for image in images])
    for split in SPLITS:
        entries = settings.get(split) or []
        for entry in map(str, entries if isinstance(entries, list) else [entries]):
            if entry in ("null", "~"):
                continue
            if (found := _locate(root, str(settings.get("path", "")), entry)) is None:
                problems.append(_no_such_path(root, origin, split, entry, images))
                continue
            reached = files.walk(found) if found.is_dir() else []
            for line in [] if found.is_dir() else list_lines(found):
                matches = [images[place] for place in finder.find(line, found)]
                reached += matches
                if not matches:
                    cause = f"it lists {line}, and there is no such image."
                    problems.append(Unpaired(found, cause, "add it, or correct the line."))
            if found.is_file():
                lists.append(found)
            if shared := {stated[image][0] for image in reached if image in stated} - {split}:
                cause = f"`{split}` has images that `{min(shared)}` has too, and they stay only there."
                problems.append(Assumption(origin, cause, f"give `{split}` images of its own."))
            stated = dict.fromkeys(reached, (split, f"{entry} in {origin.name}")) | stated
    return stated, lists, problems


def _no_such_path(root: Path, origin: Path, split: str, entry: str, images: list[Path]) -> Unpaired:
    folders = sorted({files.below(image.parent, root) for image in images})
    likely = [folder for folder in folders if split in map(named_split, folder.split("/"))]
    fix = f"did you mean `{split}: {likely[0]}`?" if likely else f"correct `{split}`, or remove that line."
    return Unpaired(origin, f"`{split}` names {entry}, which is not there.", fix)


def _draw(path: Path, image: Path, indices: dict[int, int], exif: str | None, on_top: str | None) -> LabelMap:
    size = photo_shape(image, files.read_bytes(image), exif)
    outlines = []
    for number, line in enumerate(files.read_text(path).splitlines() if path != image else [], 1):
        if line.strip():
            index, points = _parse(line, f"line {number}", path, indices)
            outlines.append(Outline(number, index, False, fill_through_pixels(points * size[::-1], size)))
    return draw_instances(path, outlines, size, on_top)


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
    labels = set(_label_files(root))
    description = reading.description
    if "kpt_shape" in settings:
        raise InputError(origin, "it describes poses.", "export the labels for segmentation.")
    if settings or description.class_of:
        description.refuse_classes("YOLO's classes are numbered by `names` in data.yaml")
    lists = {} if description.names or settings.get("names") else _class_lists(root, labels)
    if not (lists or description.names or settings.get("names")):
        fix = "write a line such as `names: [cat, dog]`, in the order of their numbers."
        raise InputError(origin or root / "data.yaml", "it does not name the classes.", fix)
    names: dict[Path | None, dict[int, str]] = {path: numbered_names(path) for path in lists.values()}
    names = names or {None: numbered_names(origin) if origin else dict(enumerate(description.names))}
    classes = after_background(name for numbered in names.values() for name in numbered.values())
    indices = {
        path: {number: classes.index(name) if name in classes else 0 for number, name in numbered.items()}
        for path, numbered in names.items()
    }
    images = [p for p in _below_folders(root, "images", origin is not None) if not files.is_sidecar(p)]
    stated, split_lists, problems = _stated_splits(root, settings, origin, images) if origin else ({}, [], [])

    tree = Tree(root, [*images, *sorted(labels)])
    pairs, lone, unpaired = pair_labels(*tree.named(labels.__contains__))
    entries = [*pairs, *((key, image, image) for key, image in lone)]
    samples = []
    aside = dict[Path, str]()
    for key, image, label in entries:
        file_indices = indices.get(lists.get(label.parent), {})  # an image without a label file needs none
        read = partial(
            _draw, image=image, indices=file_indices, exif=description.exif, on_top=description.on_top
        )
        sample = Sample(*split_and_name(key), image, label, read)
        if image in stated:
            split, reason = stated[image]
            samples.append(
                replace(sample, split=split, id=sample.id if split == sample.split else key, origin=reason)
            )
        elif stated:
            aside |= dict.fromkeys((image, label), "the settings put it in no split")
        else:
            samples.append(sample)
    if not stated:
        samples, doubts = with_folder_splits(tree, samples)
        problems += doubts
    if left_out := len(entries) - len(samples):
        problems.append(
            Assumption(origin, f"it puts {left_out} images in no split, so they are left out.", "add them.")
        )
    if empty := [sample.image for sample in samples if sample.label == sample.image]:
        cause = f"an image without a label file is all background, as in YOLO (images: {len(empty)})."
        problems.append(Assumption(empty[0], cause, "remove those that were never labelled."))
    tables = filter(None, [*lists.values(), origin])
    return Listing(
        classes,
        samples,
        problems=problems + unpaired,
        needs_validation=True,
        other_files=dict.fromkeys(split_lists, SPLIT_LIST) | dict.fromkeys(tables, CLASS_TABLE),
        set_aside=aside,
        has_stated_splits=len({split for split, _ in stated.values()}) > 1,
    )


YOLO = Format(
    "data.yaml, images/ and labels/ with NAME.txt", _matches, _list, has_masks=False, takes_lists=True
)
