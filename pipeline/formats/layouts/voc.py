"""Pascal VOC (Everingham et al.), and CVAT's export in its shape."""

import re
from dataclasses import replace
from functools import partial
from pathlib import Path

from scenelab.models.images.labels import VOID, Colour
from scenelab.pipeline.formats.base import SPLIT_LIST, Format, Listing, Reading, Sample
from scenelab.pipeline.formats.labels.folder_legends import with_legends
from scenelab.pipeline.formats.labels.legend import Legend
from scenelab.pipeline.formats.problems import Assumption, Unpaired, borrowed_names
from scenelab.pipeline.formats.splitting import place_by_lists, with_folder_splits
from scenelab.pipeline.formats.tree import files
from scenelab.pipeline.formats.tree.folders import Tree
from scenelab.pipeline.formats.tree.pairing import named, pair_labels, without_label
from scenelab.pipeline.formats.tree.split_lists import Entry, Finder, list_lines
from scenelab.pipeline.formats.tree.splits import named_split

_NAMES = """background aeroplane bicycle bird boat bottle bus car cat chair cow diningtable dog horse
motorbike person pottedplant sheep sofa train tvmonitor"""
CLASSES = _NAMES.split()
_OTHER_TASKS = ("Annotations", "SegmentationObject", "ImageSets/Action", "ImageSets/Layout")
_MASK_FOLDER = re.compile("SegmentationClass(png|npy|aug|raw)?", re.IGNORECASE)


def voc_colour(index: int) -> Colour:
    """The bits of a class's index go to red, green and blue in turn, each from its highest bit down."""
    red, green, blue = (sum((index >> 3 * n + part & 1) << 7 - n for n in range(3)) for part in range(3))
    return red, green, blue


def _legend(stated: Legend | None, names: list[str]) -> Legend:
    """Without a table of its own, a class has its index and VOC's colour for that index."""
    if stated and stated.colours:
        return stated
    legend = Legend.numbered(names) if names else stated or Legend.numbered(CLASSES)
    values = {255: VOID} | legend.values
    colours = {voc_colour(value): index for value, index in values.items() if 0 <= value < 256}
    return Legend(legend.classes, dict([*colours.items(), *values.items()]))


def _mask_folders(root: Path) -> list[Path]:
    """Converters add folders such as SegmentationClassPNG. The first that holds pictures comes first."""
    found = [f for f in files.subfolders(root) if _MASK_FOLDER.fullmatch(f.name)]
    return sorted(found, key=lambda f: len(found) > 1 and not any(map(files.is_picture, files.walk(f))))


def _lists(root: Path) -> dict[Path, list[Entry]]:
    folder = files.place(root, "ImageSets", "Segmentation")
    paths = files.with_suffix(files.children(folder), ".txt") if folder.is_dir() else []
    splits = {path: named_split(path.stem.lower().replace("default", "train")) for path in paths}
    return {
        path: [Entry(split or files.plain_text(path.stem), line) for line in list_lines(path)]
        for path, split in splits.items()
    }


def _list(root: Path, reading: Reading) -> Listing:
    images = files.place(root, "JPEGImages")
    masks, *other_forms = _mask_folders(root)
    pairs, lone, problems = pair_labels(
        named(files.files_under(images), images), named(files.masks_under(masks), masks)
    )
    lists = {} if reading.description.splits else _lists(root)
    finder = Finder(root, [*(pair[1:] for pair in pairs), *((path,) for _, path in lone)])
    placed, missing, doubts = place_by_lists(lists, finder)
    samples = []
    has_lists = any(lists.values())
    for place, (key, image, label) in enumerate(pairs):
        if place in placed:
            split, listed_in = placed[place]
            origin = f"the list {files.below(listed_in, root)}"
            samples.append(Sample(split, key, image, label, origin=origin))
        elif has_lists:
            cause = "no list in ImageSets/Segmentation names it."
            problems.append(Unpaired(label, cause, "add it to one, or remove it."))
        else:
            samples.append(Sample("train", key, image, label))
    # VOC's other tasks share JPEGImages, and its test labels are withheld.
    withheld = {"test"} - {sample.split for sample in samples}
    aside = {files.place(root, *n.split("/")): "it belongs to another of VOC's tasks" for n in _OTHER_TASKS}
    for place, (_, path) in enumerate(lone, len(pairs)):
        if not has_lists or (place in placed and placed[place][0] not in withheld):
            problems.append(without_label(path))
        aside[path] = "it has no mask, as in VOC's other tasks and its test split"
    problems += [problem for split, problem in missing if split not in withheld]
    if absent := [problem for split, problem in missing if split in withheld]:
        cause = f"it is left out, as its images are not there (images: {len(absent)})."
        doubts.append(Assumption(absent[0].subject, cause, "add them with their masks, or remove the list."))
    if has_lists:
        aside[files.place(root, "ImageSets")] = "only the lists in ImageSets/Segmentation are read"
    other_forms += [*root.glob("Segmentation*Visualization"), *root.glob("SegmentationObject?*")]
    for folder in other_forms:
        if not folder.name.lower().endswith("aug"):  # which holds further masks, and so deserves a warning
            aside[folder] = f"{masks.name} is read in its place"
    if not has_lists:
        samples, unclear = with_folder_splits(Tree.of([sample.image for sample in samples]), samples)
        doubts += unclear
    complete = partial(_legend, names=reading.description.names)
    listing = with_legends(root, samples, problems + doubts, reading, complete)
    names_from = "Pascal VOC" if listing.classes == CLASSES else None
    if names_from and not all(re.fullmatch(r"20\d\d_\d{6}|\d{6}", pair.id) for pair in pairs):
        listing.problems.append(borrowed_names(root, names_from))
    listing.other_files.update(dict.fromkeys(lists, SPLIT_LIST))
    return replace(listing, set_aside=aside, has_stated_splits=has_lists, names_from=names_from)


VOC = Format(
    "JPEGImages/, SegmentationClass/, and optionally ImageSets/ and labelmap.txt",
    lambda root: bool(_mask_folders(root)),
    _list,
    takes_lists=True,
)
