"""Arrays that a network has computed for a photo, as an Arrow file with a checksum."""

import json
import zlib
from collections.abc import Hashable
from contextlib import suppress
from pathlib import Path

import numpy as np
import pyarrow as pa

from scenelab.models.errors import InputError
from scenelab.models.saved.documents import write_whole
from scenelab.pipeline.storage.buckets import Location

FORMAT_VERSION = 1
MAGIC_BYTES = 8  # before the stream in an Arrow file. The reader of whole files waits for another thread


def write_maps(path: Location, maps: list[np.ndarray]) -> None:
    columns = {
        str(number): pa.LargeListArray.from_arrays([0, m.size], m.ravel()) for number, m in enumerate(maps)
    }
    shapes = json.dumps([m.shape for m in maps])
    about = {"format_version": str(FORMAT_VERSION), "shapes": shapes, "crc32": _checksum(maps)}
    batch, content = pa.record_batch(columns, metadata=about), pa.BufferOutputStream()
    with pa.ipc.new_file(content, batch.schema) as writer:
        writer.write_batch(batch)
    write_whole(path, content.getvalue().to_pybytes())


def read_maps(path: Location) -> list[np.ndarray]:
    return _read_maps(path, _stamp(path))


def is_sound(path: Location) -> bool:
    try:
        _read_maps(path)
    except InputError:
        return False
    return True


def _stamp(path: Location) -> Hashable:
    """Of a file on a disk, which changes when it is written."""
    with suppress(OSError):
        if isinstance(path, Path):
            return hash((path, (about := path.stat()).st_ino, about.st_size, about.st_mtime_ns))
    return None


_checked: set[Hashable] = set()


def _read_maps(path: Location, stamp: Hashable = None) -> list[np.ndarray]:
    """On a disk the file is mapped, so no memory is held. With a `stamp`, it is checked only once."""
    try:
        content = (
            pa.memory_map(str(path)).read_buffer()
            if isinstance(path, Path)
            else pa.py_buffer(path.read_bytes())
        )
        (batch := pa.ipc.open_stream(content[MAGIC_BYTES:]).read_next_batch()).validate(full=True)
        about = batch.schema.metadata or {}
        shapes = zip(batch.columns, json.loads(about[b"shapes"]), strict=True)
        maps = [column.values.to_numpy().reshape(shape) for column, shape in shapes]
        if stamp not in _checked and _checksum(maps) != about[b"crc32"]:
            raise ValueError("its checksum does not match")
        _checked.update([stamp] if stamp else [])
    except (
        OSError,
        pa.ArrowException,
        StopIteration,
        ValueError,
        LookupError,
        TypeError,
        AttributeError,
    ) as error:
        if "AWS Error" in str(error):  # the bucket is away, which says nothing about the file
            raise
        raise InputError(
            path,
            "these stored features are missing or damaged.",
            "repeat the command, which makes them again.",
        ) from error
    return maps


def _checksum(maps: list[np.ndarray]) -> bytes:
    return b" ".join(f"{m.dtype}{m.shape}{zlib.crc32(np.ascontiguousarray(m).data)}".encode() for m in maps)
