"""Readers for the layouts that labelled images come in. A new one is a file here and a line in `FORMATS`."""

from pathlib import Path

from scenelab.models.errors import InputError
from scenelab.pipeline.formats.base import Format
from scenelab.pipeline.formats.layouts.ade20k import ADE20K
from scenelab.pipeline.formats.layouts.camvid import CAMVID, CAMVID_COLOUR
from scenelab.pipeline.formats.layouts.cityscapes import CITYSCAPES
from scenelab.pipeline.formats.layouts.coco import COCO, COCO_PANOPTIC
from scenelab.pipeline.formats.layouts.folder import FOLDER
from scenelab.pipeline.formats.layouts.geo import GEO
from scenelab.pipeline.formats.layouts.labelme import LABELME
from scenelab.pipeline.formats.layouts.loose import MASKS
from scenelab.pipeline.formats.layouts.patterns import PATTERNS
from scenelab.pipeline.formats.layouts.superparsing import SUPERPARSING
from scenelab.pipeline.formats.layouts.table import TABLE
from scenelab.pipeline.formats.layouts.voc import VOC
from scenelab.pipeline.formats.layouts.yolo import YOLO
from scenelab.pipeline.formats.other_tools import foreign_export
from scenelab.pipeline.formats.proposal import proposal
from scenelab.pipeline.formats.tree import files

FORMATS: dict[str, Format] = {
    "masks": MASKS,
    "folder": FOLDER,
    "voc": VOC,
    "cityscapes": CITYSCAPES,
    "ade20k": ADE20K,
    "coco": COCO,
    "coco-panoptic": COCO_PANOPTIC,
    "labelme": LABELME,
    "yolo": YOLO,
    "geo": GEO,
    "camvid": CAMVID,
    "camvid-colour": CAMVID_COLOUR,
    "siftflow": SUPERPARSING,
    "barcelona": SUPERPARSING,
}
STATED = {"patterns": PATTERNS, "table": TABLE}  # dataset.yaml chooses these, and nothing recognises them
LEVELS = 4


def recognise(source: Path, format: str | None = None) -> tuple[str, Path]:
    """Finds the layout's name and its folder: `source`, or up to three levels below, as archives unpack."""
    if format is not None and format not in FORMATS:
        raise InputError("--format", f"no layout is named {format!r}.", f"choose from {', '.join(FORMATS)}.")
    layouts = {FORMATS[name]: name for name in ([format] if format else reversed(FORMATS))}
    found = _strict_matches(source, {layout: name for layout, name in layouts.items() if not layout.loose})
    if not found:
        found = [
            (name, source) for layout, name in layouts.items() if layout.loose and layout.matches(source)
        ]
        found = [match for match in found if match[0] != "geo"] or found  # polygons may only outline the area
    elif not format and files.place(found[0][1], "masks").is_dir() and MASKS.matches(found[0][1]):
        found.append(("masks", found[0][1]))
    if len(found) == 1:
        return found[0]
    if len({folder for _, folder in found}) == 1:
        raise InputError(
            found[0][1],
            f"more than one layout fits: {' and '.join(name for name, _ in found)}.",
            f"choose with --format, as in --format {found[0][0]}.",
        )
    if found:
        raise InputError(
            source,
            f"it holds more than one data set: {', '.join(f'{name} in {folder}' for name, folder in found)}.",
            "give the folder of one, or choose with --format.",
        )
    proposed = None if format else proposal(source)
    if foreign := foreign_export(source):
        fixes = filter(None, [foreign.fix, proposed])
        raise InputError(foreign.subject, foreign.cause, " Or else ".join(fixes))
    is_begun = files.child(source, "classes.txt") and files.child(source, "images", "labels")
    if FOLDER in layouts and is_begun and not proposed:
        return "folder", source  # its reader names the missing part
    shapes = "".join(f"\n  {name}: {layout.shape}" for layout, name in reversed(layouts.items()))
    fix = "give the patterns `photos` and `masks` in dataset.yaml, or arrange it as one of these:"
    raise InputError(source, "no known layout fits this folder.", proposed or fix + shapes)


def _strict_matches(source: Path, layouts: dict[Format, str]) -> list[tuple[str, Path]]:
    level = [source]
    for _ in range(LEVELS):
        if found := [(name, f) for f in level for layout, name in layouts.items() if layout.matches(f)]:
            return found
        level = [path for folder in level for path in files.subfolders(folder)]
    return []
