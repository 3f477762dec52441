"""The cache of arrays that a network has computed for a data set's photos.

A file's path, `features/KEY/VARIANT/PHOTO.arrow`, holds digests of all that its content depends on. So a
stale file is never found, and a new label or file name costs nothing. Each file has a checksum.
"""

import json
import random
import shutil
import zlib
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa

from scenelab.models.errors import InputError
from scenelab.models.images.pictures import Picture
from scenelab.pipeline.compute.executor import Executor, Model
from scenelab.pipeline.context import Context
from scenelab.pipeline.data.datasets import Dataset
from scenelab.pipeline.recipe import ExecutionConfig
from scenelab.pipeline.storage.buckets import Location
from scenelab.pipeline.storage.node_cache import read_cached, write_cached

FORMAT_VERSION = 1
MAGIC_BYTES = 8  # precede the stream in an Arrow file. Arrow's reader of whole files waits for another thread
READ_ERRORS = OSError, pa.ArrowException, StopIteration, ValueError, LookupError, TypeError, AttributeError
IMAGES_PER_TASK = 4
DISK_SHARE = 0.5

_verified_stamps: set[int] = set()


@dataclass(frozen=True)
class ArrayCache:
    """The files of one key. A variant names how the photo was shown to the network."""

    folder: Location

    def path(self, photo: Picture, variant: str) -> Location:
        return self.folder / variant / file_name(photo)

    def has(self, photo: Picture, variant: str) -> bool:
        """A node's copy spares the download, but the other nodes need the file to be in the bucket."""
        path = self.path(photo, variant)
        with suppress(InputError):
            return path.exists() and bool(read_cached(path, partial(_read_file, verify=True)))
        return False

    def read(self, photo: Picture, variant: str) -> list[np.ndarray]:
        """Returns read-only arrays. A file on a disk is mapped, and verified only at its first reading."""
        return read_cached(self.path(photo, variant), _read_verified_once)

    def write(self, photo: Picture, variant: str, arrays: list[np.ndarray]) -> None:
        columns = {
            str(number): pa.LargeListArray.from_arrays([0, array.size], array.ravel())
            for number, array in enumerate(arrays)
        }
        metadata = {
            "format_version": str(FORMAT_VERSION),
            "shapes": json.dumps([array.shape for array in arrays]),
            "crc32": _checksum(arrays),
        }
        batch = pa.record_batch(columns, metadata=metadata)
        content = pa.BufferOutputStream()
        with pa.ipc.new_file(content, batch.schema) as writer:
            writer.write_batch(batch)
        write_cached(self.path(photo, variant), content.getvalue().to_pybytes())


def cache_folder(dataset: Dataset) -> Location:
    return dataset.folder / "features"


def file_name(photo: Picture) -> str:
    """Names a photo by its colours alone, so that runs on more bands share the features of RGB."""
    return f"{photo.colour_digest[:32]}.arrow"


def feature_room(dataset: Dataset, execution: ExecutionConfig) -> float:
    """Returns the bytes that a run may cache. Cached files count as free, so a second run chooses alike."""
    limit = 1e9 * execution.max_feature_gb
    if not isinstance(dataset.folder, Path):
        return limit
    cached = sum(path.stat().st_size for path in dataset.folder.glob("features/*/*/*.arrow"))
    return min(limit, DISK_SHARE * (shutil.disk_usage(dataset.folder).free + cached))


def find_missing(executor: Executor, is_cached: Callable[[int], bool], image_count: int) -> list[int]:
    """Returns the indices of the images whose files are missing or damaged."""
    return [index for index, found in enumerate(executor.map(is_cached, range(image_count))) if not found]


def fill(
    context: Context,
    executor: Executor,
    stage: str,
    model: Model,
    compute: Callable[[Model, Sequence[int]], None],
    missing: Sequence[int],
) -> None:
    """Calls `compute` to cache the `missing` images, a few at a time, and reports the progress."""
    tasks = [missing[start : start + IMAGES_PER_TASK] for start in range(0, len(missing), IMAGES_PER_TASK)]
    random.Random().shuffle(tasks)  # so that concurrent runs share the work
    done = 0
    context.report(stage, done, len(missing))
    for count in executor.map_with_model(model, partial(_run_task, compute), tasks):
        done += count
        context.report(stage, done, len(missing))


def _run_task(compute: Callable[[Model, Sequence[int]], None], model: Model, indices: Sequence[int]) -> int:
    compute(model, indices)
    return len(indices)


def is_sound(path: Location) -> bool:
    """Tells whether the file exists and matches its checksum."""
    try:
        _read_file(path, verify=True)
    except InputError:
        return False
    return True


def _read_verified_once(path: Location) -> list[np.ndarray]:
    stamp = _stamp(path)
    arrays = _read_file(path, verify=stamp not in _verified_stamps)
    if stamp is not None:
        _verified_stamps.add(stamp)
    return arrays


def _read_file(path: Location, verify: bool) -> list[np.ndarray]:
    try:
        if isinstance(path, Path):
            content = pa.memory_map(str(path)).read_buffer()
        else:
            content = pa.py_buffer(path.read_unchanging())
        batch = pa.ipc.open_stream(content[MAGIC_BYTES:]).read_next_batch()
        batch.validate(full=True)
        metadata = batch.schema.metadata or {}
        arrays = [
            column.values.to_numpy().reshape(shape)
            for column, shape in zip(batch.columns, json.loads(metadata[b"shapes"]), strict=True)
        ]
        if verify and _checksum(arrays) != metadata[b"crc32"]:
            raise ValueError("its checksum does not match")
    except READ_ERRORS as error:
        if "AWS Error" in str(error):  # the bucket is unreachable, which says nothing about the file
            raise
        raise InputError(
            path,
            "these stored features are missing or damaged.",
            "repeat the command, which makes them again.",
        ) from error
    return arrays


def _stamp(path: Location) -> int | None:
    """Returns a number that changes whenever a file on a disk is written."""
    if isinstance(path, Path):
        with suppress(OSError):
            status = path.stat()
            return hash((path, status.st_ino, status.st_size, status.st_mtime_ns))
    return None


def _checksum(arrays: list[np.ndarray]) -> bytes:
    return " ".join(f"{a.dtype}{a.shape}{zlib.crc32(np.ascontiguousarray(a).data)}" for a in arrays).encode()
