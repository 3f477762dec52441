"""From a source's folder to its samples: the layout's reader, then what dataset.yaml changes."""

import difflib
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np

from scenelab.models.errors import InputError
from scenelab.models.labels import VOID, LabelMap
from scenelab.pipeline.formats.base import EVERYTHING, MOST_CLASSES, Listing, ParallelMap, Reading, Selection
from scenelab.pipeline.formats.description import Description, parse_value, read_description
from scenelab.pipeline.formats.holdout import VALIDATION_SHARE, hold_out
from scenelab.pipeline.formats.layouts import FORMATS, recognise
from scenelab.pipeline.formats.problems import Assumption
from scenelab.pipeline.formats.tree import files

_VOID_NAMES = {"void", "ignore", "ignored", "unlabeled", "unlabelled"}


@dataclass(frozen=True)
class Listed:
    format: str
    root: Path
    listing: Listing


def list_source(
    source: Path,
    parallel: ParallelMap,
    format: str | None = None,
    selection: Selection = EVERYTHING,
    dataset_yaml: Path | None = None,
) -> Listed:
    format, root = recognise(source, format)
    layout = FORMATS[format]
    if selection != EVERYTHING and not layout.selects:
        raise InputError(
            root,
            f"its layout is {format}, and --category and --containing choose from COCO annotations.",
            "leave them out.",
        )
    description = read_description(dataset_yaml) if dataset_yaml else _find_description(source, root)
    listing = _regrouped(
        layout.list_samples(root, Reading(parallel, description, selection)), description, layout.has_masks
    )
    if not listing.samples and not listing.problems:
        raise InputError(root, "it holds no images.", f"this layout has {layout.shape}.")
    if len(listing.classes) > MOST_CLASSES:
        raise InputError(
            root, f"it has {len(listing.classes)} classes.", f"merge them to {MOST_CLASSES} or fewer."
        )
    listing.problems.extend(
        Assumption(
            description.path, f"{name!r} is trained as a class.", f"to ignore it, write `void: [{name}]`."
        )
        for name in listing.classes
        if name.lower() in _VOID_NAMES and name not in description.names
    )
    share = description.validation
    if share is None:
        share = VALIDATION_SHARE if listing.needs_validation else 0
    if not any(sample.split == "val" for sample in listing.samples):
        listing = replace(listing, samples=hold_out(listing.samples, share))
    return Listed(format, root, listing)


def _find_description(source: Path, root: Path) -> Description:
    """In the layout's folder, above it within the source, or below it past an archive's wrapping folders."""
    folders = [folder for folder in (root, *root.parents) if folder.is_relative_to(source)]
    inner = root
    while len(below := files.subfolders(inner)) == 1 and not below[0].is_symlink():
        folders.append(inner := below[0])
    found = (files.child(folder, "dataset.yaml", "dataset.yml", "dataset.yaml.txt") for folder in folders)
    path = next(filter(None, found), None)
    return read_description(path) if path else Description(root / "dataset.yaml")


def _regrouped(listing: Listing, description: Description, has_masks: bool) -> Listing:
    """With `merge`, and with the classes that `void` names."""
    void = [name for name in description.void if not has_masks or parse_value(name) is None]
    changes = [(old, new) for new, members in description.merge.items() for old in members]
    renamed: dict[str, str | None] = {}
    for old, new in [*changes, *((name, None) for name in void)]:
        if old not in listing.classes:
            nearest = difflib.get_close_matches(old, listing.classes, n=1, cutoff=0) or ["none"]
            raise InputError(description.path, f"there is no class {old!r}.", f"did you mean {nearest[0]!r}?")
        if renamed.setdefault(old, new) != new:
            raise InputError(description.path, f"the class {old!r} is changed twice.", "name it once.")
    if not renamed:
        return listing
    names = [renamed.get(name, name) for name in listing.classes]
    indices = {name: index for index, name in enumerate(dict.fromkeys(filter(None, names)))}
    if not indices:
        raise InputError(description.path, "it makes every class void.", "keep at least one.")
    table = np.array([*(VOID if name is None else indices[name] for name in names), VOID], np.int16)
    return replace(
        listing,
        classes=list(indices),
        samples=[replace(s, read_label=partial(_relabel, s.read_label, table)) for s in listing.samples],
        palette=listing.palette and [listing.palette[names.index(name)] for name in indices],
    )


def _relabel(read: Callable[[Path], LabelMap], table: np.ndarray, path: Path) -> LabelMap:
    return table[read(path)]
