"""The labels that models wrote, kept to recognise them when they come back as someone's own."""

import base64
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path, PurePosixPath

import numpy as np
from PIL import Image
from pydantic import BaseModel, Field

from scenelab.models.images.labels import LabelMap
from scenelab.models.images.rasters import Raster
from scenelab.models.photos import extent
from scenelab.models.saved.documents import Document
from scenelab.pipeline.data.pictures import decode_labels, encode_labels
from scenelab.pipeline.data.sample_reading import (
    at_full_contrast,
    border_checksum,
    class_counts,
    stored_values,
)
from scenelab.pipeline.formats.labels.legend import is_background
from scenelab.pipeline.formats.tree.files import DRAFT_RECORD
from scenelab.pipeline.storage.digests import digest
from scenelab.pipeline.storage.workspace import Workspace

VOID_CLASS = "ignore"  # in a tool's format, which has no void
THUMBNAIL_SIDE = 8
LEAST_CORRELATION = 0.98  # of the thumbnails of one photo


class RecordedDraft(BaseModel):
    name: str
    """Of its photo, without folders and suffix."""
    photo: str
    """The digest of the photo's pixels."""
    thumbnail: str
    """It knows the photo after a tool has saved it again."""
    labels: str
    """A PNG in base 64."""

    @classmethod
    def of(cls, name: str, raster: Raster, photo: bytes, labels: LabelMap, classes: int) -> "RecordedDraft":
        return cls(
            name=PurePosixPath(name).name,
            photo=photo.hex(),
            thumbnail=_thumbnail(raster).hex(),
            labels=base64.b64encode(encode_labels(labels, classes)).decode(),
        )

    def label_map(self) -> LabelMap:
        return decode_labels(base64.b64decode(self.labels))

    def shows(self, raster: Raster) -> bool:
        """Whether this is its photo, perhaps in another format or with another contrast."""
        levels = np.array([list(bytes.fromhex(self.thumbnail)), list(_thumbnail(raster))], float)
        return bool(levels.std(axis=1).all() and np.corrcoef(levels)[0, 1] >= LEAST_CORRELATION)


class DraftRecord(Document):
    """The workspace keeps it, and the drafts' folder has a copy for other workspaces."""

    KIND = "record of drafts"
    FIX = "delete it. Those drafts are then no longer recognised."
    marks: list[str]
    """Each recognises one photo's labels exactly."""
    files: dict[str, str]
    """The digest of each file of the folder, as it was written."""
    classes: list[str] = Field(default_factory=list)
    drafts: list[RecordedDraft] = Field(default_factory=list)
    """To recognise them within a tolerance."""

    def keep_in(self, workspace: Workspace) -> None:
        if self.marks:
            self.write(workspace.store / "drafts" / f"{digest([self.marks, self.classes])[:24]}.json")


def read_records(workspace: Workspace, paths: Iterable[Path]) -> list[DraftRecord]:
    """Those of the workspace, and those among these files of a source."""
    found = [*(workspace.store / "drafts").glob("*.json"), *(p for p in paths if p.name == DRAFT_RECORD)]
    return [DraftRecord.read(path) for path in found]


def is_undrawn(name: str) -> bool:
    """Whether this class stands for the pixels that no shape covers, or for void."""
    return is_background(name) or name == VOID_CLASS


def draft_mark(photo: bytes, borders: int, pixels: Mapping[int, int], classes: Sequence[str]) -> str:
    """From the fields of a `Summary`. It does not depend on the order of the classes."""
    drawn = sorted((classes[index], n) for index, n in pixels.items() if not is_undrawn(classes[index]))
    return digest([photo.hex(), borders, drawn])[:24]


def mark_labels(photo: bytes, labels: LabelMap, classes: Sequence[str]) -> str | None:
    """None for labels without a border, such as all background, which a person would give too."""
    if not (borders := border_checksum(labels)):
        return None
    pixels = {index: int(count) for index, count in enumerate(class_counts(labels, len(classes))) if count}
    return draft_mark(photo, borders, pixels, classes)


def _thumbnail(raster: Raster) -> bytes:
    photo = at_full_contrast(raster, extent(raster, stored_values(raster)))
    return photo.resize((THUMBNAIL_SIDE, THUMBNAIL_SIDE), Image.Resampling.BOX).convert("L").tobytes()
