"""Exports that scenelab does not read, each known by a signature, with the export to make in its place."""

import re
from collections import defaultdict
from contextlib import suppress
from pathlib import Path

from scenelab.models.images.other_formats import other_format
from scenelab.pipeline.formats.problems import NoLayout
from scenelab.pipeline.formats.tree import files

FILES_OF_A_KIND = 20
SKIMMED_CHARACTERS = 1 << 18

# What a file is: a pattern for its name and the start of its text, and the fix.
SIGNATURES = {
    "a brush mask from Label Studio, whose name does not tell its photo": (
        r"^task-\d+-(annotation|completion)-\d+-",
        "in Label Studio, export as Brush labels to COCO, and put the photos in images/ beside that file.",
    ),
    "in Label Studio's own format": (
        r'"from_name"\s*:|"(polygon|brush)labels"',
        "in Label Studio, export as COCO with Images, or for brush masks as Brush labels to COCO.",
    ),
    "in CVAT's own format": (
        r'<annotations>\s*<(version|meta|image|track)\b|"z_order"\s*:',
        "in CVAT, export as Segmentation mask 1.1 or COCO 1.0, with the images.",
    ),
    "in Supervisely's own format": (
        r'"(classTitle|projectType|geometry_config)"\s*:',
        "in Supervisely, download the project with the app Export to COCO.",
    ),
    "in the VGG Image Annotator's own format": (
        r'shape_attributes[",]|"(_via_\w+|vid_list)"\s*:',
        "open it in VIA 2, and choose Annotation, Export Annotations (COCO format).",
    ),
    "a table without whole columns of photos and masks in the Parquet form of Hugging Face": (
        r"^.*\.(parquet|arrow)\n",
        "download it again, or load it with `datasets` and save each split with `to_parquet`.",
    ),
}


def foreign_export(source: Path) -> NoLayout | None:
    """Names the first tool whose signature a file has, or else the format of most files."""
    by_kind = defaultdict(list)
    for path in files.walk(source):
        by_kind[path.parent.name, path.suffix.lower()].append(path)
    skimmed = {path: _skim(path) for alike in by_kind.values() for path in alike[:FILES_OF_A_KIND]}
    for what, (signature, fix) in SIGNATURES.items():
        if found := next((path for path, text in skimmed.items() if re.search(signature, text)), None):
            return NoLayout(found, f"it is {what}.", fix)
    commonest = max(by_kind.values(), key=len, default=None)
    return NoLayout(commonest[0], *known) if commonest and (known := other_format(commonest[0])) else None


def _skim(path: Path) -> str:
    """Returns the file's name and, on the next line, the start of its text."""
    if path.suffix.lower() in (".json", ".xml", ".csv", ".tsv") and path.is_file():
        with suppress(OSError), path.open(encoding="utf-8", errors="replace") as file:
            return f"{path.name}\n{file.read(SKIMMED_CHARACTERS)}"
    return f"{path.name}\n"
