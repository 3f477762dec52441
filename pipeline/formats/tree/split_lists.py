"""Files that list a split's images: `val.txt`, `splits.json`, or a CSV file with a column `split`."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path, PureWindowsPath
from typing import NamedTuple

from scenelab.models.errors import InputError
from scenelab.pipeline.formats.tree import files
from scenelab.pipeline.formats.tree.csv_files import read_rows
from scenelab.pipeline.formats.tree.json_files import parse_json
from scenelab.pipeline.formats.tree.splits import named_split, split_in, stated_split

SPLIT_COLUMN = "split|(sub)?set|partition|phase"
_NAME_COLUMN = r"(image|img|photo|file)[ _]?(name|path|id|file)?s?|name|path|id"
_HEADER = re.compile(rf'"?({_NAME_COLUMN})"?([\t,;][a-z_\t,; "]*)?', re.IGNORECASE)
LINES = {".txt", ".lst", ".list", ".csv", ".tsv"}
LARGEST_LIST = 500 << 20  # bytes


class Entry(NamedTuple):
    split: str
    line: str


def listed_entries(path: Path) -> list[Entry]:
    """Returns a file's entries if it is a split list, by its name or by its content."""
    suffix = path.suffix.lower()
    split = named_split(path.stem)
    if suffix not in (*LINES, ".json") or not path.is_file() or path.stat().st_size > LARGEST_LIST:
        return []
    if suffix in (".csv", ".tsv") and (rows := _rows_with_splits(path)):
        return rows
    if suffix in LINES and split:
        return [Entry(split, line) for line in list_lines(path)]
    is_candidate = re.search("split|fold|partition", path.stem, re.IGNORECASE) or split_in(path.stem)
    if suffix == ".json" and is_candidate:
        with suppress(ValueError, InputError):
            return list(_json_entries(parse_json(files.read_text(path)), split))
    return []


def list_lines(path: Path) -> list[str]:
    """Reads a list's lines, without comments, and without a header."""
    if path.suffix.lower() in (".csv", ".tsv") and (rows := read_rows(path, {"name": _NAME_COLUMN}, bool)):
        return [cells["name"] for _, cells in rows]
    lines = [line for line in files.read_lines(path) if not line.startswith("#") and line.strip(",;")]
    return lines[1:] if lines and _HEADER.fullmatch(lines[0]) else lines


def _rows_with_splits(path: Path) -> list[Entry]:
    with suppress(InputError):  # it may be any other table
        rows = read_rows(path, {"split": SPLIT_COLUMN, "name": _NAME_COLUMN}, lambda keys: len(keys) == 2)
        if rows and any(named_split(cells["split"]) for _, cells in rows):
            return [Entry(stated_split(c["split"]), c["name"]) for _, c in rows if c["split"]]
    return []


def _json_entries(content: object, split: str | None) -> Iterator[Entry]:
    if isinstance(content, dict):
        for key, value in content.items():
            yield from _json_entries(value, named_split(key))
    elif isinstance(content, list) and split:
        yield from (Entry(split, str(name)) for name in content if isinstance(name, str | int))


class Finder:
    """Finds the images that a list's line means: by their name, their path, or their label's."""

    def __init__(self, root: Path, paths: Sequence[Sequence[Path]]) -> None:
        """`paths` has each image's own files."""
        self._root = root
        self._wholes = set[str]()
        self._by_tail: dict[str, dict[int, str]] = defaultdict(dict)
        for place, image_files in enumerate(paths):
            for path in image_files:
                whole = files.below(path, root).casefold()
                for spelling in (whole, whole.removesuffix(path.suffix.casefold())):
                    self._wholes.add(spelling)
                    for tail in tails(spelling):
                        self._by_tail[tail].setdefault(place, whole)

    def find(self, line: str, listed_in: Path) -> list[int]:
        """Returns the images that a line names.

        A line may go on, as with the label's path. Among equal names, those below the list count.
        """
        starts = [line, *(line[: gap.start()] for gap in re.finditer(r"[\s,;]+", line[: files.LONGEST_PATH]))]
        found = next(filter(None, (self._by_name(start.strip("\"' ")) for start in starts)), {})
        folder = files.below(listed_in.parent, self._root).casefold() + "/"
        return [place for place, whole in found.items() if whole.startswith(folder)] or list(found)

    def _by_name(self, name: str) -> dict[int, str]:
        whole = files.plain_path(name).casefold()
        bare = whole.rpartition(".")[0] if files.is_picture(Path(whole)) else whole
        is_absolute = bool(PureWindowsPath(name).anchor)
        for spelling in (whole, bare):
            parts = spelling.split("/")
            for start, tail in enumerate(tails(spelling)):
                # Leading folders may be another computer's, but one that names a split is never dropped.
                if tail in self._by_tail and (not start or tail in self._wholes or is_absolute):
                    return self._by_tail[tail]
                if named_split(parts[start]):
                    is_last = not any(map(named_split, parts[start + 1 : -1]))
                    if is_last and len(parts) - start <= 3:
                        break
        return {}


def tails(path: str) -> list[str]:
    """Returns the path, and what is left as its leading folders are dropped one by one."""
    parts = path.split("/")
    return ["/".join(parts[start:]) for start in range(len(parts))]
