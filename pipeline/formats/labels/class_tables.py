"""Files that list the classes: by name, or with their colours or values, as Kaggle, CVAT and Roboflow do."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from scenelab.models.errors import InputError
from scenelab.pipeline.formats.description import MaskValue, parse_value
from scenelab.pipeline.formats.labels.legend import Legend
from scenelab.pipeline.formats.labels.name_lists import read_names, structured_names
from scenelab.pipeline.formats.tree import files
from scenelab.pipeline.formats.tree.csv_files import plain_number, read_rows

_KINDS = (
    r".*class_dict.*\.csv|_?classes\.csv|labelmap\.txt|label_colors\.txt",
    r"(_?classes|class_names|labels|label_names)\.txt",
    r"(id2label|label2id)\.json",
    r"(config|dataset|classes|labels)\.json|data(set)?\.ya?ml|(labels|class_names)\.csv",
)
_ANY_KIND = re.compile("|".join(_KINDS), re.IGNORECASE)
_COLUMNS = {
    "name": r"(class|label)[ _]?names?|names?",
    "class": "class|label|category",
    "value": r"((class|label)[ _]?)?(id|index)|(pixel[ _]?)?value",
    "r": "r|red",
    "g": "g|green",
    "b": "b|blue",
}

Entry = tuple[str, str, list[MaskValue | None]]
"""The line, for messages; the name; its colour, its value or both, with None for one that is neither."""


def class_files(folder: Path) -> list[Path]:
    """Returns the files in `folder` that list classes, the most telling first."""
    found = [
        (rank, path)
        for path in files.children(folder)
        if _ANY_KIND.fullmatch(path.name)
        for rank, kind in enumerate(_KINDS)
        if re.fullmatch(kind, path.name, re.IGNORECASE)
    ]
    return [path for rank, path in sorted(found) if rank < len(_KINDS) - 1 or _has_names(path)]


def _has_names(path: Path) -> bool:
    """Of a file that often has another purpose."""
    try:
        if path.suffix.lower() == ".csv":
            return bool(read_table(path).classes)
        if path.suffix.lower() != ".json":
            return bool(structured_names(path))
        return bool(structured_names(path)) and len(set(read_names(path).values())) > 1
    except InputError:
        return False


def read_class_file(path: Path) -> Legend:
    if path.suffix.lower() == ".csv" or re.fullmatch(_KINDS[0], path.name, re.IGNORECASE):
        return read_table(path)
    return _legend(read_names(path))


def stated_legend(folders: Sequence[Path]) -> Legend | None:
    """Reads the legend from the first folder that has a class file."""
    return next((read_class_file(path) for folder in folders for path in class_files(folder)), None)


def read_table(path: Path) -> Legend:
    names: dict[MaskValue, str] = {}
    reader = _csv_entries if path.suffix.lower() == ".csv" else _text_entries
    for line, name, values in reader(path):
        for value in values:
            if not name or value is None:
                raise InputError(
                    path,
                    f"the line {line!r} is not a class with its colour or value.",
                    "give a name, and red, green and blue from 0 to 255.",
                )
            if names.setdefault(value, name) != name:
                raise InputError(
                    path, f"{value}, in {line!r}, belongs to another class too.", "correct that line."
                )
    if not names:
        raise InputError(path, "it names no class.", "list each class with its colour.")
    return _legend(names)


def _legend(names: dict[MaskValue, str]) -> Legend:
    legend = Legend.of(names)
    # CVAT's masks may hold the lines' numbers too. That is safe only if 0 and black are the same class.
    if not legend.values and legend.colours.get((0, 0, 0)) == 0 and len(names) == len(legend.classes):
        return Legend(
            legend.classes, legend.index_of | Legend.numbered(legend.classes).index_of, stated="colours"
        )
    return legend


def _text_entries(path: Path) -> Iterator[Entry]:
    for line in files.read_lines(path):
        if match := re.fullmatch(r"([^#].*?):\s*(\d+\s*,\s*\d+\s*,\s*\d+)\s*(:.*)?", line):
            yield line, match[1].strip(), [parse_value(match[2])]
        elif match := re.fullmatch(r"(\d+\s+\d+\s+\d+)\s+(.+)", line):
            yield line, match[2], [parse_value(" ".join(match[1].split()))]
        elif not line.startswith("#"):
            yield line, "", [None]


def _csv_entries(path: Path) -> Iterator[Entry]:
    rows = read_rows(
        path,
        _COLUMNS,
        lambda keys: bool(keys & {"name", "class"}) and ("value" in keys or keys >= set("rgb")),
    )
    if rows is None:
        raise InputError(
            path, "it has no header that names the columns.", "start it with the line name,r,g,b."
        )
    for line, cells in rows:
        yield line, cells.get("name", cells.get("class", "")), _values(cells)


def _values(cells: dict[str, str]) -> list[MaskValue | None]:
    numbers = {key: plain_number(text) or "?" for key, text in cells.items()}
    colour = [parse_value(" ".join(numbers[key] for key in "rgb"))] if cells.keys() >= set("rgb") else []
    return colour + ([parse_value(numbers["value"])] if "value" in cells else [])
