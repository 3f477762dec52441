"""Pascal VOC (Everingham et al.), and CVAT's export in its shape."""

import re
from functools import partial
from pathlib import Path, PureWindowsPath

from scenelab.models.labels import VOID, Colour
from scenelab.pipeline.formats.base import Format, Listing, Reading, Sample
from scenelab.pipeline.formats.description import MaskValue
from scenelab.pipeline.formats.labels.class_tables import stated_legend
from scenelab.pipeline.formats.labels.legend import Legend
from scenelab.pipeline.formats.labels.masks import read_mask
from scenelab.pipeline.formats.labels.survey import own_legend
from scenelab.pipeline.formats.problems import Assumption, Problem, Unpaired
from scenelab.pipeline.formats.tree import files
from scenelab.pipeline.formats.tree.pairing import named, pair_labels, without_label
from scenelab.pipeline.formats.tree.splits import SPLIT_WORDS

CLASSES = [
    "background",
    "aeroplane",
    "bicycle",
    "bird",
    "boat",
    "bottle",
    "bus",
    "car",
    "cat",
    "chair",
    "cow",
    "diningtable",
    "dog",
    "horse",
    "motorbike",
    "person",
    "pottedplant",
    "sheep",
    "sofa",
    "train",
    "tvmonitor",
]
_ALL_IMAGES = ("trainval", "default")  # lists that are no split: VOC's union, and CVAT's only one


def _colour(index: int) -> Colour:
    """The index's bits go to red, green and blue in turn, each from its highest bit down."""
    red, green, blue = (sum((index >> 3 * n + part & 1) << 7 - n for n in range(3)) for part in range(3))
    return red, green, blue


def _legend(root: Path, reading: Reading) -> Legend:
    """Without a table of its own, a class has its index and VOC's colour for that index."""
    stated = stated_legend([root])
    if stated and stated.colours:
        return stated
    names = reading.description.names
    legend = Legend.numbered(names) if names else stated or Legend.numbered(CLASSES)
    values = {255: VOID} | legend.values
    colours: dict[MaskValue, int] = {_colour(value): index for value, index in values.items()}
    return Legend(legend.classes, colours | dict(values.items()))


def _read_lists(root: Path) -> tuple[dict[str, tuple[str, Path]], list[Problem]]:
    """The split and the list file of each listed name."""
    folder = files.place(root, "ImageSets", "Segmentation")
    lists = files.with_suffix(files.children(folder), ".txt") if folder.is_dir() else []
    listed: dict[str, tuple[str, Path]] = {}
    problems: list[Problem] = []
    # Lists such as trainaug repeat train's names, so the usual splits go first.
    for path in sorted(
        lists, key=lambda p: (p.stem.lower() in _ALL_IMAGES, p.stem.lower() not in SPLIT_WORDS)
    ):
        stem = path.stem.lower()
        split = "train" if stem in _ALL_IMAGES else SPLIT_WORDS.get(stem, files.plain_text(path.stem))
        for line in files.read_lines(path):
            name = files.plain_text(PureWindowsPath(line).as_posix()).casefold()
            first, _ = listed.setdefault(name, (split, path))
            if first != split and stem in SPLIT_WORDS:
                problems.append(
                    Assumption(path, f"{line} is in {first} too, and stays only there.", "list it once.")
                )
    return listed, problems


def _list(root: Path, reading: Reading) -> Listing:
    folders = [files.place(root, name) for name in ("JPEGImages", "SegmentationClass")]
    images, masks = (named(files.files_under(folder), folder) for folder in folders)
    pairs, lone, problems = pair_labels(images, masks)
    listed, doubts = _read_lists(root)
    legend, unclear = own_legend(_legend(root, reading), [pair.label for pair in pairs], reading)
    if legend.classes == CLASSES and not all(re.fullmatch(r"20\d\d_\d{6}|\d{6}", pair.id) for pair in pairs):
        doubts.append(Assumption(root, "the classes get VOC's names.", "list your own in classes.txt."))
    read, samples = partial(read_mask, legend=legend), []
    for key, image, label in pairs:
        if listed and key.casefold() not in listed:
            problems.append(
                Unpaired(label, "no list in ImageSets/Segmentation names it.", "add it to one, or remove it.")
            )
        else:
            samples.append(Sample(listed[key.casefold()][0] if listed else "train", key, image, label, read))
    # VOC's other tasks share JPEGImages, and its test labels are withheld.
    withheld = {"test"} - {sample.split for sample in samples}
    expected = {name: entry for name, entry in listed.items() if entry[0] not in withheld}
    problems += [without_label(path) for key, path in lone if not listed or key.casefold() in expected]
    present = {key.casefold() for key, _ in (*images, *masks)}
    problems += [
        Unpaired(path, f"it lists {name}, which has no image and no mask.", "add both, or remove the line.")
        for name, (_, path) in expected.items()
        if name not in present
    ]
    return Listing(
        legend.classes, samples, legend.palette(), problems + doubts + unclear, needs_validation=True
    )


VOC = Format(
    "JPEGImages/, SegmentationClass/, and optionally ImageSets/ and labelmap.txt",
    lambda root: files.place(root, "SegmentationClass").is_dir(),
    _list,
)
