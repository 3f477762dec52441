"""Copies what a URI names, a file or a folder, to this computer."""

import logging
import os
import re
import shutil
import urllib.request
from collections.abc import Collection
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPException
from pathlib import Path, PurePosixPath
from urllib.parse import quote, unquote

from scenelab.models.errors import InputError
from scenelab.models.saved.documents import Document
from scenelab.pipeline.fetch.archives import check_inside
from scenelab.pipeline.storage.credentials import redacted, user_info, with_quoted_user, without_secrets
from scenelab.pipeline.storage.folders import entries_below, remove_empty_folders

log = logging.getLogger(__name__)

STREAMS = 16


class CopiedFiles(Document):
    """The files that were copied from a bucket's folder. A later download deletes or replaces no others."""

    KIND = "list of downloaded files"
    names: list[str]


class ForeignFileError(InputError):
    """An earlier copy holds a file or a link that scenelab cannot show to have put there."""


def is_uri(reference: str) -> bool:
    return re.match(r"[A-Za-z][A-Za-z0-9+.-]+://", reference) is not None


def download(uri: str, folder: Path, fix: str = "check the address and your access to it.") -> Path:
    """Returns the copy, which lies in `folder` under the URI's last name.

    Of a bucket's files, an earlier copy there keeps those whose size and time are unchanged.
    """
    address = without_secrets(uri)
    uri = with_quoted_user(uri)
    name = PurePosixPath(unquote(address)).name
    copy = folder / (name if name.strip(".") else "download")
    folder.mkdir(parents=True, exist_ok=True)
    log.info("Downloading %s", address)
    try:
        if not uri.lower().startswith(("http://", "https://")):
            _copy_from_storage(uri, copy)
        elif user_info(uri):
            raise ValueError("a user and a password cannot be part of the address")
        else:
            with urllib.request.urlopen(uri, timeout=30) as response, copy.open("wb") as file:
                shutil.copyfileobj(response, file)
                if response.length:
                    raise OSError(f"the last {response.length} bytes did not arrive")
    except (OSError, HTTPException, ValueError, NotImplementedError) as error:
        reason = redacted(str(error).replace(uri, address).replace(uri.partition("?")[2] or address, ""))
        raise InputError(address, f"the download failed ({reason}).", fix) from None
    return copy


def _copy_from_storage(uri: str, copy: Path) -> None:
    from pyarrow import fs

    # Users type keys as a bucket lists them, and pyarrow takes no bare space.
    storage, path = fs.FileSystem.from_uri(re.sub(r"[^!-~]", lambda c: quote(c[0]), uri))
    top = storage.get_file_info(path)
    prefix = path.rstrip("/") + "/"
    if top.type == fs.FileType.NotFound:
        raise OSError("nothing is there")
    targets = {copy: top}
    if top.type == fs.FileType.Directory:
        entries = storage.get_file_info(fs.FileSelector(path, recursive=True))
        by_name = {entry.path.removeprefix(prefix): entry for entry in entries if entry.is_file}
        for name in by_name:
            check_inside(name, without_secrets(uri))
        targets = {copy / name: entry for name, entry in by_name.items()}
        _prune(copy, by_name.keys())
        copy.mkdir(exist_ok=True)

    def fetch(target: Path, source: "fs.FileInfo") -> None:
        stamp = source.mtime_ns or 0
        if (
            stamp
            and target.exists()
            and ((s := target.stat()).st_size, s.st_mtime_ns) == (source.size, stamp)
        ):
            return
        target.parent.mkdir(parents=True, exist_ok=True)
        with storage.open_input_stream(source.path, compression=None) as stream, target.open("wb") as file:
            shutil.copyfileobj(stream, file, 8 << 20)
        os.utime(target, ns=(stamp, stamp))

    with ThreadPoolExecutor(STREAMS) as pool:
        list(pool.map(fetch, targets, targets.values()))


def _prune(copy: Path, wanted: Collection[str]) -> None:
    """Deletes the files of an earlier copy that have left the bucket, and notes those that are to come."""
    record = copy.with_name(f".{copy.name}.json")
    copied = set(earlier.names if (earlier := CopiedFiles.read_if_sound(record)) else wanted)
    present = {"/".join(file.parts): file for file in entries_below(copy)}
    for name, file in present.items():
        if name not in copied or not file.is_regular:
            raise ForeignFileError(file.path, "it is not in the bucket.", "move it away, or delete it.")
    for name in present.keys() - wanted:
        present[name].path.unlink()
    remove_empty_folders(copy)
    CopiedFiles(names=sorted(wanted)).write(record)
