"""The files that `predict` writes: their names, and the note in each that tells what it was made from.

The notes let a repeated command skip finished pictures, and keep it from replacing any other file.
"""

import hashlib
import io
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

import numpy as np
from PIL import Image
from PIL.PngImagePlugin import PngInfo
from pydantic import BaseModel, Field

from scenelab.models.errors import InputError
from scenelab.models.images.labels import VOID, Colour, LabelMap
from scenelab.models.saved.documents import write_whole
from scenelab.pipeline.data.geotiffs import pixel_digest
from scenelab.pipeline.formats.windows import TIFFS, has_rasterio, opened_raster

NOTE, REMARKS = "scenelab prediction", "scenelab confidence"
LABELS, OVERLAYS, CONFIDENCE = "", "overlays", "confidence"  # the kinds of output, by their folders
GEOTIFF = "."  # the labels once more, beside their PNG


@dataclass(frozen=True)
class Photo:
    path: Path
    address: str
    """Where the user has it. `path` may be a temporary copy."""
    name: PurePosixPath
    """Below the folder that was given, without its suffix."""
    is_large: bool = False
    """It is then labelled by windows, and its outputs are TIFFs."""
    has_geotiff: bool = False
    pixel_size: float | None = None
    """In metres."""
    pixel_aspect: float = 1
    """A pixel's area over the square of `pixel_size`."""


class Note(NamedTuple):
    """Four digests."""

    address: str
    content: str
    settings: str
    """Of the model, and of all else that the outputs depend on."""
    pixels: str = ""
    """As they were written, which shows a correction by hand."""

    @classmethod
    def of(cls, photo: Photo, content: bytes, settings: str) -> "Note":
        return cls(short_digest(photo.address.encode()), short_digest(content), settings)

    @classmethod
    def of_file(cls, photo: Photo, settings: str) -> "Note":
        """As `of`, without holding the file in memory."""
        with photo.path.open("rb") as file:
            return cls.of(photo, b"", settings)._replace(
                content=hashlib.file_digest(file, "sha256").hexdigest()[:24]
            )

    @classmethod
    def read(cls, path: Path) -> "Note | None":
        try:
            return cls(*_texts(path)[NOTE].split())
        except (OSError, KeyError, TypeError, ValueError, Image.DecompressionBombError):
            return None


def _texts(path: Path) -> dict[Any, Any]:
    if path.suffix.lower() in TIFFS and has_rasterio():
        with opened_raster(path) as file:
            return file.tags()
    with Image.open(path, formats=["PNG"]) as picture:
        return picture.info


class Trust(BaseModel):
    """How far one photo's labels can be trusted."""

    confidence: float | None = None
    """The mean over its pixels."""
    distance: float | None = None
    """From the training photos. Up to 1 is familiar."""
    unfamiliar: str = ""
    """In what way, past a distance of 1."""


class Remarks(Trust):
    """What a file of labels keeps for later commands, which may have neither its photo nor its model."""

    pixel_size: float | None = None
    pixel_aspect: float = 1
    least_areas: list[int] = Field(default_factory=list)
    """For each class, in this photo's pixels: a smaller region is a speck."""
    has_void: bool = False
    mark: str | None = None
    """It recognises these labels in any format."""

    @classmethod
    def read(cls, path: Path) -> "Remarks":
        return cls.model_validate_json(_texts(path).get(REMARKS, "{}"))

    def trust(self) -> Trust:
        return Trust.model_validate(self.model_dump())


@dataclass(frozen=True)
class Job:
    photo: Photo
    outputs: dict[str, Path]
    """By their kind's folder."""
    settings: str
    """As in its notes."""

    def files(self) -> list[Path]:
        """The labels come first."""
        return [self.outputs[kind] for kind in sorted(self.outputs)]


def short_digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:24]


def plan(
    photos: Sequence[Photo],
    out: Path,
    kinds: Sequence[str],
    settings: Callable[[Photo], str],
    earlier: Mapping[str, list[Path]],
) -> tuple[list[Job], list[Job]]:
    """Every photo's files, as those to make and those that are done.

    A photo keeps the name of its `earlier` files. One whose name is taken, by another photo or by any other
    file, gets a suffix from its address.
    """
    taken = {str(out / folder).casefold() for photo in photos for folder in photo.name.parents}
    owners = {path: address for address, paths in earlier.items() for path in paths}
    pending: list[Job] = []
    done: list[Job] = []
    for photo in photos:
        suffixed = f"{photo.name.with_name(photo.name.name[:60])}-{short_digest(photo.address.encode())[:8]}"
        ending = ".tif" if photo.is_large else ".png"
        names = [suffixed] if (out / f"{suffixed}{ending}").exists() else [str(photo.name), suffixed]
        if photo.address in earlier:
            names.insert(0, str(earlier[photo.address][0].relative_to(out).with_suffix("")))
        for name in dict.fromkeys(names):
            paths = {kind: out / kind / f"{name}{ending}" for kind in (LABELS, OVERLAYS, CONFIDENCE)}
            # An earlier overlay is kept up to date, as it would otherwise belie the new labels.
            outputs = {kind: path for kind, path in paths.items() if kind in kinds or Note.read(path)}
            if photo.has_geotiff:
                outputs[GEOTIFF] = out / f"{name}.tif"
            job = Job(photo, outputs, settings(photo))
            keys = {str(path).casefold() for path in outputs.values()}  # as macOS and Windows see them
            if not keys & taken and (is_done := _state(job, owners)) is not None:
                taken |= keys
                (done if is_done else pending).append(job)
                break
        else:
            raise InputError(out / f"{suffixed}{ending}", "this file is in the way.", "choose another --out.")
    return pending, done


def _state(job: Job, owners: Mapping[Path, str]) -> bool | None:
    """Whether the job is done. None if it would replace a file that is not its photo's, or was corrected."""
    found = {path: Note.read(path) for path in job.outputs.values() if os.path.lexists(path)}
    if not found:
        return False
    try:
        wanted = Note.of_file(job.photo, job.settings)
    except OSError:
        return False  # reported when it is labelled

    def is_for_this_photo(path: Path, note: Note) -> bool:
        has_its_address = (
            owners[path] == job.photo.address if path in owners else note.address == wanted.address
        )
        return has_its_address or note.content == wanted.content

    notes = {path: note for path, note in found.items() if note and is_for_this_photo(path, note)}
    if len(notes) < len(found):
        return None
    if len(notes) == len(job.outputs) and all(
        (note.content, note.settings) == (wanted.content, wanted.settings) for note in notes.values()
    ):
        return True
    return (
        None if any(path.is_symlink() or _was_edited(path, note) for path, note in notes.items()) else False
    )


def is_unedited(path: Path) -> bool:
    """Whether it is a PNG or a GeoTIFF of scenelab's that still has the pixels with which it was written."""
    if path.suffix.lower() not in (".png", *TIFFS) or not path.is_file():
        return False
    state = path.stat()
    return _is_unedited(path, state.st_size, state.st_ctime_ns)


@lru_cache(maxsize=16)
def _is_unedited(path: Path, *state: int) -> bool:
    """Remembered for each `state` of the file, as every tile of a large mask asks."""
    return (note := Note.read(path)) is not None and not _was_edited(path, note)


def _was_edited(path: Path, note: Note) -> bool:
    try:
        if path.suffix.lower() in TIFFS:
            with opened_raster(path) as file:
                return pixel_digest(file) != note.pixels
        with Image.open(path) as picture:
            return short_digest(picture.tobytes()) != note.pixels
    except OSError:
        return False  # a damaged file holds nobody's work


def label_picture(labels: LabelMap, palette: list[Colour]) -> Image.Image:
    """Class indices with the classes' colours as its palette, or in 16 bits with more than 255 classes.

    Void is the largest value, 255 or 65535.
    """
    if len(palette) > 255:
        return Image.fromarray(labels.astype(np.uint16))
    picture = Image.fromarray(labels.astype(np.uint8))
    # With a short palette Pillow would save fewer bits a pixel, which not every reader takes.
    picture.putpalette(bytes(level for colour in palette for level in colour).ljust(768, b"\0"))
    return picture


def read_labels(path: Path) -> LabelMap:
    """From the PNG of a `label_picture`."""
    with Image.open(path) as picture:
        values = np.asarray(picture)
    return np.where(values == np.iinfo(values.dtype).max, np.int16(VOID), values.astype(np.int16))


def noted(picture: Image.Image, note: Note) -> PngInfo:
    text = PngInfo()
    text.add_text(NOTE, " ".join(note._replace(pixels=short_digest(picture.tobytes()))))
    return text


def tag(geotiff: Any, note: Note, remarks: Remarks | None = None) -> None:
    """Once all its pixels are written."""
    texts = {NOTE: " ".join(note._replace(pixels=pixel_digest(geotiff)))}
    geotiff.update_tags(**texts | ({REMARKS: remarks.model_dump_json()} if remarks else {}))


def write(picture: Image.Image, path: Path, note: Note, remarks: Remarks | None = None) -> None:
    """The file appears only when it is whole."""
    text, encoded = noted(picture, note), io.BytesIO()
    if remarks:
        text.add_text(REMARKS, remarks.model_dump_json())
    picture.save(encoded, "PNG", pnginfo=text, compress_level=1 if picture.mode == "RGB" else 6)
    try:
        write_whole(path, encoded.getvalue())
    except OSError as error:
        raise InputError(path, f"cannot be written ({error.strerror}).", "choose another --out.") from error
