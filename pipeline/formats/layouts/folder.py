"""The plain layout: images/<split>/NAME.*, labels/<split>/NAME.png and classes.txt."""

from pathlib import Path

from scenelab.models.errors import InputError
from scenelab.pipeline.formats.base import Format, Listing, Reading, Sample
from scenelab.pipeline.formats.labels.class_tables import class_files
from scenelab.pipeline.formats.labels.folder_legends import folder_legends
from scenelab.pipeline.formats.problems import Unpaired
from scenelab.pipeline.formats.tree import files
from scenelab.pipeline.formats.tree.pairing import pair_folders
from scenelab.pipeline.formats.tree.splits import SPLIT_WORDS, split_names


def _matches(root: Path) -> bool:
    images, labels = (files.place(root, name) for name in ("images", "labels"))
    if not images.is_dir() or not labels.is_dir():
        return False
    has_splits = any(folder.name.lower() in SPLIT_WORDS for folder in files.subfolders(images))
    return has_splits and any(map(files.is_picture, files.walk(labels)))


def _list(root: Path, reading: Reading) -> Listing:
    pairs, problems = pair_folders(files.place(root, "images"), files.place(root, "labels"))
    folders = {root, files.place(root, "labels"), *(pair.label.parent for pair in pairs)}
    if not reading.description.names and not any(map(class_files, folders)):
        raise InputError(
            root / "classes.txt", "no such file.", "list the class names in it, one a line, from index 0."
        )
    legends = folder_legends(root, [pair.label for pair in pairs], reading)
    samples = []
    splits = split_names({pair.id.partition("/")[0] for pair in pairs if "/" in pair.id})
    for key, image, label in pairs:
        split, _, name = key.partition("/")
        if name:
            samples.append(
                Sample(
                    splits[split],
                    name,
                    image,
                    label,
                    legends.reader(label),
                    origin=f"the folder images/{split}",
                )
            )
        else:
            problems.append(
                Unpaired(
                    image, "it is in no split.", "move it to images/train, and its label to labels/train."
                )
            )
    return legends.with_samples(samples, problems, needs_validation=False)


FOLDER = Format("images/<split>/, labels/<split>/ and classes.txt", _matches, _list, takes_lists=True)
