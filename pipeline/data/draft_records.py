"""The labels that models wrote, kept to recognise them when they come back as someone's own."""

import base64
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path, PurePosixPath

import numpy as np
from PIL import Image
from pydantic import BaseModel, Field

from scenelab.models.images.labels import LabelMap
from scenelab.models.images.rasters import Raster
from scenelab.models.saved.documents import Document
from scenelab.pipeline.data.photo_index import PhotoValues
from scenelab.pipeline.data.pictures import decode_labels, encode_labels
from scenelab.pipeline.data.sample_reading import border_checksum, shown_classes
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
    """The photo's `long_digest`."""
    thumbnail: str
    """Recognises the photo after a tool has saved it again."""
    labels: str
    """A PNG in base 64."""

    @classmethod
    def of(cls, name: str, raster: Raster, photo: str, labels: LabelMap, classes: int) -> "RecordedDraft":
        return cls(
            name=PurePosixPath(name).name,
            photo=photo,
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
    """What one command drafted. The workspace keeps it, and the drafts' folder has a copy for others."""

    KIND = "record of drafts"
    FIX = "delete it. Those drafts are then no longer recognised."
    marks: list[str]
    """Each recognises one photo's labels exactly."""
    files: dict[str, str]
    """The digest of each file of the folder, as it was written."""
    classes: list[str] = Field(default_factory=list)
    drafts: list[RecordedDraft] = Field(default_factory=list)
    """The labels themselves, to recognise them within a tolerance."""

    def keep_in(self, workspace: Workspace) -> None:
        if self.marks:
            self.write(workspace.store / "drafts" / f"{digest([self.marks, self.classes])[:24]}.json")


def read_records(workspace: Workspace, paths: Iterable[Path]) -> list[DraftRecord]:
    """Reads the workspace's records of drafts, and those among these files of a source."""
    found = [*(workspace.store / "drafts").glob("*.json"), *(p for p in paths if p.name == DRAFT_RECORD)]
    return [DraftRecord.read(path) for path in found]


def is_undrawn(name: str) -> bool:
    """Whether this class stands for the pixels that no shape covers, or for void."""
    return is_background(name) or name == VOID_CLASS


def draft_mark(photo: str, borders: int, pixels: Mapping[int, int], classes: Sequence[str]) -> str:
    """Returns a digest of a photo and its labels, which does not depend on the order of the classes."""
    drawn = sorted((classes[index], n) for index, n in pixels.items() if not is_undrawn(classes[index]))
    return digest([photo, borders, drawn])[:24]


def mark_labels(photo: str, labels: LabelMap, classes: Sequence[str]) -> str | None:
    """Returns their `draft_mark`, or None for labels without a border, which a person might give too."""
    if not (borders := border_checksum(labels)):
        return None
    return draft_mark(photo, borders, shown_classes(labels, len(classes)), classes)


def _thumbnail(raster: Raster) -> bytes:
    photo = PhotoValues.of(raster).at_full_contrast()
    return photo.resize((THUMBNAIL_SIDE, THUMBNAIL_SIDE), Image.Resampling.BOX).convert("L").tobytes()
