"""Finding and opening a source's files."""

import os
import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping
from pathlib import Path, PureWindowsPath

from scenelab.models.errors import InputError
from scenelab.pipeline.formats.problems import Unreadable

_LITTER = {"__macosx", "@eadir", "$recycle.bin", "thumbs.db", "ehthumbs.db", "desktop.ini", "icon\r"}
LONGEST_PATH = 1024  # only its end counts, as each way to read a longer one would take long to try
DRAFTS = "drafts-"
DRAFT_RECORD = ".model-labelled.json"
_LITTER_ENDINGS = ("~", "zone.identifier")
# Notes and sidecars that lie beside pictures. Any other file counts, so that none is dropped silently.
_SIDECARS = {".txt", ".md", ".json", ".xml", ".xmp", ".csv", ".yaml", ".yml", ".aae", ".bak", ".cache"}
_SIDECARS |= {".tfw", ".jgw", ".pgw", ".lnk", ".npy", ".tsv", ".ovr", ".prj", ".msk", ".aux", ".tab"}
_SIDECARS |= {".wld", ".j2w", ".bpw", ".gfw", ".tifw", ".tiffw", ".jpgw", ".jpegw", ".pngw"}
YAML = ".yaml", ".yml"
TEXT_MATRICES = {".txt", ".csv", ".tsv", ".dat"}
JPEGS = {".jpg", ".jpeg", ".jpe", ".jfif", ".mpo"}
_PICTURES = JPEGS | {".png", ".tif", ".tiff", ".bmp", ".dib", ".gif", ".webp", ".avif", ".jp2", ".j2k"}
_PICTURES |= {".tga", ".psd", ".pcx", ".qoi", ".sgi", ".ppm", ".pgm", ".pbm", ".pnm"}
# Pillow cannot read these. They count as pictures all the same, so that they are reported.
_PICTURES |= {".heic", ".heif", ".jxl", ".exr", ".dng", ".cr2", ".cr3", ".nef", ".arw"}


def children(folder: Path) -> list[Path]:
    """Lists a folder, without hidden files and what desktops leave behind."""
    return [folder / entry.name for entry in _visible(_entries(folder))]


def _entries(folder: Path) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(folder) as entries:
            return sorted(entries, key=lambda entry: entry.name)
    except OSError as error:
        raise InputError(folder, f"cannot be listed ({error.strerror}).", "check that folder.") from error


def _visible(entries: list[os.DirEntry[str]]) -> list[os.DirEntry[str]]:
    """A folder of drafts is a data set of its own, so it counts only where nothing lies beside it."""
    shown = [entry for entry in entries if not is_litter(entry.name)]
    return [entry for entry in shown if len(shown) == 1 or not holds_drafts(entry)]


def holds_drafts(folder: Path | os.DirEntry[str]) -> bool:
    return folder.name.startswith(DRAFTS) and os.path.exists(os.path.join(folder, DRAFT_RECORD))


def is_litter(name: str) -> bool:
    name = name.lower()
    return name.startswith((".", "~$")) or name.endswith(_LITTER_ENDINGS) or name in _LITTER


def subfolders(folder: Path) -> list[Path]:
    return [folder / e.name for e in _visible(_entries(folder)) if _is_folder(e)]


def _is_folder(entry: os.DirEntry[str]) -> bool:
    return os.path.isdir(entry) if entry.is_symlink() else entry.is_dir()


def child(folder: Path, *names: str) -> Path | None:
    """Finds the entry with one of these names, in any letter case."""
    wanted = {name.lower() for name in names}
    entries = _entries(folder) if os.path.isdir(folder) else []
    return next((folder / entry.name for entry in entries if entry.name.lower() in wanted), None)


def place(folder: Path, *parts: str) -> Path:
    """Returns the path below `folder` in the letter case that it has there, or else as given."""
    for part in parts:
        folder = folder / part if os.path.exists(folder / part) else child(folder, part) or folder / part
    return folder


def walk(folder: Path, above: tuple[Path, ...] = (), with_litter: bool = False) -> list[Path]:
    """Lists every file below `folder`.

    Links are followed, unless they lead back up. Hidden folders never are.
    """
    above += (folder.resolve(),)
    found: list[Path] = []
    visible = set(_visible(entries := _entries(folder)))
    for entry in entries:
        path = folder / entry.name
        if entry not in visible:
            found += [path] * with_litter
        elif not _is_folder(entry):
            found.append(path)
        elif not any(earlier.is_relative_to(path.resolve()) for earlier in above):
            found += walk(path, above, with_litter)
    return found


def masks_under(folder: Path) -> list[Path]:
    """Returns what `files_under` does, and the NumPy files that no picture repeats."""
    paths = walk(folder)
    masks = [path for path in paths if not is_sidecar(path)]
    arrays = with_suffix(paths, ".npy")
    stems = {path.with_suffix("") for path in masks} if arrays else set()
    return masks + [path for path in arrays if path.with_suffix("") not in stems]


def below(path: Path, folder: Path) -> str:
    """Returns the path relative to the folder, as plain text. It is quicker than `relative_to`."""
    return plain_text("/".join(path.parts[len(folder.parts) :]))


def files_under(folder: Path) -> list[Path]:
    """Lists the files of a folder that is meant to hold only images, or only masks."""
    return [path for path in walk(folder) if not is_sidecar(path)]


def is_sidecar(path: Path) -> bool:
    return path.suffix.lower() in _SIDECARS


def is_picture(path: Path) -> bool:
    return path.suffix.lower() in _PICTURES


def with_suffix(paths: Iterable[Path], *suffixes: str) -> list[Path]:
    return [path for path in paths if path.suffix.lower() in suffixes]


def plain_text(name: str) -> str:
    """Returns one spelling of a file's name, however its system composed accents."""
    if name.isascii():
        return name
    try:
        encoded = os.fsencode(name)
    except UnicodeEncodeError:  # an escape in a text file may stand for half a character
        encoded = name.encode(errors="backslashreplace")
    return unicodedata.normalize("NFC", encoded.decode(errors="backslashreplace"))


def plain_path(text: str) -> str:
    """Returns one spelling of a path that a text file gives, whichever system wrote it."""
    return plain_text(PureWindowsPath(text[-LONGEST_PATH:]).as_posix())


def distinct_ids(names: list[str]) -> list[str]:
    """Drops each name's suffix, unless another name has the same stem."""
    stems = [name.rsplit(".", 1)[0] for name in names]
    uses = Counter(stems)
    return [stem if uses[stem] == 1 else name for name, stem in zip(names, stems, strict=True)]


class PathIndex:
    """Files by their plain paths. Letter case counts only where it tells two apart."""

    def __init__(self, paths: Mapping[str, Path]) -> None:
        self._paths = {text.casefold(): path for text, path in paths.items()} | dict(paths)

    def first(self, texts: Iterable[str]) -> Path | None:
        found = (self._paths.get(text) or self._paths.get(text.casefold()) for text in texts)
        return next(filter(None, found), None)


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
    """Returns the lines that are not blank, stripped."""
    return [line.strip() for line in read_text(path).splitlines() if line.strip()]


def unique_names(names: list[str], path: Path) -> list[str]:
    if not names:
        raise InputError(path, "it names no class.", "list the class names in it.")
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(path, f"{repeated[0]!r} is listed twice.", "give each class its own name.")
    return names
