"""Files that list the classes: by name, or with their colours or values, as Kaggle, CVAT and Roboflow do."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from scenelab.models.errors import InputError
from scenelab.pipeline.formats.description import MaskValue, parse_value
from scenelab.pipeline.formats.labels.legend import Legend
from scenelab.pipeline.formats.tree import files

_TABLE = re.compile(r".*class_dict.*\.csv|_?classes\.csv|labelmap\.txt|label_colors\.txt", re.IGNORECASE)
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


def stated_legend(folders: Sequence[Path]) -> Legend | None:
    """From a table or a list of names in the first folder that has one."""
    for folder in folders:
        if table := next((path for path in files.children(folder) if _TABLE.fullmatch(path.name)), None):
            return read_table(table)
        if path := files.child(folder, "classes.txt", "class_names.txt", "labels.txt"):
            names = [name for name in files.read_lines(path) if name != "__ignore__"]  # LabelMe's void
            return Legend.numbered(files.unique_names(names, path))
    return None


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
    legend = Legend.of(names)
    # CVAT's masks may hold the lines' numbers too. That is safe only if 0 and black are the same class.
    if not legend.values and legend.colours.get((0, 0, 0)) == 0 and len(names) == len(legend.classes):
        return Legend(legend.classes, legend.index_of | Legend.numbered(legend.classes).index_of)
    return legend


def _text_entries(path: Path) -> Iterator[Entry]:
    for line in files.read_lines(path):
        if match := re.fullmatch(r"(\d+\s+\d+\s+\d+)\s+(.+)", line):
            yield line, match[2], [parse_value(" ".join(match[1].split()))]
        elif match := re.fullmatch(r"([^#].*?):\s*(\d+\s*,\s*\d+\s*,\s*\d+)\s*(:.*)?", line):
            yield line, match[1].strip(), [parse_value(match[2])]
        elif not line.startswith("#"):
            yield line, "", [None]


def _csv_entries(path: Path) -> Iterator[Entry]:
    """A spreadsheet separates by comma, semicolon or tab. The header shows which, and where it starts."""
    text = files.read_text(path)
    for delimiter in ",;\t":
        reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
        try:
            rows = [[cell.strip() for cell in row] for row in reader]
        except csv.Error as error:
            raise InputError(path, f"not a CSV file ({error}).", "save it again as CSV.") from error
        for number, header in enumerate(rows):
            columns = {
                key: place
                for place, cell in enumerate(header)
                for key, pattern in _COLUMNS.items()
                if re.fullmatch(pattern, cell, re.IGNORECASE)
            }
            if columns.keys() & {"name", "class"} and ("value" in columns or columns.keys() >= set("rgb")):
                for row in filter(any, rows[number + 1 :]):
                    cells = {key: row[place] if place < len(row) else "" for key, place in columns.items()}
                    yield delimiter.join(row), cells.get("name", cells.get("class", "")), _values(cells)
                return
    raise InputError(path, "it has no header that names the columns.", "start it with the line name,r,g,b.")


def _values(cells: dict[str, str]) -> list[MaskValue | None]:
    numbers = {key: text.removesuffix(".0") or "?" for key, text in cells.items()}
    colour = [parse_value(" ".join(numbers[key] for key in "rgb"))] if cells.keys() >= set("rgb") else []
    return colour + ([parse_value(numbers["value"])] if "value" in cells else [])
