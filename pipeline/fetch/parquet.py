"""Unpacks the Parquet files in which Hugging Face publishes pictures, so that they read like any folders."""

import re
import shutil
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path, PureWindowsPath
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from scenelab.models.errors import InputError
from scenelab.pipeline.fetch.archives import check_size
from scenelab.pipeline.formats.tree import files
from scenelab.pipeline.formats.tree.splits import LABEL_WORD, words

ROWS_AT_ONCE = 8
BUFFER_BYTES = 1 << 20
_SHARD = re.compile(r"-\d+-of-\d+.*")  # as in train-00000-of-00002
_SUFFIXES = {b"\xff\xd8": ".jpg", b"II": ".tif", b"MM": ".tif", b"RI": ".webp"}
_READ_ERRORS = pa.ArrowException, OSError, ValueError

Row = dict[str, dict[str, Any]]
"""Each column's picture, as its `bytes` and the `path` that it once had."""


def has_pairs(table: Path) -> bool:
    """Whether a Parquet file has columns enough for photos and masks."""
    try:
        return len(_picture_columns(pq.read_schema(table))) > 1
    except _READ_ERRORS:
        return False


def unpack_tables(root: Path, paths: list[Path], folder: Path) -> None:
    """Fills `folder` with the files `paths` of `root`. All but the Parquet files are links.

    The pictures of data/train-00000-of-00002.parquet become data/train/COLUMN/NAME.
    """
    splits = defaultdict(list)
    for path in paths:
        place = folder / path.relative_to(root)
        if path.suffix.lower() == ".parquet":
            splits[place.with_name(_SHARD.sub("", path.stem) or path.stem)].append(path)
        else:
            place.parent.mkdir(parents=True, exist_ok=True)
            place.symlink_to(path)
    for place, tables in splits.items():
        _unpack_split(tables, place)


def _unpack_split(tables: list[Path], folder: Path) -> None:
    names: set[str] = set()
    for table in tables:
        try:
            folder.mkdir(parents=True, exist_ok=True)
            free = shutil.disk_usage(folder).free
            size = 0
            for row in _rows(table):
                size += sum(len(picture["bytes"]) for picture in row.values())
                check_size(table, len(names), size, free)
                name = _name(row, names)
                names.add(name.casefold())
                for column, picture in row.items():
                    _write(picture["bytes"], folder / re.sub(r"[^\w-]", "_", column), name)
        except InputError:
            raise
        except _READ_ERRORS as error:
            raise InputError(table, f"cannot be read as Parquet ({error}).", "download it again.") from error


def _picture_columns(schema: pa.Schema) -> list[str]:
    return [
        column.name
        for column in schema
        if pa.types.is_struct(column.type)
        and any(
            part.name == "bytes" and part.type in (pa.binary(), pa.large_binary()) for part in column.type
        )
    ]


def _rows(table: Path) -> Iterator[Row]:
    """Yields each row without its empty cells, such as the masks that a test split withholds."""
    with pq.ParquetFile(table, buffer_size=BUFFER_BYTES, pre_buffer=False) as file:
        columns = _picture_columns(file.schema_arrow)
        for batch in file.iter_batches(ROWS_AT_ONCE, columns=columns) if columns else ():
            for cells in batch.to_pylist():
                row = {column: cell for column, cell in cells.items() if cell and any(cell.values())}
                if linked := [cell.get("path") for cell in row.values() if not cell["bytes"]]:
                    fix = "save the data set with `push_to_hub`, which embeds the pictures."
                    raise InputError(table, f"it holds only the path of the picture {linked[0]}.", fix)
                yield row


def _name(row: Row, taken: set[str]) -> str:
    """Returns the name that the row's photo had. If that is of no use, it gives the row's number."""
    photos = (cell for column, cell in row.items() if not any(map(LABEL_WORD.fullmatch, words(column))))
    stem = files.plain_text(PureWindowsPath(str(next(photos, {}).get("path") or "")).stem)
    is_usable = re.fullmatch(r"\w[\w ().-]{0,99}", stem) and stem.casefold() not in taken
    return stem if is_usable else f"row{len(taken)}"


def _write(content: bytes, folder: Path, name: str) -> None:
    """The suffix only marks the file as a picture, as decoders go by the content."""
    folder.mkdir(exist_ok=True)
    with (folder / f"{name}{_SUFFIXES.get(content[:2], '.png')}").open("xb") as file:
        file.write(content)
