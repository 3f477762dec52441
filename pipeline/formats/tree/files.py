"""Finding and opening a source's files."""

import os
import unicodedata
from collections import Counter
from pathlib import Path

from scenelab.models.errors import InputError
from scenelab.pipeline.formats.problems import Unreadable

_LITTER = {"__macosx", "@eadir", "$recycle.bin", "thumbs.db", "ehthumbs.db", "desktop.ini", "icon\r"}
_LITTER_ENDINGS = ("~", "zone.identifier")
# Notes and sidecars that lie beside pictures. Any other file counts, so that none is dropped silently.
_SIDECARS = {".txt", ".md", ".json", ".xml", ".xmp", ".csv", ".yaml", ".yml", ".aae", ".bak", ".cache"}
_SIDECARS |= {".tfw", ".jgw", ".pgw", ".lnk", ".npy"}
JPEGS = {".jpg", ".jpeg", ".jpe", ".jfif", ".mpo"}
_PICTURES = JPEGS | {".png", ".tif", ".tiff", ".bmp", ".dib", ".gif", ".webp", ".avif", ".jp2", ".j2k"}
_PICTURES |= {".tga", ".psd", ".pcx", ".qoi", ".sgi", ".ppm", ".pgm", ".pbm", ".pnm"}
# Pillow cannot read these. They count as pictures all the same, so that they are reported.
_PICTURES |= {".heic", ".heif", ".jxl", ".exr", ".dng", ".cr2", ".cr3", ".nef", ".arw"}


def children(folder: Path) -> list[Path]:
    """Without hidden files and what desktops leave behind."""
    try:
        paths = sorted(folder.iterdir())
    except OSError as error:
        raise InputError(folder, f"cannot be listed ({error.strerror}).", "check that folder.") from error
    return [path for path in paths if not _is_litter(path.name.lower())]


def _is_litter(name: str) -> bool:
    return name.startswith((".", "~$")) or name.endswith(_LITTER_ENDINGS) or name in _LITTER


def subfolders(folder: Path) -> list[Path]:
    return [path for path in children(folder) if path.is_dir()]


def child(folder: Path, *names: str) -> Path | None:
    """The entry with one of these names, in any letter case."""
    wanted = {name.lower() for name in names}
    entries = children(folder) if folder.is_dir() else []
    return next((path for path in entries if path.name.lower() in wanted), None)


def place(folder: Path, *parts: str) -> Path:
    """The path below `folder` in the letter case that it has there, or else as given."""
    for part in parts:
        folder = folder / part if os.path.exists(folder / part) else child(folder, part) or folder / part
    return folder


def walk(folder: Path, above: tuple[Path, ...] = ()) -> list[Path]:
    """Every file below `folder`. Links are followed, unless they lead back up."""
    above += (folder.resolve(),)
    found: list[Path] = []
    for path in children(folder):
        if not path.is_dir():
            found.append(path)
        elif not any(earlier.is_relative_to(path.resolve()) for earlier in above):
            found += walk(path, above)
    return found


def files_under(folder: Path) -> list[Path]:
    """For a folder that is meant to hold only images, or only masks."""
    return [path for path in walk(folder) if path.suffix.lower() not in _SIDECARS]


def is_picture(path: Path) -> bool:
    return path.suffix.lower() in _PICTURES


def with_suffix(paths: list[Path], suffix: str) -> list[Path]:
    return [path for path in paths if path.suffix.lower() == suffix]


def plain_text(name: str) -> str:
    """One spelling of a file's name, however its system composed accents."""
    return unicodedata.normalize("NFC", os.fsencode(name).decode(errors="backslashreplace"))


def read_bytes(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except (OSError, ValueError) as error:  # a name from an annotation may hold a NUL
        reason = getattr(error, "strerror", error)
        raise Unreadable(path, f"cannot be read ({reason}).", "restore that file.") from error


def read_text(path: Path) -> str:
    try:
        text = read_bytes(path).decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise Unreadable(path, "the text is not UTF-8.", "save it as UTF-8.") from error
    if "\0" in text:
        raise Unreadable(path, "the text holds NUL characters.", "save it as plain UTF-8.")
    return text


def read_lines(path: Path) -> list[str]:
    """The lines that are not blank, stripped."""
    return [line.strip() for line in read_text(path).splitlines() if line.strip()]


def unique_names(names: list[str], path: Path) -> list[str]:
    if not names:
        raise InputError(path, "it names no class.", "list the class names in it.")
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(path, f"{repeated[0]!r} is listed twice.", "give each class its own name.")
    return names
