"""What differs between a folder and a bucket: opening, copying and removing."""

import shutil
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from pyarrow.fs import FileSystem, LocalFileSystem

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
