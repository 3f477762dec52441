"""A folder of drafts: its classes as the format has them, and the record of what was written."""

import hashlib
import io
import json
import logging
import tempfile
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from scenelab.models.errors import InputError
from scenelab.models.images.labels import VOID, Colour
from scenelab.models.photos import to_rgb
from scenelab.models.saved.card import ModelCard
from scenelab.pipeline.data.datasets import Dataset, Manifest
from scenelab.pipeline.data.draft_records import VOID_CLASS, DraftRecord, RecordedDraft, mark_labels
from scenelab.pipeline.data.mask_style import MaskStyle
from scenelab.pipeline.data.photo_index import photo_digest
from scenelab.pipeline.formats.decoding import open_raster
from scenelab.pipeline.formats.labels.legend import after_background, is_background
from scenelab.pipeline.formats.tree import files
from scenelab.pipeline.predict.drafts import coco, cvat, labelme, masks
from scenelab.pipeline.predict.drafts.base import BACKGROUND, Draft, DraftFormat, Target, Written
from scenelab.pipeline.storage.workspace import Workspace

log = logging.getLogger(__name__)

Writer = Callable[[Target, Iterable[Draft]], Written]
TOOLS: dict[str, Writer] = {"cvat": cvat.write, "coco": coco.write, "labelme": labelme.write}
HOLDS_NAME: dict[str, Callable[[str], bool]] = {"cvat": cvat.holds_name, "labelme": labelme.holds_name}
SHOWN_BY_TOOLS = ("JPEG", "PNG")


@dataclass(frozen=True)
class Drafts:
    workspace: Workspace
    folder: Path
    writer: Writer
    is_for_a_tool: bool
    classes: list[str]
    palette: list[Colour]

    @classmethod
    def checked(
        cls,
        workspace: Workspace,
        out: Path,
        format: DraftFormat,
        classes: list[str],
        palette: list[Colour],
        origin: str | ModelCard,
    ) -> "Drafts":
        """Refuses before any work. `source` takes its values from `origin`, a data set or a model."""
        folder = out / (files.DRAFTS + format)
        _replaceable_files(folder)
        for name in classes if format in HOLDS_NAME else ():
            if not HOLDS_NAME[format](name):
                fix = "choose --format coco, or rename the class under `merge` in dataset.yaml."
                raise InputError(f"--format {format}", f"its list of classes cannot hold {name!r}.", fix)
        writer = TOOLS.get(format) or partial(masks.write, style=_mask_style(workspace, origin))
        if format == "cvat":
            log.warning(cvat.ADVICE)
        return cls(workspace, folder, writer, format in TOOLS, classes, palette)

    def write(self, drafts: Iterable[Draft], has_void: bool = False) -> None:
        """Replaces the earlier drafts, once the new ones are whole."""
        self.folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".partial-", dir=self.folder.parent) as scratch:
            record = self._fill(Path(scratch), drafts, has_void)
            record.keep_in(self.workspace)
            record.files = {files.below(p, Path(scratch)): _digest(p) for p in _all_files(Path(scratch))}
            for path in _replaceable_files(self.folder):
                path.unlink()
            record.write(self.folder / files.DRAFT_RECORD)
            for path in _all_files(Path(scratch)):
                target = self.folder / path.relative_to(scratch)
                target.parent.mkdir(parents=True, exist_ok=True)
                path.rename(target)

    def _fill(self, folder: Path, drafts: Iterable[Draft], has_void: bool) -> DraftRecord:
        names = self.classes
        void = self._void_class(has_void)
        if self.is_for_a_tool:
            names = after_background([*names, *filter(None, [void])])
        places = {name: index for index, name in enumerate(names)}
        indices = [*(places.get(name, BACKGROUND) for name in self.classes), places[void] if void else VOID]
        table = np.array(indices, np.int16)
        colours = dict(zip(self.classes, self.palette, strict=True))
        target = Target(folder, names, [colours.get(name, (255, 255, 255)) for name in names])
        record = DraftRecord(marks=[], files={}, classes=names)
        given = (self._shown(draft._replace(labels=table[draft.labels])) for draft in drafts)
        for draft in self.writer(target, given):
            raster = open_raster(Path(draft.name), draft.photo)
            photo = photo_digest(raster)
            if mark := mark_labels(photo, draft.labels, names):
                record.marks.append(mark)
                record.drafts.append(RecordedDraft.of(draft.name, raster, photo, draft.labels, len(names)))
        if void:
            target.add("dataset.yaml", f"void: {json.dumps([void])}\n")
        return record

    def _void_class(self, has_void: bool) -> str | None:
        """Returns the name under which a tool shows void, if it needs one. It is none of the classes."""
        if not self.is_for_a_tool:
            return None
        if not any(map(is_background, self.classes)):
            return "background"
        name = VOID_CLASS
        while name in self.classes:
            name += "_"
        return name if has_void else None

    def _shown(self, draft: Draft) -> Draft:
        """Tools disagree about orientation tags and deep photos, so they get those as the model sees them."""
        raster = open_raster(Path(draft.name), draft.photo)
        is_plain = raster.orientation <= 1 and getattr(raster.content, "format", None) in SHOWN_BY_TOOLS
        if is_plain or not self.is_for_a_tool:
            return draft
        encoded = io.BytesIO()
        to_rgb(raster, draft.levels).save(encoded, "PNG", compress_level=1)
        return draft._replace(photo=encoded.getvalue(), suffix=".png")


def _mask_style(workspace: Workspace, origin: str | ModelCard) -> MaskStyle:
    """Returns a data set's style of masks, or that of the version on which a model was trained."""
    reference = origin if isinstance(origin, str) else f"{origin.dataset}@{origin.dataset_version}"
    manifest = _manifest(workspace, reference)
    if manifest and manifest.mask_style:
        return manifest.mask_style
    if isinstance(origin, ModelCard) and origin.mask_style:
        return MaskStyle.model_validate(origin.mask_style)
    if not manifest:
        cause = "the model was trained on this version, which has its masks' values, and it is not here."
        raise InputError(reference, cause, "give the model's --workspace, or choose another --format.")
    for name in workspace.names("datasets"):  # the same images and labels, ingested by a later scenelab
        other = _manifest(workspace, name)
        if other and other.mask_style and other.splits == manifest.splits:
            return other.mask_style
    raise InputError(
        reference,
        "its labels are no masks of one kind, or an earlier scenelab ingested it.",
        "ingest it under another name, or choose another --format.",
    )


def _manifest(workspace: Workspace, reference: str) -> Manifest | None:
    try:
        return Dataset.open(workspace, reference).manifest
    except InputError:
        return None


def _all_files(folder: Path) -> list[Path]:
    """Includes hidden files, and links, which are not followed."""
    return sorted(path for path in folder.rglob("*") if path.is_symlink() or not path.is_dir())


def _digest(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest()[:16]


def _replaceable_files(folder: Path) -> list[Path]:
    """Returns the earlier drafts. Hidden files stay where they are, and any other file is refused."""
    record = DraftRecord.read_if_sound(folder / files.DRAFT_RECORD)
    replaceable = []
    for path in _all_files(folder):
        name = files.below(path, folder)
        if record and name in record.files:
            is_unchanged = not path.is_symlink() and record.files[name] == _digest(path)
        elif name == files.DRAFT_RECORD:
            is_unchanged = record is not None and not path.is_symlink()
        elif any(map(files.is_litter, name.split("/"))):
            continue
        else:
            is_unchanged = False
        if not is_unchanged:
            cause = "this file is not as scenelab wrote it, and new drafts would replace it."
            raise InputError(path, cause, "move that folder away, or choose another --out.")
        if name != files.DRAFT_RECORD:
            replaceable.append(path)
    return replaceable
