"""CSV files as spreadsheets save them."""

import csv
import io
import re
import unicodedata
from collections.abc import Callable, Mapping, Set
from pathlib import Path

from scenelab.models.errors import InputError
from scenelab.pipeline.formats.tree import files
from scenelab.pipeline.formats.tree.splits import named_split

Row = tuple[str, dict[str, str]]
"""The line, for messages, and its cells by their columns' keys."""


def read_rows(
    path: Path, columns: Mapping[str, str], is_header: Callable[[Set[str]], bool]
) -> list[Row] | None:
    """Reads a table's rows.

    `columns` has a regular expression for each key. Without a header of enough keys it returns None.

    A spreadsheet separates by comma, semicolon or tab. The header shows which, and where the table starts.
    """
    text = files.read_text(path)
    for delimiter in ",;\t":
        reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)
        try:
            rows = [[cell.strip() for cell in row] for row in reader]
        except csv.Error as error:
            raise InputError(path, f"not a CSV file ({error}).", "save it again as CSV.") from error
        for number, header in enumerate(rows[:50]):
            places = {
                key: place
                for place, cell in enumerate(header)
                for key, pattern in columns.items()
                if re.fullmatch(pattern, cell, re.IGNORECASE)
            }
            if is_header(places.keys()):
                return [
                    (delimiter.join(row), {key: "".join(row[at : at + 1]) for key, at in places.items()})
                    for row in rows[number + 1 :]
                    if any(row) and row != header
                ]
    return None


def pairing_rows(path: Path) -> list[Row] | None:
    """Reads a table with the columns `photo` and `mask`, and perhaps `split` and `group`."""
    columns = {
        "photo": "(photo|image|img)s?([ _]?(path|file|filename|name))?",
        "mask": "(mask|label)s?([ _]?(path|file|filename))?",
        "split": "split",
        "subset": "(sub)?set|partition|phase|fold|usage",
        "group": "group([ _]?(id|name))?",
        "pixel_size": "pixel[ _]?size",
        "subject": "(patient|subject|case|video|flight|sequence)([ _]?(id|name))?",
    }
    rows = read_rows(path, columns, lambda keys: keys >= {"photo", "mask"})
    # A column such as `phase` may be about something else.
    if rows and any(named_split(cells.get("subset", "")) for _, cells in rows):
        return [(line, {"split": cells["subset"]} | cells) for line, cells in rows]
    return rows


def plain_number(cell: str) -> str:
    """Spells a cell in one way, as a spreadsheet may write 12 as 12.0 or 1.2E+01."""
    cell = unicodedata.normalize("NFKC", cell)
    is_number = re.fullmatch(r"\d{1,15}(\.0+|(\.\d+)?[eE]\+\d\d?)", cell)
    return f"{float(cell):.0f}" if is_number and float(cell).is_integer() else cell
