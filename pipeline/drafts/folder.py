"""A folder of drafts: its classes as the format has them, and the record of what was written."""

import hashlib
import io
import json
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from scenelab.models.errors import InputError
from scenelab.models.labels import VOID, Colour
from scenelab.models.photos import to_rgb
from scenelab.pipeline.data.datasets import Dataset
from scenelab.pipeline.data.draft_records import VOID_CLASS, DraftRecord, draft_mark
from scenelab.pipeline.data.sample_reading import border_checksum, class_counts, photo_digest
from scenelab.pipeline.drafts import coco, cvat, labelme, masks
from scenelab.pipeline.drafts.base import BACKGROUND, Draft, DraftFormat, Target, Written
from scenelab.pipeline.formats.decoding import open_raster
from scenelab.pipeline.formats.labels.legend import after_background, is_background
from scenelab.pipeline.formats.tree import files
from scenelab.pipeline.reports.pages import replacing
from scenelab.pipeline.store.digests import digest
from scenelab.pipeline.workspace import Workspace

Writer = Callable[[Target, Iterable[Draft]], Written]
TOOLS: dict[str, Writer] = {"cvat": cvat.write, "coco": coco.write, "labelme": labelme.write}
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
        dataset: str,
    ) -> "Drafts":
        """Refuses before any work. `source` takes its values from the last version of `dataset`."""
        folder, writer = out / (files.DRAFTS + format), TOOLS.get(format)
        _refuse_corrections(folder)
        if writer is None:
            if not (style := Dataset.open(workspace, dataset).manifest.mask_style):
                raise InputError(
                    dataset,
                    "its labels are no masks of one kind, or an earlier scenelab ingested it.",
                    "ingest it again, or choose another --format.",
                )
            writer = partial(masks.write, style=style)
        return cls(workspace, folder, writer, format in TOOLS, classes, palette)

    def write(self, drafts: Iterable[Draft], has_void: bool = False) -> None:
        names, void = self.classes, []
        if self.is_for_a_tool:
            void = [VOID_CLASS] * has_void if any(map(is_background, names)) else ["background"]
            names = after_background([*names, *void])
        places = {name: index for index, name in enumerate(names)}
        table = [*(places.get(name, BACKGROUND) for name in self.classes), places[void[0]] if void else VOID]
        colours = dict(zip(self.classes, self.palette, strict=True))
        with replacing(self.folder) as folder:
            target, marks = Target(folder, names, [colours.get(name, (255, 255, 255)) for name in names]), []
            given = (
                self._shown(draft._replace(labels=np.array(table, np.int16)[draft.labels]))
                for draft in drafts
            )
            for draft in self.writer(target, given):
                areas = {index: int(n) for index, n in enumerate(class_counts(draft.labels, len(names))) if n}
                # Labels without a border, such as all background, are what a person would give too.
                if borders := border_checksum(draft.labels):
                    photo = photo_digest(open_raster(Path(draft.name), draft.photo))
                    marks.append(draft_mark(photo, borders, areas, names))
            if void:
                target.add("dataset.yaml", f"void: {json.dumps(void)}\n")
            DraftRecord(marks=marks, files=_digests(folder)).write(folder / files.DRAFT_RECORD)
            DraftRecord(marks=marks, files={}).write(
                self.workspace.store / "drafts" / f"{digest(marks)[:24]}.json"
            )
            _refuse_corrections(self.folder)

    def _shown(self, draft: Draft) -> Draft:
        """Tools disagree about orientation tags and deep photos, so they get those as the model sees them."""
        raster = open_raster(Path(draft.name), draft.photo)
        is_plain = raster.orientation <= 1 and getattr(raster.content, "format", None) in SHOWN_BY_TOOLS
        if is_plain or not self.is_for_a_tool:
            return draft
        to_rgb(raster, draft.levels).save(encoded := io.BytesIO(), "PNG", compress_level=1)
        return draft._replace(photo=encoded.getvalue(), suffix=".png")


def _digests(folder: Path) -> dict[str, str]:
    return {
        files.below(path, folder): hashlib.sha256(path.read_bytes()).hexdigest()[:16]
        for path in files.walk(folder)
    }


def _refuse_corrections(folder: Path) -> None:
    record = DraftRecord.read_if_sound(folder / files.DRAFT_RECORD)
    for name, found in _digests(folder).items() if folder.exists() else ():
        if not record or record.files.get(name) != found:
            cause = "this file is not as scenelab wrote it, and new drafts would replace it."
            raise InputError(folder / name, cause, "move that folder away, or choose another --out.")
