"""The files that `predict` writes, and the note in each that tells what it was made from.

The notes let a repeated command skip finished pictures, and keep it from replacing any other file. They also
let `ingest` tell a model's labels from corrected ones.
"""

import hashlib
import io
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image
from PIL.PngImagePlugin import PngInfo
from pydantic import BaseModel, Field

from scenelab.models.errors import InputError
from scenelab.models.images.georeference import opened_raster
from scenelab.models.images.labels import VOID, Colour, LabelMap
from scenelab.models.images.rasters import Raster
from scenelab.models.inference.verdicts import Inspection
from scenelab.models.photos import no_data_mask
from scenelab.models.saved.documents import write_whole
from scenelab.pipeline.data.geotiffs import pixel_digest
from scenelab.pipeline.formats.windows import TIFFS

NOTE, REMARKS = "scenelab prediction", "scenelab confidence"
DIGEST_LENGTH = 24


class Note(NamedTuple):
    """Digests of a photo's address and bytes, of the settings, and of the output's pixels."""

    address: str
    content: str
    settings: str
    """Of the model, and of all else that the outputs depend on."""
    pixels: str = ""
    """As they were written, which shows a correction by hand."""

    @classmethod
    def of(cls, address: str, content: bytes, settings: str) -> "Note":
        return cls(short_digest(address.encode()), short_digest(content), settings)

    @classmethod
    def of_file(cls, address: str, path: Path, settings: str, content: str | None = None) -> "Note":
        """As `of`, without holding the file in memory. With the digest of its `content`, it is not read."""
        if not content:
            with path.open("rb") as file:
                content = hashlib.file_digest(file, "sha256").hexdigest()[:DIGEST_LENGTH]
        return cls(short_digest(address.encode()), content, settings)

    @classmethod
    def read(cls, path: Path) -> "Note | None":
        try:
            return cls(*_texts(path)[NOTE].split())
        except (OSError, KeyError, TypeError, ValueError, Image.DecompressionBombError):
            return None


def _texts(path: Path) -> dict[Any, Any]:
    if path.suffix.lower() in TIFFS:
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
    """A fingerprint that recognises these labels in any format."""
    background: int | None = None
    """The class that is no object, if the model has a threshold."""
    inspection: Inspection | None = None

    @classmethod
    def read(cls, path: Path) -> "Remarks":
        return cls.model_validate_json(_texts(path).get(REMARKS, "{}"))

    def trust(self) -> Trust:
        return Trust.model_validate(self.model_dump())


def short_digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:DIGEST_LENGTH]


def is_unedited(path: Path) -> bool:
    """Whether it is a PNG or a GeoTIFF of scenelab's that still has the pixels with which it was written."""
    if path.suffix.lower() not in (".png", *TIFFS) or not path.is_file():
        return False
    state = path.stat()
    return _is_unedited(path, state.st_size, state.st_ctime_ns)


@lru_cache(maxsize=16)
def _is_unedited(path: Path, *state: int) -> bool:
    """Is cached for each `state` of the file, because every tile of a large mask asks."""
    note = Note.read(path)
    return note is not None and not was_edited(path, note)


def was_edited(path: Path, note: Note) -> bool:
    """Whether the file has other pixels than its note records."""
    try:
        if path.suffix.lower() in TIFFS:
            with opened_raster(path) as file:
                return pixel_digest(file) != note.pixels
        with Image.open(path) as picture:
            return short_digest(picture.tobytes()) != note.pixels
    except OSError:
        return False  # a damaged file holds nobody's work


def without_no_data(labels: LabelMap, raster: Raster) -> LabelMap:
    """Returns the labels with void where the photo has no data."""
    missing = no_data_mask(raster)
    return labels if missing is None else np.where(missing, np.int16(VOID), labels)


def label_picture(labels: LabelMap, palette: list[Colour]) -> Image.Image:
    """Returns the class indices with the classes' palette, or in 16 bits with more than 255 classes.

    Void is the largest value, 255 or 65535.
    """
    if len(palette) > 255:
        return Image.fromarray(labels.astype(np.uint16))
    picture = Image.fromarray(labels.astype(np.uint8))
    # With a short palette Pillow would save fewer bits a pixel, which not every reader takes.
    picture.putpalette(bytes(level for colour in palette for level in colour).ljust(768, b"\0"))
    return picture


def read_labels(path: Path) -> LabelMap:
    """Reads the PNG of a `label_picture`."""
    with Image.open(path) as picture:
        values = np.asarray(picture)
    return np.where(values == np.iinfo(values.dtype).max, np.int16(VOID), values.astype(np.int16))


def noted(picture: Image.Image, note: Note) -> PngInfo:
    """Returns the PNG text that holds the note for this picture."""
    text = PngInfo()
    text.add_text(NOTE, " ".join(note._replace(pixels=short_digest(picture.tobytes()))))
    return text


def tag(geotiff: Any, note: Note, remarks: Remarks | None = None) -> None:
    """Stores the note and the remarks in an open GeoTIFF. Call it once all its pixels are written."""
    texts = {NOTE: " ".join(note._replace(pixels=pixel_digest(geotiff)))}
    geotiff.update_tags(**texts | ({REMARKS: remarks.model_dump_json()} if remarks else {}))


def write(picture: Image.Image, path: Path, note: Note, remarks: Remarks | None = None) -> None:
    """Writes a PNG with its note. The file appears only when it is whole."""
    text = noted(picture, note)
    if remarks:
        text.add_text(REMARKS, remarks.model_dump_json())
    encoded = io.BytesIO()
    picture.save(encoded, "PNG", pnginfo=text, compress_level=1 if picture.mode == "RGB" else 6)
    try:
        write_whole(path, encoded.getvalue())
    except OSError as error:
        raise InputError(path, f"cannot be written ({error.strerror}).", "choose another --out.") from error
