"""Unpacks a zip or tar archive, within limits and only into its own folder."""

import heapq
import logging
import lzma
import re
import shutil
import tarfile
import unicodedata
import zipfile
import zlib
from pathlib import Path, PureWindowsPath

from scenelab.models.errors import InputError

log = logging.getLogger(__name__)

SUFFIXES = (".zip", ".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz")
MOST_FILES = 5_000_000
MOST_BYTES = 2 * 10**12
# Photos hardly compress, so a large archive that grows this many times is no data set.
MOST_GROWTH = 100
ALWAYS_ALLOWED_BYTES = 10**9
_NAME_IS_UTF8 = 0x800
CODE_PAGES = [f"cp{n}" for n in (850, 437, 852, 866, 936, 932, 949, 950, 857, 737, 775, 862, 720, 874)]
CODE_PAGES += ["cp1252", "cp1250", "cp1251", "cp1258"]
_TEXT_SUFFIXES = (".json", ".txt", ".csv", ".tsv", ".yaml", ".yml")
MOST_TEXTS = 16
MOST_TEXT_BYTES = 4 << 20


def is_archive(name: str) -> bool:
    return name.lower().endswith(SUFFIXES)


def unpack(archive: Path, folder: Path) -> None:
    folder.mkdir(parents=True)
    try:
        if tarfile.is_tarfile(archive):
            _unpack_tar(archive, folder)
        else:
            _unpack_zip(archive, folder)
    except tarfile.FilterError as error:
        raise _leaves(archive, error.tarinfo.name) from error
    except (
        zipfile.BadZipFile,
        tarfile.TarError,
        zlib.error,
        lzma.LZMAError,
        EOFError,
        OSError,
        RuntimeError,
        ValueError,
        KeyError,
    ) as error:
        raise InputError(
            archive,
            f"cannot be unpacked as a zip or tar archive ({str(error).rpartition('>')[2].strip()}).",
            "get a whole copy, or unpack it yourself and give the folder.",
        ) from error


def _unpack_zip(archive: Path, folder: Path) -> None:
    with zipfile.ZipFile(archive) as content:
        members = [member for member in content.infolist() if member.filename != "/"]
        # zipfile reads no more than a member declares.
        check_size(archive, len(members), sum(member.file_size for member in members), _free(folder))
        _decode_names(content, [member for member in members if _has_raw_name(member)])
        for member in members:
            member.filename = member.filename.replace("\\", "/")  # as Windows PowerShell 5 writes them
            check_inside(member.filename, archive)
        content.extractall(folder, members)


def _has_raw_name(member: zipfile.ZipInfo) -> bool:
    """Whether the archive leaves the name's encoding open, so that zipfile has taken it for code page 437."""
    return not member.flag_bits & _NAME_IS_UTF8 and member.filename == member.orig_filename


def _decode_names(content: zipfile.ZipFile, members: list[zipfile.ZipInfo]) -> None:
    """macOS writes UTF-8 without saying so, and Windows writes the code page of its language.

    That is the one which spells the names as the archive's own annotations and lists do.
    """
    raw = [member.filename.encode("cp437") for member in members]
    joined = b"/".join(name for name in raw if not name.isascii())
    encoding = "utf-8"
    if joined and not _words(joined, encoding):
        known = _words_of_texts(content)
        fits = {page: len(_words(joined, page) & known) for page in CODE_PAGES}
        if max(fits.values()):
            encoding = max(fits, key=fits.__getitem__)
        else:
            log.warning(
                "%s: its names are in a Windows code page, so their letters show as escapes such as \\xe4. "
                "Fix: pack it again with names in UTF-8, or unpack it yourself and give the folder",
                Path(content.filename or "").name,
            )
    for member, name in zip(members, raw, strict=True):
        member.filename = name.decode(encoding, "surrogateescape")


def _words_of_texts(content: zipfile.ZipFile) -> set[str]:
    """Returns the words beyond ASCII in the largest text files, where JSON may have escaped them."""
    texts = [member for member in content.infolist() if member.filename.lower().endswith(_TEXT_SUFFIXES)]
    found: set[str] = set()
    for member in heapq.nlargest(MOST_TEXTS, texts, key=lambda member: member.file_size):
        with content.open(member) as file:
            text = file.read(MOST_TEXT_BYTES).decode(errors="replace")
        text = re.sub(r"\\u([0-9a-fA-F]{4})", lambda escape: chr(int(escape[1], 16)), text)
        found |= _words(text.encode(errors="replace"), "utf-8")
    return found


def _words(encoded: bytes, encoding: str) -> set[str]:
    """Returns the words beyond ASCII, or none if the text is not in this encoding."""
    try:
        text = unicodedata.normalize("NFC", encoded.decode(encoding))
    except UnicodeDecodeError:
        return set()
    return {word for word in re.split(r"""[\t\n\r "'/\\,;:.]+""", text) if not word.isascii()}


def _unpack_tar(archive: Path, folder: Path) -> None:
    size = 0
    free = _free(folder)
    with tarfile.open(archive) as content:
        for count, member in enumerate(content, 1):
            size += member.size
            check_size(archive, count, size, free)
            check_inside(member.name, archive)
            if (
                member.issym() or member.islnk()
            ):  # links that follow links are where tar's own filter has failed
                size += _copy_link(content, member, folder, archive)
            else:
                content.extract(member, folder, filter="data")


def _copy_link(content: tarfile.TarFile, member: tarfile.TarInfo, folder: Path, archive: Path) -> int:
    """A link becomes a copy of the archive's file that it names. Returns its size."""
    try:
        original = content.extractfile(member)
    except (KeyError, RecursionError):
        original = None
    if original is None:
        raise InputError(
            archive, f"{member.name} is a link to no file of the archive.", "pack it again, with `tar -h`."
        )
    path = folder / member.name
    path.parent.mkdir(parents=True, exist_ok=True)
    with original, path.open("wb") as copy:
        shutil.copyfileobj(original, copy)
    return path.stat().st_size


def check_inside(name: str, origin: object) -> None:
    if name.startswith(("/", "\\")) or ".." in PureWindowsPath(name).parts:
        raise _leaves(origin, name)


def _leaves(origin: object, name: str) -> InputError:
    return InputError(
        origin,
        f"its entry {name!r} is no plain file inside it.",
        "pack it again from within the data's folder.",
    )


def _free(folder: Path) -> int:
    return shutil.disk_usage(folder).free


def check_size(archive: Path, files: int, size: int, free: int) -> None:
    allowed = min(MOST_BYTES, max(ALWAYS_ALLOWED_BYTES, MOST_GROWTH * archive.stat().st_size))
    if files > MOST_FILES or size > allowed:
        raise InputError(
            archive,
            f"it unpacks to at least {size / 1e9:.1f} GB in {files:,} files, and the limit for its size is "
            f"{allowed / 1e9:.1f} GB in {MOST_FILES:,}.",
            "if you trust it, unpack it yourself and give the folder.",
        )
    if size > free:
        raise InputError(
            archive,
            f"it unpacks to at least {size / 1e9:.1f} GB, and the disk has {free / 1e9:.1f} GB free.",
            "make room, or choose another --workspace.",
        )
