"""Recognises a model-labelled draft that comes back unchanged, whatever tool it has passed through."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from scenelab.models.stored import Document
from scenelab.pipeline.data.sample_reading import Summary
from scenelab.pipeline.formats.labels.legend import is_background
from scenelab.pipeline.formats.tree.files import DRAFT_RECORD
from scenelab.pipeline.store.digests import digest
from scenelab.pipeline.workspace import Workspace

VOID_CLASS = "ignore"  # in a tool's format, which has no void


class DraftRecord(Document):
    """The workspace keeps it, and the drafts' folder has a copy for other workspaces."""

    KIND = "record of drafts"
    FIX = "delete it. Those drafts are then no longer recognised."
    marks: list[str]
    files: dict[str, str]
    """The digest of each file of the folder, as it was written."""


def draft_mark(photo: bytes, borders: int, pixels: Mapping[int, int], classes: Sequence[str]) -> str:
    """From the fields of a `Summary`. It does not depend on the order of the classes."""
    areas = {classes[index]: count for index, count in pixels.items()}
    drawn = sorted((name, n) for name, n in areas.items() if not is_background(name) and name != VOID_CLASS)
    return digest([photo.hex(), borders, drawn])[:24]


def unchanged_drafts(
    workspace: Workspace, paths: Iterable[Path], summaries: Sequence[Summary], classes: Sequence[str]
) -> set[tuple[str, str]]:
    """Their splits and ids. `paths` are other files of the source."""
    records = [*(workspace.store / "drafts").glob("*.json"), *(p for p in paths if p.name == DRAFT_RECORD)]
    marks = {mark for path in records for mark in DraftRecord.read(path).marks}
    return {
        (s.split, s.id)
        for s in summaries
        if s.is_draft or (marks and draft_mark(s.photo, s.borders, s.pixels, classes) in marks)
    }
