"""A CSV file that dataset.yaml names, with a row for each photo and its mask."""

import os
from collections import Counter
from dataclasses import replace
from pathlib import Path, PureWindowsPath

from scenelab.models.errors import InputError
from scenelab.pipeline.formats.base import SPLIT_LIST, Format, Listing, Reading, Sample
from scenelab.pipeline.formats.labels.folder_legends import folder_legends
from scenelab.pipeline.formats.problems import Problem, SameName, Unpaired
from scenelab.pipeline.formats.splitting import with_folder_splits
from scenelab.pipeline.formats.tree import files
from scenelab.pipeline.formats.tree.csv_files import pairing_rows
from scenelab.pipeline.formats.tree.folders import Tree
from scenelab.pipeline.formats.tree.splits import named_split


def _locate(cell: str, folders: list[Path], root: Path) -> Path | None:
    """From the table's folder or from the source's, and never outside the source."""
    parts = PureWindowsPath(cell).parts
    is_absolute = cell.startswith("/")
    for folder in folders if cell else ():
        path = Path(os.path.normpath(cell if is_absolute else folder.joinpath(*parts)))
        if path.is_relative_to(root) and os.path.isfile(
            path := files.place(root, *path.relative_to(root).parts)
        ):
            return path
    return None


def _list(root: Path, reading: Reading) -> Listing:
    description = reading.description
    name = description.table or ""
    places = (files.place(folder, *name.split("/")) for folder in (description.path.parent, root))
    if (table := next(filter(os.path.isfile, places), None)) is None:
        raise InputError(description.path, f"its table {name} is not there.", "correct `table`.")
    if (rows := pairing_rows(table)) is None:
        fix = "start it with the line photo,mask,split,group. The last two columns are optional."
        raise InputError(table, "it has no header that names the columns.", fix)
    found: dict[Path, tuple[Path, dict[str, str]]] = {}
    problems: list[Problem] = []
    has_splits = any(cells.get("split") for _, cells in rows)
    for line, cells in rows:
        photo, mask = (_locate(cells[key], [table.parent, root], root) for key in ("photo", "mask"))
        if photo is None or mask is None:
            cause = f"the {'mask' if photo else 'photo'} of the row {line!r} is not in the source."
            problems.append(Unpaired(table, cause, "correct the path, which starts at the table's folder."))
        elif has_splits and not cells["split"]:
            problems.append(Unpaired(table, f"the row {line!r} has no split.", "give every row one."))
        elif found.setdefault(photo, (mask, cells)) != (mask, cells):
            problems.append(SameName(table, f"{cells['photo']} has two rows that differ.", "remove one."))
    legends = folder_legends(root, [mask for mask, _ in found.values()], reading)
    stems = Counter(photo.with_suffix("") for photo in found)
    samples = [
        Sample(
            (named_split(cells["split"]) or cells["split"].lower()) if has_splits else "train",
            files.below(photo if stems[photo.with_suffix("")] > 1 else photo.with_suffix(""), root),
            photo,
            mask,
            legends.reader(mask),
            origin=f"the column split of {table.name}" * has_splits,
            group=cells.get("group", "").casefold() or None,
        )
        for photo, (mask, cells) in found.items()
    ]
    if not has_splits:
        samples, doubts = with_folder_splits(Tree.of(list(found)), samples)
        problems += doubts
    listing = legends.with_samples(samples, problems, needs_validation=True)
    listing.other_files[table] = SPLIT_LIST
    return replace(listing, has_stated_splits=has_splits)


TABLE = Format("`table` in dataset.yaml", lambda root: False, _list, takes_lists=True)
