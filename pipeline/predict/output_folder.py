"""The tables in `predict`'s folder. They are made from its labels, whichever command wrote those."""

import csv
import fcntl
import io
import os
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote, unquote_to_bytes

from pydantic import BaseModel, Field

from scenelab.models.errors import InputError
from scenelab.models.images.labels import Colour
from scenelab.models.saved.documents import Document, write_whole
from scenelab.pipeline.data.prediction_files import Note, Remarks, short_digest
from scenelab.pipeline.formats.tree import files
from scenelab.pipeline.predict.objects import OBJECT_COLUMNS, SPECK, object_rows
from scenelab.pipeline.predict.plan import CONFIDENCE, OVERLAYS, Job
from scenelab.pipeline.reports.tables import Cell, Table

LEGEND_FILE = "predicted-classes.csv"
PHOTOS_FILE = "predicted-photos.csv"
OBJECTS_FILE = "predicted-objects.csv"
INDEX_FILE = ".predicted.json"
PHOTO_COLUMNS = "photo", "confidence", "distance", "unfamiliar", "verdict", "score"
COLUMNS = {PHOTOS_FILE: PHOTO_COLUMNS, OBJECTS_FILE: OBJECT_COLUMNS}
OF_VERDICTS = {"verdict", "score"}  # the last columns, which a table has only if it has a score

Rows = list[list[str]]
"""As a CSV file spells them."""


class Entry(BaseModel):
    files: list[str]
    """One photo's outputs, the labels first. They are relative to the folder, and percent-encoded."""
    measured: str = ""
    """The state of its labels when its rows in the table of objects were made."""


class Index(Document):
    KIND = "list of predictions"
    FIX = "delete it."
    classes: list[str]
    photos: dict[str, Entry] = Field(default_factory=dict)
    """By each photo's address."""
    tables: dict[str, list[str]] = Field(default_factory=dict)
    """Each table's digest, after that of the table which it was about to replace."""
    least_area: int | None = None


@dataclass(frozen=True)
class OutputFolder:
    path: Path
    classes: list[str]
    legend: bytes

    @classmethod
    def checked(cls, path: Path, classes: list[str], palette: list[Colour]) -> "OutputFolder":
        """Refuses a folder whose labels have other classes, or whose tables someone has changed."""
        rows: list[list[Cell]] = [[i, name, *palette[i]] for i, name in enumerate(classes)]
        legend = Table(["index", "name", "r", "g", "b"], [rows]).csv().encode()
        file = path / LEGEND_FILE
        if os.path.lexists(file) and files.read_bytes(file) != legend:
            raise InputError(
                file, "the labels here have other classes.", "choose another --out, or empty this one."
            )
        folder = cls(path, classes, legend)
        folder._read_tables(folder._read_index())
        return folder

    def outputs(self) -> dict[str, list[Path]]:
        """Returns the files of each photo that has labels here, the labels first."""
        known = {photo: self._paths(entry) for photo, entry in self._read_index().photos.items()}
        return {photo: paths for photo, paths in known.items() if paths[0].exists()}

    def withdraw(self, pending: Sequence[Job]) -> None:
        """Takes these photos out of the tables, so that no row is wrong if the process is killed."""
        self.path.mkdir(parents=True, exist_ok=True)
        with _locked(self.path):
            index = self._read_index()
            stale = {job.photo.address for job in pending}
            tables = self._read_tables(index)
            self._enter(index, pending)
            for photo in stale:
                index.photos[photo].measured = ""
            kept = index.photos.keys() - stale
            self._write(
                index, {name: [row for row in rows if row[0] in kept] for name, rows in tables.items()}
            )

    def describe(self, jobs: Sequence[Job], objects: bool, least_area: int | None) -> dict[str, Rows]:
        """Writes the tables, with these finished jobs among the photos, and returns each photo's objects.

        A table of objects that is there already is kept up to date, also without `objects`.
        """
        with _locked(self.path):
            index = self._read_index()
            earlier = self._read_tables(index)
            self._enter(index, jobs)
            index.photos = {
                photo: entry
                for photo, entry in sorted(index.photos.items())
                if Note.read(self._paths(entry)[0])
            }
            remarks = {photo: Remarks.read(self._paths(entry)[0]) for photo, entry in index.photos.items()}
            tables = {PHOTOS_FILE: _spelled([_photo_row(*pair) for pair in remarks.items()])}
            found = {}
            if objects:
                index.least_area = least_area
            if objects or OBJECTS_FILE in earlier:
                found = self._objects(index, remarks, earlier.get(OBJECTS_FILE))
                tables[OBJECTS_FILE] = [row for rows in found.values() for row in rows]
            if index.photos and not (self.path / LEGEND_FILE).exists():
                write_whole(self.path / LEGEND_FILE, self.legend)
            self._write(index, tables if index.photos or earlier else {})
        return found

    def count(self, rows: Rows, only_specks: bool = False) -> dict[str, int]:
        """Counts these objects by class."""
        names = dict(zip(_spelled([[*self.classes]])[0], self.classes, strict=True))
        speck = OBJECT_COLUMNS.index("speck")
        return Counter(names[row[1]] for row in rows if not only_specks or row[speck] == SPECK)

    def _objects(self, index: Index, remarks: dict[str, Remarks], earlier: Rows | None) -> dict[str, Rows]:
        """Measures only the labels that have changed since their rows were made."""
        known = defaultdict[str, Rows](list)
        found = {}
        for row in earlier or ():
            known[row[0]].append(row)
        for photo, entry in index.photos.items():
            labels, *others = self._paths(entry)
            geotiff = labels.with_suffix(".tif")
            path = geotiff if geotiff in others and Note.read(geotiff) else labels
            state = f"{path.suffix} {path.stat().st_size} {path.stat().st_mtime_ns} {index.least_area}"
            if earlier is not None and entry.measured == state:
                found[photo] = known[photo]
            else:
                found[photo] = _spelled(
                    object_rows(photo, path, self.classes, remarks[photo], index.least_area)
                )
            entry.measured = state
        return found

    def _enter(self, index: Index, jobs: Sequence[Job]) -> None:
        """Adds the jobs to the index. A file belongs to the photo that was labelled in it last."""
        entries = {job.photo.address: self._entry(job.files()) for job in jobs}
        taken = {entry.files[0] for entry in entries.values()}
        for photo, entry in entries.items():
            earlier = index.photos.get(photo)
            if earlier and earlier.files == entry.files:
                entry.measured = earlier.measured
        index.photos = {
            p: entry for p, entry in index.photos.items() if entry.files[0] not in taken
        } | entries

    def _entry(self, paths: list[Path]) -> Entry:
        return Entry(files=[quote(os.fsencode(path.relative_to(self.path))) for path in paths])

    def _paths(self, entry: Entry) -> list[Path]:
        return [self.path / os.fsdecode(unquote_to_bytes(name)) for name in entry.files]

    def _read_index(self) -> Index:
        path = self.path / INDEX_FILE
        if not os.path.lexists(path):
            return self._index_from_table()
        index = Index.read(path)
        return index if index.classes == self.classes else Index(classes=self.classes, tables=index.tables)

    def _index_from_table(self) -> Index:
        """Rebuilds a missing index. Each file's note tells to which photo of the tables it belongs."""
        index = Index(classes=self.classes)
        addresses: dict[str, str] = {}  # by their digests
        for name, columns in COLUMNS.items():
            path = self.path / name
            if path.is_file():
                content = files.read_bytes(path)
                header, *rows = _parsed(content) or [[]]
                missing = set(columns[len(header) :])
                if tuple(header) == columns[: len(header)] and missing <= {"speck", *OF_VERDICTS}:
                    index.tables[name] = [short_digest(content)]
                    addresses |= {short_digest(row[0].encode()): row[0] for row in rows if row}
        found = defaultdict[str, list[Path]](list)
        for path in files.walk(self.path) if addresses else ():
            if path.suffix in (".png", ".tif") and (note := Note.read(path)) and note.address in addresses:
                found[addresses[note.address]].append(path)
        for photo, paths in found.items():
            paths.sort(
                key=lambda path: (path.relative_to(self.path).parts[0] in (OVERLAYS, CONFIDENCE), path)
            )
            index.photos[photo] = self._entry(paths)
        return index

    def _read_tables(self, index: Index) -> dict[str, Rows]:
        """Returns the rows of the tables that exist. Refuses a table that `predict` did not write."""
        tables = {}
        for name in COLUMNS:
            path = self.path / name
            if not os.path.lexists(path):
                index.tables.pop(name, None)
                continue
            content = files.read_bytes(path)
            written = short_digest(content)
            if path.is_symlink() or written not in index.tables.get(name, ()):
                cause = "this file is not as scenelab wrote it, and a new table would replace it."
                raise InputError(path, cause, "rename it, or choose another --out.")
            if written != index.tables[name][-1]:  # the last command ended before it had written this table
                for entry in index.photos.values():
                    entry.measured = ""
            index.tables[name] = [written]
            header, *rows = _parsed(content)
            tables[name] = [row + [""] * (len(COLUMNS[name]) - len(header)) for row in rows if row]
        return tables

    def _write(self, index: Index, tables: dict[str, Rows]) -> None:
        contents = {}
        for name, rows in tables.items():
            text = io.StringIO()
            has_scores = any(row[-1] for row in rows)
            header = [column for column in COLUMNS[name] if has_scores or column not in OF_VERDICTS]
            csv.writer(text).writerows([header, *(row[: len(header)] for row in rows)])
            contents[name] = text.getvalue().encode()
            index.tables.setdefault(name, []).append(short_digest(contents[name]))
        index.write(self.path / INDEX_FILE)
        for name, content in contents.items():
            write_whole(self.path / name, content)


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    """Commands that share a folder write its tables in turn."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        with suppress(OSError):  # some network file systems lock no folder
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        os.close(descriptor)


def _photo_row(photo: str, remarks: Remarks) -> list[Cell]:
    found = remarks.inspection
    verdict: list[Cell] = [found.verdict, found.score] if found else [None, None]
    return [photo, remarks.confidence, remarks.distance, remarks.unfamiliar, *verdict]


def _spelled(rows: list[list[Cell]]) -> Rows:
    return _parsed(Table([], [rows]).csv().encode())[1:]


def _parsed(content: bytes) -> Rows:
    return list(csv.reader(io.StringIO(content.decode(errors="replace"), newline="")))
