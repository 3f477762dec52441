"""What differs between a folder and a bucket: opening, listing, copying and removing."""

import os
import stat
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from pyarrow.fs import FileSelector, FileSystem, LocalFileSystem

from scenelab.pipeline.storage.buckets import BucketPath, Location

STREAMS = 16
MAX_LINK_DEPTH = 3  # as deep as datasets/NAME/shards


def for_arrow(location: Location) -> tuple[str, FileSystem]:
    """Returns the path and the file system with which pyarrow opens a location."""
    if isinstance(location, BucketPath):
        return str(location.key), location.storage
    return str(location), LocalFileSystem()


def move_into(folder: Location, files: Iterable[Location]) -> None:
    """Moves staged files into a folder, where each appears whole. A bucket gets copies of them."""

    def move(file: Location) -> None:
        target = folder / file.name
        if isinstance(target, Path):
            assert isinstance(file, Path)
            target.parent.mkdir(parents=True, exist_ok=True)
            file.replace(target)
        elif isinstance(file, BucketPath):
            target.storage.copy_file(str(file.key), str(target.key))
        else:
            target.write_bytes(file.read_bytes())

    with ThreadPoolExecutor(STREAMS // 4) as pool:
        list(pool.map(move, files))


def remove_empty_folders(folder: Location) -> None:
    """Removes the folders at and below `folder` that hold no file. It follows no link."""
    if isinstance(folder, BucketPath):
        with suppress(OSError):
            if not files_below(folder):
                folder.storage.delete_dir(str(folder.key))
    elif not folder.is_symlink():
        for path, _, _ in os.walk(folder, topdown=False):
            with suppress(OSError):  # it is not empty
                os.rmdir(path)


class StoredFile(NamedTuple):
    path: Location
    parts: tuple[str, ...]
    """Below the folder that was listed."""
    size: int
    time: float
    is_regular: bool = True
    """False for a link, a pipe or a device."""


def entries_below(folder: Location) -> list[StoredFile]:
    """Lists the files and links below a folder. It follows no link: if `folder` is one, it is the entry."""
    if isinstance(folder, BucketPath):
        return _objects_below(folder)
    if folder.is_symlink():
        return [StoredFile(folder, (), 0, folder.lstat().st_mtime, is_regular=False)]
    found = []
    for top, folders, names in os.walk(folder):
        for path in (Path(top, name) for name in (*folders, *names)):
            with suppress(FileNotFoundError):  # a running job has replaced it
                status = path.lstat()
                if not stat.S_ISDIR(status.st_mode):
                    parts = path.relative_to(folder).parts
                    is_regular = stat.S_ISREG(status.st_mode)
                    found.append(StoredFile(path, parts, status.st_size, status.st_mtime, is_regular))
    return sorted(found, key=lambda file: file.parts)


def files_below(folder: Location) -> list[StoredFile]:
    """Lists the files to read below a folder, also behind links near its top that lead to another disk."""
    if isinstance(folder, BucketPath):
        return _objects_below(folder)
    top = Path(os.path.realpath(folder))

    def files(real: Path, parts: tuple[str, ...]) -> Iterator[StoredFile]:
        for entry in entries_below(real):
            below = (*parts, *entry.parts)
            if entry.is_regular:
                yield entry._replace(path=folder.joinpath(*below), parts=below)
            elif len(below) <= MAX_LINK_DEPTH:
                target = Path(os.path.realpath(real.joinpath(*entry.parts)))
                if os.path.isdir(target) and not (target.is_relative_to(top) or top.is_relative_to(target)):
                    yield from files(target, below)

    return list(files(top, ()))


def _objects_below(folder: BucketPath) -> list[StoredFile]:
    path, storage = for_arrow(folder)
    entries = storage.get_file_info(FileSelector(path, allow_not_found=True, recursive=True))
    named = sorted(
        (entry.path.removeprefix(f"{path}/"), entry.size, entry.mtime_ns)
        for entry in entries
        if entry.is_file
    )
    return [StoredFile(folder / name, tuple(name.split("/")), size, time / 1e9) for name, size, time in named]
