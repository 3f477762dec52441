"""What differs between a folder and a bucket: opening, listing, copying and removing."""

import shutil
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from pyarrow.fs import FileSelector, FileSystem, LocalFileSystem

from scenelab.pipeline.store.buckets import BucketPath, Location

STREAMS = 16


def for_arrow(location: Location) -> tuple[str, FileSystem]:
    if isinstance(location, BucketPath):
        return str(location.key), location.storage
    return str(location), LocalFileSystem()


def move_into(folder: Location, files: Iterable[Path]) -> None:
    """Each file appears there whole."""
    if isinstance(folder, BucketPath):
        with ThreadPoolExecutor(STREAMS // 4) as pool:
            list(pool.map(lambda file: (folder / file.name).write_bytes(file.read_bytes()), files))
    else:
        folder.mkdir(parents=True, exist_ok=True)
        for file in files:
            file.replace(folder / file.name)


def remove_folder(folder: Location) -> None:
    """What cannot be removed now stays for the next time."""
    if isinstance(folder, BucketPath):
        with suppress(OSError):
            folder.storage.delete_dir(str(folder.key))
    else:
        shutil.rmtree(folder, ignore_errors=True)


class StoredFile(NamedTuple):
    path: Location
    parts: tuple[str, ...]
    """Below the folder that was listed."""
    size: int
    time: float


def files_below(folder: Location) -> list[StoredFile]:
    path, storage = for_arrow(folder)
    entries = storage.get_file_info(FileSelector(path, allow_not_found=True, recursive=True))
    named = sorted(
        (entry.path.removeprefix(f"{path}/"), entry.size, entry.mtime_ns)
        for entry in entries
        if entry.is_file
    )
    return [StoredFile(folder / name, tuple(name.split("/")), size, time / 1e9) for name, size, time in named]
