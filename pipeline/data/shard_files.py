"""A shard as a Parquet file: writing it, reading its rows, and checking it."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache, partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from scenelab.models.errors import InputError
from scenelab.pipeline.storage.buckets import BucketPath, Location
from scenelab.pipeline.storage.folders import for_arrow
from scenelab.pipeline.storage.node_cache import read_cached

SCHEMA = pa.schema(
    {
        "id": pa.string(),
        "image": pa.large_binary(),  # the source file's own bytes
        "label": pa.large_binary(),  # see pictures.encode_labels
        "height": pa.int32(),
        "width": pa.int32(),
        "pixel_counts": pa.list_(pa.int64()),  # by class, without void
    },
    metadata={"format_version": "1"},
)


def write_shard(rows: list[dict[str, Any]], path: Location) -> None:
    """Writes each image as a row group, so that training can read images in any order."""
    content = pa.BufferOutputStream()
    pq.write_table(
        pa.Table.from_pylist(rows, SCHEMA),
        content,
        row_group_size=1,
        compression="none",
        use_dictionary=False,
        write_statistics=False,
        write_page_checksum=True,
    )
    path.write_bytes(content.getvalue())


def read_row(
    shard: Location, row: int, columns: list[str] | None = None, content: pa.Buffer | None = None
) -> dict[str, Any]:
    """Reads one image's columns, from `content` if the shard's bytes are at hand."""
    read = partial(_read_row, row=row, columns=columns, content=content)
    return read_cached(shard, read) if content is None else read(shard)


def _read_row(
    shard: Location, row: int, columns: list[str] | None, content: pa.Buffer | None
) -> dict[str, Any]:
    with _opened(shard, content) as file:
        rows = file.read_row_group(row, columns, use_threads=False).to_pylist()
    if len(rows) != 1 or None in rows[0].values():
        raise damaged_shard(shard)  # in a part that no checksum covers
    return rows[0]


def read_ids(shard: Location) -> list[str]:
    with _opened(shard) as file:
        return file.read(["id"], use_threads=False)["id"].to_pylist()


def count_pixels(shard: Location) -> np.ndarray:
    """Returns the number of pixels of each class, over the shard's images."""
    return read_cached(shard, _pixel_counts).sum(axis=0)


def classes_shown(shard: Location) -> np.ndarray:
    """Returns [images, classes]: whether an image has pixels of a class."""
    return read_cached(shard, _pixel_counts) > 0


def _pixel_counts(shard: Location) -> np.ndarray:
    """Returns the counts [images, classes], without void. In a bucket, each image takes a request."""
    with _opened(shard) as file:
        counts = file.read(["pixel_counts"], use_threads=False)["pixel_counts"].combine_chunks()
        return counts.flatten().to_numpy().reshape(len(counts), -1)


@contextmanager
def _opened(shard: Location, content: pa.Buffer | None = None) -> Iterator[pq.ParquetFile]:
    """Yields a reader for one use, as threads that share a ParquetFile can crash the process."""
    checked = partial(pq.ParquetFile, page_checksum_verification=True)
    try:
        if content is None and isinstance(shard, BucketPath):
            source, footer = _open_in_bucket(shard)
            file = checked(source, metadata=footer, pre_buffer=True)
        else:
            source = pa.OSFile(str(shard)) if content is None else pa.BufferReader(content)
            file = checked(source, metadata=_footer(source))
        if not file.schema_arrow.equals(SCHEMA):  # no checksum covers it
            raise damaged_shard(shard)
        yield file
    except (OSError, pa.ArrowException, UnicodeError) as error:
        if _is_outage(shard, error):
            raise
        raise damaged_shard(shard) from error


def _footer(source: pa.NativeFile) -> pq.FileMetaData:
    """A Parquet file ends with its footer, that footer's length, and a mark of four bytes."""
    size = source.size()
    length = min(size, 8 + int.from_bytes(source.read_at(4, max(0, size - 8)), "little"))
    return _parsed_footer(source.read_at(length, size - length))


@lru_cache(64)
def _parsed_footer(ending: bytes) -> pq.FileMetaData:
    """Cached, as parsing takes five times as long as reading an image's row. A footer takes 0.35 MB."""
    return pq.read_metadata(pa.BufferReader(ending))


@lru_cache(1024)
def _open_in_bucket(shard: BucketPath) -> tuple[pa.NativeFile, pq.FileMetaData]:
    """A shard never changes, so its footer is kept, and an image then takes one request."""
    source = shard.storage.open_input_file(str(shard.key))
    return source, pq.read_metadata(source)


def is_whole(shard: Location) -> bool:
    """Whether its footer can be read, which a truncated file lacks."""
    path, storage = for_arrow(shard)
    try:
        return pq.read_metadata(path, filesystem=storage).num_rows > 0
    except (OSError, pa.ArrowException) as error:
        if _is_outage(shard, error):
            raise
        return False


def is_sound(shard: Location) -> bool:
    """Whether all of it can be read, and matches its checksums."""
    try:
        with _opened(shard, pa.py_buffer(shard.read_bytes())) as file:
            return bool(0 < file.read(use_threads=False).num_rows == file.num_row_groups)
    except (InputError, FileNotFoundError):
        return False


def _is_outage(shard: Location, error: Exception) -> bool:
    return isinstance(shard, BucketPath) and "AWS Error" in str(error) and "NO_SUCH_KEY" not in str(error)


def damaged_shard(shard: Location) -> InputError:
    return InputError(
        shard, "this shard is missing or damaged.", "ingest the source again, which repairs it."
    )
