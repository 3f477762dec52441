"""ADE20K's scene parsing benchmark (Zhou et al.): 0 is void, and classes count from 1."""

from collections import Counter
from functools import partial
from pathlib import Path

from scenelab.models.errors import InputError
from scenelab.pipeline.formats.base import CLASS_TABLE, Format, Listing, Reading, Sample
from scenelab.pipeline.formats.labels.legend import Legend
from scenelab.pipeline.formats.labels.masks import read_mask
from scenelab.pipeline.formats.tree import files
from scenelab.pipeline.formats.tree.pairing import pair_folders
from scenelab.pipeline.formats.tree.splits import split_names

NAMES_FILE = "objectInfo150.txt"


def _read_names(path: Path) -> list[str]:
    """The first of each class's synonyms, or all of them where two classes start alike."""
    rows = [line.split(None, 4) for line in files.read_lines(path)[1:]]
    for number, row in enumerate(rows, 1):
        if len(row) < 5 or row[0] != str(number):
            raise InputError(
                path,
                f"the row of class {number} is not its Idx, Ratio, Train, Val and Name.",
                "take the file from the data set's archive again.",
            )
    synonyms = [row[4].strip('"') for row in rows]
    firsts = [names.partition(",")[0].strip() for names in synonyms]
    uses = Counter(firsts)
    return files.unique_names([a if uses[a] == 1 else b for a, b in zip(firsts, synonyms, strict=True)], path)


def _list(root: Path, reading: Reading) -> Listing:
    names = _read_names(table := files.place(root, NAMES_FILE))
    legend = Legend.numbered(names, first=1, void=[0]).described(reading.description)
    read = partial(read_mask, legend=legend)
    samples = []
    problems = []
    folders = files.subfolders(files.place(root, "annotations"))  # the test images have none
    splits = split_names({folder.name for folder in folders})
    for folder in folders:
        pairs, unpaired = pair_folders(files.place(root, "images", folder.name), folder)
        samples += [
            Sample(splits[folder.name], *pair, read, origin=f"the folder images/{folder.name}")
            for pair in pairs
        ]
        problems += unpaired
    return Listing(legend.classes, samples, legend.palette(), problems, other_files={table: CLASS_TABLE})


ADE20K = Format(
    f"images/<split>/, annotations/<split>/ and {NAMES_FILE}",
    lambda root: files.child(root, NAMES_FILE) is not None,
    _list,
)
