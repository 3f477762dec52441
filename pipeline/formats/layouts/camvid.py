"""CamVid (Brostow, Fauqueur and Cipolla): SegNet's index labels, and the original colour labels."""

import re
from dataclasses import replace
from functools import partial
from pathlib import Path

from scenelab.models.images.labels import VOID, Colour
from scenelab.pipeline.formats.base import CLASS_TABLE, Format, Listing, Reading, Sample
from scenelab.pipeline.formats.description import MaskValue
from scenelab.pipeline.formats.labels.class_tables import read_class_file, stated_legend
from scenelab.pipeline.formats.labels.legend import Legend
from scenelab.pipeline.formats.labels.masks import read_mask
from scenelab.pipeline.formats.labels.readings import infer_legend
from scenelab.pipeline.formats.problems import borrowed_names
from scenelab.pipeline.formats.tree import files
from scenelab.pipeline.formats.tree.pairing import pair, pair_folders

SPLITS = ("train", "val", "test")
_FRAME = re.compile("(0001TP|0006R0|0016E5|Seq05VD)_")

# The 11 classes, each with its usual colour and the original classes that it gathers. The rest are void.
CLASSES: dict[str, tuple[Colour, tuple[str, ...]]] = {
    "Sky": ((128, 128, 128), ("Sky",)),
    "Building": ((128, 0, 0), ("Building", "Wall", "Archway", "Bridge", "Tunnel")),
    "Pole": ((192, 192, 128), ("Column_Pole", "TrafficCone")),
    "Road": ((128, 64, 128), ("Road", "LaneMkgsDriv", "LaneMkgsNonDriv", "RoadShoulder")),
    "Pavement": ((60, 40, 222), ("Sidewalk", "ParkingBlock")),
    "Tree": ((128, 128, 0), ("Tree", "VegetationMisc")),
    "SignSymbol": ((192, 128, 128), ("SignSymbol", "TrafficLight", "Misc_Text")),
    "Fence": ((64, 64, 128), ("Fence",)),
    "Car": ((64, 0, 128), ("Car", "SUVPickupTruck", "Truck_Bus")),
    "Pedestrian": ((64, 64, 0), ("Pedestrian",)),
    "Bicyclist": ((0, 128, 192), ("Bicyclist", "MotorcycleScooter")),
}
VOID_CLASSES = ("Void", "OtherMoving", "Child", "Train", "CartLuggagePram", "Animal")
PALETTE = [colour for colour, _ in CLASSES.values()]
_GROUPS = {name: index for index, (_, names) in enumerate(CLASSES.values()) for name in names}
_GROUPS |= dict.fromkeys(VOID_CLASSES, VOID)


def standard_split(frame: str) -> str:
    """Returns a frame's part of the usual split into 367, 101 and 233, by its name."""
    match = re.fullmatch(r"(0001TP|0016E5|Seq05VD)_f?(\d+)", Path(frame).name)
    sequence, number = (match[1], int(match[2])) if match else ("", 0)
    if sequence == "Seq05VD" or (sequence == "0001TP" and number >= 8550):
        return "test"
    return "val" if sequence == "0016E5" and 7959 <= number <= 8159 else "train"


def _has_index_labels(root: Path) -> bool:
    """With a list of other classes, it is a user's own data in CamVid's shape, which `masks` reads."""
    if not any(files.child(root, f"{split}annot") for split in SPLITS):
        return False
    stated = stated_legend(root)
    return stated is None or (
        [name.title() for name in stated.classes[:2]] == list(CLASSES)[:2] and len(stated.classes) in (11, 12)
    )


def _list_index_labels(root: Path, reading: Reading) -> Listing:
    # The list files are not read, as they repeat the folders.
    stated = Legend.numbered(list(CLASSES), void=[11])
    legend = stated.described(reading.description)
    samples = []
    problems = []
    for split in SPLITS:
        images, labels = (files.place(root, name) for name in (split, f"{split}annot"))
        if images.exists() or labels.exists():
            pairs, unpaired = pair_folders(images, labels)
            samples += [Sample(split, *entry, origin=f"the folder {images.name}") for entry in pairs]
            problems += unpaired
    if not all(_FRAME.match(sample.image.name) for sample in samples):
        legend, doubts = infer_legend(stated, [sample.label for sample in samples], reading)
        problems += doubts + ([] if reading.description.names else [borrowed_names(root, "CamVid")])
    read = partial(read_mask, legend=legend)
    samples = [replace(sample, read_label=read) for sample in samples]
    return Listing(legend.classes, samples, None if reading.description.names else PALETTE, problems)


def _has_colour_labels(root: Path) -> bool:
    """A table of other classes under this name belongs to the layout `masks`."""
    table = files.child(root, "label_colors.txt")
    names = set(read_class_file(table).classes) if table else set()
    return names <= _GROUPS.keys() and "LaneMkgsDriv" in names


def _list_colour_labels(root: Path, reading: Reading) -> Listing:
    table = read_class_file(path := files.place(root, "label_colors.txt"))
    index_of: dict[MaskValue, int] = {
        colour: _GROUPS[table.classes[index]] for colour, index in table.colours.items()
    }
    legend = Legend(list(CLASSES), index_of).described(reading.description)
    read = partial(read_mask, legend=legend)
    # Frames and labels come as two archives, so they are paired by name wherever they were unpacked.
    pictures = [(files.plain_text(path.stem), path) for path in files.walk(root) if files.is_picture(path)]
    frames, labels = ([p for p in pictures if p[0].upper().endswith("_L") == side] for side in (False, True))
    pairs, problems = pair(frames, labels)
    origin = "the frames' names, as in the usual split"
    samples = [Sample(standard_split(found.id), *found, read, origin=origin) for found in pairs]
    palette = None if reading.description.names else PALETTE
    return Listing(legend.classes, samples, palette, problems, other_files={path: CLASS_TABLE})


CAMVID = Format(
    "train/ and trainannot/, and likewise for val and test", _has_index_labels, _list_index_labels
)
CAMVID_COLOUR = Format("label_colors.txt, NAME.png and NAME_L.png", _has_colour_labels, _list_colour_labels)
