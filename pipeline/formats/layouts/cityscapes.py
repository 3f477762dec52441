"""Cityscapes (Cordts et al.): the fine annotations, as the 19 classes of its benchmark."""

import re
from dataclasses import replace
from functools import partial
from pathlib import Path

from scenelab.models.images.labels import VOID, Colour
from scenelab.pipeline.formats.base import Format, Listing, Reading, Sample
from scenelab.pipeline.formats.description import MaskValue
from scenelab.pipeline.formats.labels.class_tables import stated_legend
from scenelab.pipeline.formats.labels.folder_legends import with_legends
from scenelab.pipeline.formats.labels.legend import Legend
from scenelab.pipeline.formats.labels.masks import read_mask
from scenelab.pipeline.formats.problems import Assumption, Problem, borrowed_names
from scenelab.pipeline.formats.tree import files
from scenelab.pipeline.formats.tree.pairing import Named, named, pair

# In the order of their trainIds, each with its labelId and its colour. The other labelIds, to 33, are void.
CLASSES: dict[str, tuple[int, Colour]] = {
    "road": (7, (128, 64, 128)),
    "sidewalk": (8, (244, 35, 232)),
    "building": (11, (70, 70, 70)),
    "wall": (12, (102, 102, 156)),
    "fence": (13, (190, 153, 153)),
    "pole": (17, (153, 153, 153)),
    "traffic light": (19, (250, 170, 30)),
    "traffic sign": (20, (220, 220, 0)),
    "vegetation": (21, (107, 142, 35)),
    "terrain": (22, (152, 251, 152)),
    "sky": (23, (70, 130, 180)),
    "person": (24, (220, 20, 60)),
    "rider": (25, (255, 0, 0)),
    "car": (26, (0, 0, 142)),
    "truck": (27, (0, 0, 70)),
    "bus": (28, (0, 60, 100)),
    "train": (31, (0, 80, 100)),
    "motorcycle": (32, (0, 0, 230)),
    "bicycle": (33, (119, 11, 32)),
}
_IDS: dict[MaskValue, int] = {label_id: index for index, (label_id, _) in enumerate(CLASSES.values())}
_LEGENDS = {
    "_gtfine_labelids": Legend(list(CLASSES), dict.fromkeys(list[MaskValue](range(34)), VOID) | _IDS),
    "_gtfine_labeltrainids": Legend.numbered(list(CLASSES)),
}
_FRAME = re.compile(r"_\d{6}_\d{6}$")
_OTHER_FORM = re.compile("_gtFine_(color|polygons|(label|instance)(Train)?Ids)$", re.IGNORECASE)


def _folder(root: Path, name: str) -> Path | None:
    """Each of the two archives may have been unpacked into a folder named after it."""
    return files.child(root, name) or files.child(files.place(root, f"{name}_trainvaltest"), name)


def _ending_in(folder: Path, ending: str) -> Named:
    found = named(files.files_under(folder), folder)
    return [(key[: -len(ending)], path) for key, path in found if key.lower().endswith(ending)]


def _list(root: Path, reading: Reading) -> Listing:
    images, masks = (_folder(root, name) or root / name for name in ("leftImg8bit", "gtFine"))
    # A whole set of trainIds was made for training. Values in dataset.yaml are labelIds.
    endings = list(_LEGENDS)[:: 1 if reading.description.class_of else -1]
    ending = max(endings, key=lambda ending: len(_ending_in(masks, ending)))
    pairs, problems = pair(_ending_in(images, "_leftimg8bit"), _ending_in(masks, ending))
    stated = stated_legend(root)
    samples = []
    for key, image, label in pairs:
        split = key.partition("/")[0] if "/" in key else ""
        origin = split and f"the folder {images.name}/{split}"
        samples.append(Sample(split.lower() or "train", key.rpartition("/")[2], image, label, origin=origin))
    # A list of Cityscapes' own classes says nothing new, and may not fit the labelIds.
    if stated and len(set(stated.classes) & CLASSES.keys()) < len(CLASSES) - 2:
        listing = with_legends(root, samples, problems, reading)
    else:
        legend = _LEGENDS[ending].described(reading.description)
        read = partial(read_mask, legend=legend)
        listing = Listing(legend.classes, [replace(s, read_label=read) for s in samples], problems=problems)
        if not reading.description.names:
            listing = replace(listing, palette=[rgb for _, rgb in CLASSES.values()], names_from="Cityscapes")
            problems += [borrowed_names(root, "Cityscapes")] * any(not _FRAME.search(p.id) for p in pairs)
    samples = listing.samples
    aside = {path: "another form of a label" for path in files.walk(masks) if _OTHER_FORM.search(path.stem)}
    test = [sample for sample in samples if sample.split == "test"]
    if test and all(map(_is_withheld, test[:2])):
        samples = [sample for sample in samples if sample.split != "test"]
        aside |= {path: "its split's labels are withheld" for sample in test for path in sample.files}
        cause = "these labels are withheld, so the split is left out."
        listing.problems.append(Assumption(masks / "test", cause, "evaluate on val."))
    return replace(listing, samples=samples, set_aside=aside, needs_validation=False)


def _is_withheld(sample: Sample) -> bool:
    try:
        return bool((sample.read_label(sample.label) == VOID).all())
    except Problem:
        return False  # reported when the sample is read


CITYSCAPES = Format(
    "leftImg8bit/ and gtFine/", lambda root: all(_folder(root, n) for n in ("leftImg8bit", "gtFine")), _list
)
