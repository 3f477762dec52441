"""Tells the files that scenelab wrote from all others, and deletes only the former.

A file is scenelab's if it is no link, lies behind none, has a path that scenelab writes, and holds what
scenelab writes there. `stored_files.py` lists those paths.
"""

import re
import shutil
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path

from scenelab.pipeline.storage.buckets import Location
from scenelab.pipeline.storage.folders import StoredFile, entries_below, for_arrow, remove_empty_folders

Signature = Callable[[Location], bool]
"""Whether a file's content is of the kind that belongs at its path. The file may be damaged further on."""

HEAD_BYTES = 256
PARTIAL_FILE = r"(?:.*/)?\.[0-9a-f]{32}\.partial"  # what a killed `write_whole` leaves


def any_content(path: Location) -> bool:
    """The signature of a file that its path alone identifies."""
    return True


def head_matches(pattern: bytes) -> Signature:
    """Returns a signature that looks for a regular expression in a file's first bytes."""

    def signature(path: Location) -> bool:
        name, storage = for_arrow(path)
        with storage.open_input_stream(name, compression=None) as stream:
            return re.search(pattern, stream.read(HEAD_BYTES), re.DOTALL) is not None

    return signature


class Layout:
    """The files that scenelab writes below a folder: regular expressions of their paths, with signatures."""

    def __init__(self, files: Mapping[str, Signature]) -> None:
        self.files = dict(files)

    def below(self, folder: str) -> dict[str, Signature]:
        """Returns its files, as those of a folder whose path matches `folder`."""
        return {f"(?:{folder})/(?:{path})": signature for path, signature in self.files.items()}

    def names(self, path: str) -> bool:
        """Whether scenelab writes a file at this path."""
        return self._signature(path) is not None

    def owns(self, file: StoredFile) -> bool:
        """Whether scenelab wrote this file."""
        signature = self._signature("/".join(file.parts))
        try:
            return file.is_regular and signature is not None and signature(file.path)
        except (OSError, ValueError):
            return False

    def _signature(self, path: str) -> Signature | None:
        if re.fullmatch(PARTIAL_FILE, path):
            return any_content
        match = self._paths.fullmatch(path)
        return list(self.files.values())[match.lastindex - 1] if match and match.lastindex else None

    @cached_property
    def _paths(self) -> re.Pattern[str]:
        paths = re.compile("|".join(f"({path})" for path in self.files))
        assert paths.groups == len(self.files), "a layout's patterns may have only groups like (?:…)"
        return paths


def remove_stored(folder: Location, layout: Layout) -> None:
    """Deletes scenelab's files in a folder, and the folder if nothing else is in it.

    What cannot be removed now stays for the next time.
    """
    with suppress(OSError):
        _unlink_stored(folder, layout)
        remove_empty_folders(folder)


def copy_stored(source: Path, target: Path, layout: Layout) -> None:
    """Copies scenelab's files from a folder, and no others."""
    for file in filter(layout.owns, entries_below(source.resolve())):
        copy = target.joinpath(*file.parts)
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(source.joinpath(*file.parts), copy)


@contextmanager
def replacing_stored(folder: Path, layout: Layout) -> Iterator[Path]:
    """Yields an empty folder. Once it is filled, its files replace scenelab's in `folder`. Others stay."""
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".partial-", dir=folder.parent) as scratch:
        partial = Path(scratch, "content")
        partial.mkdir()
        yield partial
        _unlink_stored(folder, layout)
        for new in entries_below(partial):
            target = folder.joinpath(*new.parts)
            target.parent.mkdir(parents=True, exist_ok=True)
            partial.joinpath(*new.parts).replace(target)


def _unlink_stored(folder: Location, layout: Layout) -> None:
    """Judges all files before it deletes any, as one file's signature may read another."""
    for file in list(filter(layout.owns, entries_below(folder))):
        file.path.unlink()
