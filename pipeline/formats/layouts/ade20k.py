"""ADE20K's scene parsing benchmark (Zhou et al.): 0 is void, and classes count from 1."""

from collections import Counter
from dataclasses import replace
from functools import partial
from pathlib import Path

from scenelab.models.errors import InputError
from scenelab.pipeline.formats.base import CLASS_TABLE, Format, Listing, Reading
from scenelab.pipeline.formats.labels.legend import Legend
from scenelab.pipeline.formats.labels.masks import read_mask
from scenelab.pipeline.formats.layouts.folder import in_split_folders
from scenelab.pipeline.formats.tree import files

NAMES_FILE = "objectInfo150.txt"


def _read_names(path: Path) -> list[str]:
    """The first of each class's synonyms, or all of them where two classes start alike."""
    rows = [line.split(None, 4) for line in files.read_lines(path)[1:]]
    for number, row in enumerate(rows, 1):
        if len(row) < 5 or row[0] != str(number):
            cause = f"the row of class {number} is not its Idx, Ratio, Train, Val and Name."
            raise InputError(path, cause, "take the file from the data set's archive again.")
    synonyms = [row[4].strip('"') for row in rows]
    firsts = [names.partition(",")[0].strip() for names in synonyms]
    uses = Counter(firsts)
    return files.unique_names([a if uses[a] == 1 else b for a, b in zip(firsts, synonyms, strict=True)], path)


def _list(root: Path, reading: Reading) -> Listing:
    names = _read_names(table := files.place(root, NAMES_FILE))
    legend = Legend.numbered(names, first=1, void=[0]).described(reading.description)
    read = partial(read_mask, legend=legend)
    samples, problems = in_split_folders(files.place(root, "images"), files.place(root, "annotations"))
    samples = [replace(sample, read_label=read) for sample in samples]
    return Listing(legend.classes, samples, legend.palette(), problems, other_files={table: CLASS_TABLE})


ADE20K = Format(
    f"images/<split>/, annotations/<split>/ and {NAMES_FILE}",
    lambda root: files.child(root, NAMES_FILE) is not None,
    _list,
)
