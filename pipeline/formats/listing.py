"""From a source's folder to its samples: the layout's reader, then what dataset.yaml changes."""

import difflib
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from scenelab.models.errors import InputError
from scenelab.models.images.labels import VOID, LabelMap
from scenelab.pipeline.formats.alignment import with_places
from scenelab.pipeline.formats.base import (
    EVERYTHING,
    MOST_CLASSES,
    Format,
    Listing,
    ParallelMap,
    Reading,
    Selection,
)
from scenelab.pipeline.formats.cutting import with_large_images_cut
from scenelab.pipeline.formats.description import Description, parse_value, read_description
from scenelab.pipeline.formats.exclusion import exclusion_lists, without_excluded
from scenelab.pipeline.formats.holdout import VALIDATION_SHARE, hold_out
from scenelab.pipeline.formats.inventory import Inventory, roles, take_inventory
from scenelab.pipeline.formats.layouts import FORMATS, STATED, recognise
from scenelab.pipeline.formats.leftovers import with_leftovers
from scenelab.pipeline.formats.other_tools import foreign_export
from scenelab.pipeline.formats.problems import Assumption, NoLayout, SameName, UnclearClasses, Unpaired
from scenelab.pipeline.formats.proposal import proposal
from scenelab.pipeline.formats.splitting import (
    parted_groups,
    splits_beside_names,
    unusual_splits,
    with_found_lists,
    with_stated_splits,
)
from scenelab.pipeline.formats.tree import files
from scenelab.pipeline.formats.tree.path_patterns import PathPattern

_VOID_NAMES = {"void", "ignore", "ignored", "unlabeled", "unlabelled"}


@dataclass(frozen=True)
class Listed:
    format: str
    root: Path
    listing: Listing
    inventory: Inventory
    validation: float
    """The share of `train` that is held out as `val`. Until the splits are settled, it is drawn by name."""
    merges: bool
    """Whether dataset.yaml makes one class, or void, of several values."""
    description: Description

    def changed(self, **fields: Any) -> "Listed":
        """Returns a copy whose `listing` has these fields."""
        return replace(self, listing=replace(self.listing, **fields))


def list_source(
    source: Path,
    parallel: ParallelMap,
    format: str | None = None,
    selection: Selection = EVERYTHING,
    dataset_yaml: Path | None = None,
) -> Listed:
    description = read_description(dataset_yaml) if dataset_yaml else _find_description(source, source)
    if not (description.photos or description.table):
        format, root = recognise(source, format)
        description = description if dataset_yaml else _find_description(source, root)
    if description.photos or description.table:
        format = "table" if description.table else "patterns"
        root = _stated_root(source, description)
    assert format is not None
    layout = (FORMATS | STATED)[format]
    if selection != EVERYTHING and not layout.selects:
        cause = f"its layout is {format}, and --category and --containing choose from COCO annotations."
        raise InputError(root, cause, "leave them out.")
    reading = Reading(parallel, description, selection)
    listing = with_leftovers(layout.list_samples(root, reading))
    listing = _regrouped(listing, description, layout.has_masks)
    _propose(listing, source, format)
    if not listing.samples and not listing.problems:
        raise InputError(root, "it holds no images.", f"this layout has {layout.shape}.")
    if (count := len(listing.classes)) > MOST_CLASSES:
        raise InputError(root, f"it has {count} classes.", f"merge them to {MOST_CLASSES} or fewer.")
    listing.problems.extend(_doubts_about_names(listing.classes, description))
    paths = files.walk(source, with_litter=True)
    for path in filter(files.holds_drafts, paths):
        cause = "these model-labelled drafts are not read."
        listing.problems.append(Assumption(path, cause, "move the corrected ones to the other files."))
    listing.other_files.update(exclusion_lists(description))
    listing = without_excluded(_with_splits(listing, layout, root, paths, description), root, description)
    if not listing.samples and not listing.problems:
        raise InputError(description.path, "it excludes every image.", "keep some.")
    listing = with_places(listing, paths, parallel)
    inventory = take_inventory(source, paths, listing, description)
    listing.problems.extend([*parted_groups(listing.samples), *unusual_splits(listing.samples)])
    listing.problems.extend(inventory.doubts)
    share = description.validation
    if share is None:
        share = VALIDATION_SHARE if listing.needs_validation else 0
    if layout.has_masks or layout.reads_windows:
        listing = with_large_images_cut(listing, reading, share)
    if any(sample.split == "val" for sample in listing.samples):
        share = 0
    samples = listing.samples
    if (chooses_bands := description.chooses_bands()) or description.exif:
        samples = [replace(s, exif=description.exif, measures_bands=chooses_bands) for s in samples]
    listing = replace(listing, samples=hold_out(samples, share) if share else samples)
    shares_a_class = len(description.class_of) > len(description.names)
    merges = bool(description.merge or description.void[1:] or shares_a_class)
    return Listed(format, root, listing, inventory, share, merges, description)


def _propose(listing: Listing, source: Path, format: str) -> None:
    """Offers patterns where many files find no partner, or where folders may name binary masks' classes."""
    problems = listing.problems
    pairs, left = len(listing.samples), sum(isinstance(problem, Unpaired | SameName) for problem in problems)
    is_unclear = listing.classes == ["0", "1"] or any(isinstance(p, UnclearClasses) for p in problems)
    if (FORMATS | STATED)[format].has_masks and left > pairs and (foreign := foreign_export(source)):
        problems.insert(0, foreign)
    elif format == "masks" and left >= max(pairs, 4) and (fix := proposal(source)):
        cause = f"many of its files find no partner (pairs: {pairs}, files left: {left})."
        problems.insert(0, NoLayout(source, cause, fix))
    elif format in ("masks", "folder") and is_unclear and "{class}" in (fix := proposal(source) or ""):
        kind = Assumption if listing.classes == ["0", "1"] else UnclearClasses
        problems.insert(0, kind(source, "its masks are binary, and their paths may name the classes.", fix))


def _doubts_about_names(classes: list[str], description: Description) -> Iterator[Assumption]:
    spellings = defaultdict(list)
    for name in classes:
        spellings[name.casefold()].append(name)
        if name.lower() in _VOID_NAMES and name not in description.names:
            fix = f"to ignore it, write `void: [{name}]`."
            yield Assumption(description.path, f"{name!r} is trained as a class.", fix)
    for alike in (names for names in spellings.values() if names[1:]):
        cause = f"the classes {' and '.join(map(repr, alike))} differ only in their letter case."
        yield Assumption(description.path, cause, f"to join them, write `merge: {{{alike[0]!r}: {alike}}}`.")


def _with_splits(
    listing: Listing, layout: Format, root: Path, paths: list[Path], description: Description
) -> Listing:
    if description.splits:
        return with_stated_splits(listing, root, description)
    if not layout.takes_lists or listing.has_stated_splits:
        return listing
    if layout.has_masks and (beside := splits_beside_names(listing)):
        return with_stated_splits(listing, root, beside)
    used = roles(listing, description)
    unused = [path for path in paths if path not in used and not files.is_litter(path.name)]
    unused = [path for path in unused if not listing.set_aside.keys() & {path, *path.parents}]
    return with_found_lists(listing, root, unused)


def _stated_root(source: Path, description: Description) -> Path:
    """Where its paths start: in its own folder if that is in the source, and else in the source's."""
    if (folder := description.path.parent.resolve()).is_relative_to(source.resolve()):
        return source / folder.relative_to(source.resolve())
    folders = _wrapped(source)
    return next((f for f in folders if _has_photos(f, description)), folders[-1 if description.table else 0])


def _wrapped(folder: Path) -> list[Path]:
    """Returns the folder, and those within it that an archive wraps around its content."""
    inner = files.subfolders(folder)
    return [folder, *(_wrapped(inner[0]) if len(inner) == 1 and not inner[0].is_symlink() else ())]


def _has_photos(folder: Path, description: Description) -> bool:
    if not description.photos:
        return any(path.is_file() for path in files.children(folder))
    pattern = PathPattern(description.photos, description.path)
    return any(any(pattern.readings(files.below(path, folder))) for path in files.walk(folder))


def _find_description(source: Path, root: Path) -> Description:
    """In the layout's folder, above it within the source, or below it past an archive's wrapping folders."""
    folders = [folder for folder in (root, *root.parents) if folder.is_relative_to(source)]
    folders += _wrapped(root)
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
    samples = [replace(s, read_label=partial(_relabel, s.read_label, table)) for s in listing.samples]
    palette = listing.palette and [listing.palette[names.index(name)] for name in indices]
    return replace(listing, classes=list(indices), samples=samples, palette=palette)


def _relabel(read: Callable[[Path], LabelMap], table: np.ndarray, path: Path) -> LabelMap:
    return table[read(path)]
