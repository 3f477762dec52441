"""A bucket's folder as a local one whose pictures stay in the bucket, so that no computer needs them all.

Each picture has a sparse placeholder of its name, size and time, which is all that pairing and splitting ask
for. Whatever opens one all the same gets its content first, so the readers need not know of outlines.
"""

import os
import sys
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from scenelab.models.errors import InputError, is_full_disk
from scenelab.pipeline.fetch.archives import check_inside
from scenelab.pipeline.formats.tree.files import is_picture
from scenelab.pipeline.storage.buckets import BucketPath
from scenelab.pipeline.storage.credentials import redacted
from scenelab.pipeline.storage.folders import STREAMS, StoredFile

LARGEST_PICTURE = 128 << 20  # a larger one is cut into many tasks, each of which would fetch all of it

_placeholders: dict[str, BucketPath] = {}


@dataclass(frozen=True)
class Outline:
    folder: Path
    source: BucketPath


def suits_outline(stored: Sequence[StoredFile]) -> bool:
    """Whether these files can be read apart. Parquet tables are unpacked on one computer."""
    sizes = [file.size for file in stored if is_picture(Path(file.parts[-1]))]
    has_tables = any(file.parts[-1].lower().endswith(".parquet") for file in stored)
    return bool(sizes) and max(sizes) <= LARGEST_PICTURE and not has_tables


@contextmanager
def outlined(source: BucketPath, stored: Sequence[StoredFile], folder: Path) -> Iterator[Outline]:
    """Lays the `stored` files of `source` out in `folder`. Only those that are no pictures are fetched."""
    for file in stored:
        check_inside("/".join(file.parts), str(source))
    places = {folder.joinpath(*file.parts): file for file in stored}
    objects = {path: source / "/".join(file.parts) for path, file in places.items()}
    for parent, inside in {path.parent: objects[path] for path in places}.items():
        with _as_file(inside):
            parent.mkdir(parents=True, exist_ok=True)
    fetch({path: objects[path] for path in places if not is_picture(path)})
    pictures = {str(path): objects[path] for path in places if is_picture(path)}
    for path in map(Path, pictures):
        with _as_file(objects[path]), path.open("wb") as placeholder:
            placeholder.truncate(places[path].size)
    for path in filter(Path.exists, places):
        os.utime(path, (places[path].time, places[path].time))
    _watch_opens()
    _placeholders.update(pictures)
    try:
        yield Outline(folder, source)
    finally:
        for name in pictures:
            _placeholders.pop(name, None)


def fetch(objects: Mapping[Path, BucketPath]) -> None:
    """Copies each object to its path. One that has left the bucket is missing here too."""

    def copy(path: Path, stored: BucketPath) -> None:
        try:
            content = stored.read_bytes()
        except FileNotFoundError:
            path.unlink(missing_ok=True)
        except OSError as error:  # which must not pass for a bad file, as --skip-bad would leave it out
            fix = "check that every node may read this bucket, and repeat the command."
            raise InputError(stored, f"the download failed ({redacted(str(error))}).", fix) from None
        else:
            with _as_file(stored):
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(content)

    with ThreadPoolExecutor(STREAMS) as pool:
        list(pool.map(copy, objects, objects.values()))


@contextmanager
def _as_file(stored: BucketPath) -> Iterator[None]:
    """Names the object whose key no disk takes, as it is too long or is a folder's too."""
    try:
        yield
    except OSError as error:
        if is_full_disk(error):
            raise
        cause = f"it cannot be stored as a file ({error.strerror})."
        raise InputError(stored, cause, "rename it, or move it out of this folder.") from None


@cache
def _watch_opens() -> None:
    sys.addaudithook(_fill_placeholder)


def _fill_placeholder(event: str, arguments: tuple[Any, ...]) -> None:
    if event == "open" and (stored := _placeholders.pop(name := str(arguments[0]), None)):
        path = Path(name)
        time = path.stat().st_mtime
        try:
            fetch({path: stored})
        except BaseException:
            _placeholders[name] = stored
            raise
        os.utime(path, (time, time))
