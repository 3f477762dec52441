"""What differs between a folder and a bucket: opening, listing, copying and removing."""

import os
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


def own_files(folder: Location) -> list[StoredFile]:
    """As `files_below`, for a removal: a link is a file, and what it points to is none of them."""
    if isinstance(folder, BucketPath):
        return files_below(folder)
    if folder.is_symlink():
        return [StoredFile(folder, (folder.name,), 0, folder.lstat().st_mtime)]
    paths = sorted(Path(top, name) for top, _, names in os.walk(folder) for name in names)
    facts = {}
    for path in paths:
        with suppress(FileNotFoundError):  # a running job has replaced it
            facts[path] = path.lstat()
    return [StoredFile(p, p.relative_to(folder).parts, own.st_size, own.st_mtime) for p, own in facts.items()]


def files_below(folder: Location) -> list[StoredFile]:
    path, storage = for_arrow(folder)
    entries = storage.get_file_info(FileSelector(path, allow_not_found=True, recursive=True))
    named = sorted(
        (entry.path.removeprefix(f"{path}/"), entry.size, entry.mtime_ns)
        for entry in entries
        if entry.is_file
    )
    return [StoredFile(folder / name, tuple(name.split("/")), size, time / 1e9) for name, size, time in named]
