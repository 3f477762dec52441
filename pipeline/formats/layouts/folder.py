"""The plain layout: images/<split>/NAME.*, labels/<split>/NAME.png and classes.txt."""

from dataclasses import replace
from pathlib import Path

from scenelab.models.errors import InputError
from scenelab.pipeline.formats.base import Format, Listing, Reading, Sample
from scenelab.pipeline.formats.labels.class_tables import class_files
from scenelab.pipeline.formats.labels.folder_legends import with_legends
from scenelab.pipeline.formats.problems import Problem, Unpaired
from scenelab.pipeline.formats.tree import files
from scenelab.pipeline.formats.tree.pairing import pair_folders
from scenelab.pipeline.formats.tree.splits import SPLIT_WORDS, split_names


def _matches(root: Path) -> bool:
    images, labels = (files.place(root, name) for name in ("images", "labels"))
    if not images.is_dir() or not labels.is_dir():
        return False
    has_splits = any(folder.name.lower() in SPLIT_WORDS for folder in files.subfolders(images))
    return has_splits and any(map(files.is_picture, files.walk(labels)))


def in_split_folders(images: Path, labels: Path) -> tuple[list[Sample], list[Problem]]:
    """Pairs two folders whose subfolders are the splits."""
    pairs, problems = pair_folders(images, labels)
    splits = split_names({pair.id.partition("/")[0] for pair in pairs if "/" in pair.id})
    samples = []
    for key, image, label in pairs:
        split, _, name = key.partition("/")
        if name:
            samples.append(Sample(splits[split], name, image, label, origin=f"the folder images/{split}"))
        else:
            fix = f"move it to images/train, and its label to {labels.name}/train."
            problems.append(Unpaired(image, "it is in no split.", fix))
    return samples, problems


def _list(root: Path, reading: Reading) -> Listing:
    samples, problems = in_split_folders(files.place(root, "images"), labels := files.place(root, "labels"))
    folders = {root, labels, *(sample.label.parent for sample in samples)}
    if not reading.description.names and not any(map(class_files, folders)):
        fix = "list the class names in it, one a line, from index 0."
        raise InputError(root / "classes.txt", "no such file.", fix)
    return replace(with_legends(root, samples, problems, reading), needs_validation=False)


FOLDER = Format("images/<split>/, labels/<split>/ and classes.txt", _matches, _list, takes_lists=True)
