"""This computer's copies of a bucket's shards and features, which an epoch would otherwise fetch again.

Only objects that are named by their content are copied, so no copy is stale. A full cache takes no more, and
evicts nothing: an epoch reads each file once, so a file that made room would be missed just as soon.
"""

import os
import shutil
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from scenelab.models.errors import InputError
from scenelab.models.saved.documents import write_whole
from scenelab.pipeline.storage.buckets import BucketPath, Location
from scenelab.pipeline.storage.digests import digest
from scenelab.pipeline.storage.workspace import cache_folder

SIZE_VARIABLE = "SCENELAB_CACHE_GB"
DEFAULT_GB = 20
DISK_SHARE = 0.5
LIFETIME_SECONDS = 24 * 3600
SURVEY_SECONDS = 60
SURVEY_SHARE = 0.01  # of the limit: what a process may add before it looks at what the others have added

Content = TypeVar("Content")


def read_cached(location: Location, read: Callable[[Location], Content]) -> Content:
    """Calls `read` on the copy of a bucket's object. Without a sound copy, it reads the object itself."""
    if isinstance(location, BucketPath) and (copy := _copy_of(location)):
        try:
            return read(copy)
        except InputError:
            copy.unlink(missing_ok=True)
    return read(location)


def write_cached(location: Location, content: bytes) -> None:
    """Writes a file. Of a bucket's object, it keeps a copy, which spares fetching it."""
    write_whole(location, content)
    if isinstance(location, BucketPath):
        _keep(_place_of(location), lambda: content)


def _copy_of(stored: BucketPath) -> Path | None:
    copy = _place_of(stored)
    if not copy.exists():
        _keep(copy, stored.read_unchanging)
    return copy if copy.exists() else None


def _place_of(stored: BucketPath) -> Path:
    return cache_folder() / "objects" / digest([str(stored), stored.options, stored.endpoint()])[:32]


def _keep(copy: Path, fetch: Callable[[], bytes]) -> None:
    with suppress(OSError):  # a full disk, or a failure that reading the object itself will explain
        if _room.is_left(copy.parent):
            content = fetch()
            write_whole(copy, content)
            _room.allowance -= len(content)


class _Room:
    """What this process may still add, until its next survey of the folder."""

    allowance = 0.0
    is_full = False
    folder: Path | None = None
    surveyed = 0.0

    def is_left(self, folder: Path) -> bool:
        is_due = folder != self.folder or time.monotonic() - self.surveyed > SURVEY_SECONDS
        if is_due or (self.allowance <= 0 and not self.is_full):
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            used = _bytes_after_expiry(folder)
            limit = min(_size_limit(), DISK_SHARE * (shutil.disk_usage(folder).free + used))
            self.allowance = min(limit - used, SURVEY_SHARE * limit)
            self.is_full = self.allowance <= 0
            self.folder = folder
            self.surveyed = time.monotonic()
        return not self.is_full


_room = _Room()


def _bytes_after_expiry(folder: Path) -> int:
    """Deletes the copies that are older than their lifetime, and returns the size of the others."""
    total = 0
    for path in folder.iterdir():
        with suppress(FileNotFoundError):  # another process was quicker
            status = path.stat()
            if time.time() - status.st_mtime > LIFETIME_SECONDS:
                path.unlink()
            else:
                total += status.st_size
    return total


def _size_limit() -> float:
    try:
        return 1e9 * float(os.environ.get(SIZE_VARIABLE) or DEFAULT_GB)
    except ValueError:
        raise InputError(SIZE_VARIABLE, "not a number.", "give gigabytes, or 0 for no cache.") from None
