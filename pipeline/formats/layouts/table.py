"""A CSV file that dataset.yaml names, with a row for each photo and its mask."""

import os
from collections import Counter
from dataclasses import replace
from pathlib import Path

from scenelab.models.errors import InputError
from scenelab.models.images.pixel_sizes import parse_length
from scenelab.pipeline.formats.base import SPLIT_LIST, Format, Listing, Reading, Sample
from scenelab.pipeline.formats.labels.folder_legends import with_legends
from scenelab.pipeline.formats.problems import Assumption, Problem, SameName, Unpaired
from scenelab.pipeline.formats.splitting import parted_groups, with_folder_splits
from scenelab.pipeline.formats.tree import files
from scenelab.pipeline.formats.tree.csv_files import pairing_rows, plain_number
from scenelab.pipeline.formats.tree.folders import Tree
from scenelab.pipeline.formats.tree.splits import stated_split


def _paths(cell: str, *starts: Path) -> list[str]:
    return [files.plain_text(os.path.normpath(start / files.plain_path(cell))) for start in starts]


def _list(root: Path, reading: Reading) -> Listing:
    description = reading.description
    if (table := description.named_file(description.table or "", root)) is None:
        raise InputError(description.path, f"its table {description.table} is not there.", "correct `table`.")
    if (rows := pairing_rows(table)) is None:
        fix = "start it with the line photo,mask,split,group. The last two columns are optional."
        raise InputError(table, "it has no header that names the columns.", fix)
    if not rows:
        raise InputError(table, "it has no rows.", "add one for each photo and its mask.")
    found: dict[Path, tuple[Path, dict[str, str]]] = {}
    problems: list[Problem] = []
    present = files.PathIndex({files.plain_text(str(path)): path for path in files.walk(root)})
    has_splits = any(cells.get("split") for _, cells in rows)
    for line, cells in rows:
        photo, mask = (present.first(_paths(cells[key], table.parent, root)) for key in ("photo", "mask"))
        if photo is None or mask is None:
            cause = f"the {'mask' if photo else 'photo'} of the row {line!r} is not in the source."
            problems.append(Unpaired(table, cause, "correct the path, which starts at the table's folder."))
        elif has_splits and not cells["split"]:
            problems.append(Unpaired(table, f"the row {line!r} has no split.", "give every row one."))
        elif cells.get("pixel_size") and not parse_length(cells["pixel_size"]):
            cause = f"the pixel size in the row {line!r} is no length."
            raise InputError(table, cause, "give it with its unit, such as 0.1 um or 0.6 m.")
        elif found.setdefault(photo, (mask, cells)) != (mask, cells):
            problems.append(SameName(table, f"{cells['photo']} has two rows that differ.", "remove one."))
    ids = files.distinct_ids([files.below(photo, root) for photo in found])
    samples = [
        Sample(
            stated_split(cells["split"]) if has_splits else "train",
            id,
            photo,
            mask,
            origin=f"the column split of {table.name}" * has_splits,
            group=plain_number(cells.get("group", "")).casefold() or None,
            pixel_size=parse_length(cells.get("pixel_size", "")),
        )
        for id, (photo, (mask, cells)) in zip(ids, found.items(), strict=True)
    ]
    if 0 < (lone := sum(sample.group is None for sample in samples)) < len(samples):
        cause = f"an image without a group is taken to belong with no other (rows: {lone})."
        problems.append(Assumption(table, cause, "give every row its group."))
    if not has_splits:
        samples, doubts = with_folder_splits(Tree.of(list(found)), samples)
        problems += doubts
    subjects = [plain_number(cells.get("subject", "")).casefold() for _, cells in found.values()]
    if lone == len(samples) and any(count > 1 for subject, count in Counter(subjects).items() if subject):
        grouped = [replace(s, group=subject or None) for s, subject in zip(samples, subjects, strict=True)]
        if parted := parted_groups(grouped):
            cause = f"one of its columns seems to give groups, and the splits part {len(parted)} of them."
            problems.append(Assumption(table, cause, "call it `group`, to keep each group in one split."))
        else:
            samples = grouped
    listing = with_legends(root, samples, problems, reading)
    listing.other_files[table] = SPLIT_LIST
    return replace(listing, has_stated_splits=has_splits)


TABLE = Format("`table` in dataset.yaml", lambda root: False, _list, takes_lists=True)
