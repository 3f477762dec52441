"""Samples' splits, as their folders, list files or dataset.yaml give them."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from pathlib import Path

from scenelab.models.errors import InputError
from scenelab.pipeline.formats.base import SPLIT_LIST, Listing, Sample
from scenelab.pipeline.formats.description import Description, read_text_yaml
from scenelab.pipeline.formats.problems import Assumption, PartedGroup, Problem, UnclearSplit, Unpaired
from scenelab.pipeline.formats.tree import files
from scenelab.pipeline.formats.tree.folders import Tree
from scenelab.pipeline.formats.tree.split_lists import Entry, Finder, list_lines, listed_entries
from scenelab.pipeline.formats.tree.splits import is_union, named_split, split_in, stated_split, words

Placed = dict[int, tuple[str, Path]]
"""By an image's place: its split, and the list that names it."""


def place_by_lists(
    lists: dict[Path, list[Entry]], finder: Finder
) -> tuple[Placed, list[tuple[str, Unpaired]], list[Problem]]:
    """Finds the split in which the lists put each image.

    Also returns the lines that name no image, each with its split, and what else is wrong.
    """
    placed: Placed = {}
    missing: list[tuple[str, Unpaired]] = []
    problems: list[Problem] = []
    for path in sorted(lists, key=_repeats_others):
        for split, line in lists[path]:
            places = finder.find(line, path)
            if len(lists[path]) == 1:
                places = _side_by_side(line, path, finder) or places
            if not places:
                cause = f"it lists {line}, and there is no such image."
                missing.append((split, Unpaired(path, cause, "add it with its label, or correct the line.")))
            for place in places:
                first, other = placed.setdefault(place, (split, path))
                if first == split or _repeats_others(path):
                    continue
                if other.parent != path.parent or other.stem.rstrip("0123456789") != other.stem:
                    fix = "name the lists to use in dataset.yaml: `splits: {val: fold1/val.txt}`."
                    raise InputError(path, f"it puts {line} in {split}, and {other} puts it in {first}.", fix)
                cause = f"{line} is in {first} too, and stays only there."
                problems.append(Assumption(path, cause, "list it once."))
    return placed, missing, problems


def _side_by_side(line: str, path: Path, finder: Finder) -> list[int]:
    """A list may have all its names on one line."""
    found = [finder.find(name, path) for name in re.findall(r"[^\s,;]+", line)]
    return sorted({place for places in found for place in places}) if all(found) else []


def _repeats_others(path: Path) -> bool:
    """Some lists are no split, such as VOC's union and CVAT's only one."""
    has_all = is_union(path.stem) or "".join(words(path.stem)).startswith("default")
    return has_all or (path.suffix.lower() == ".txt" and not named_split(path.stem))


def with_folder_splits(tree: Tree, samples: Sequence[Sample]) -> tuple[list[Sample], list[Problem]]:
    """Puts each sample in the split that its path names."""
    splits, doubts = tree.splits([s.image for s in samples], has_groups=any(s.group for s in samples))
    pairs = zip(samples, splits, strict=True)
    return [replace(s, split=split, origin=origin or s.origin) for s, (split, origin) in pairs], doubts


def with_found_lists(listing: Listing, root: Path, unused: Sequence[Path]) -> Listing:
    """Applies the split lists among the source's files.

    A list of which no line names an image is about something else, unless it names pictures.
    """
    lists = {path: entries for path in unused if (entries := listed_entries(path))}
    finder = finder_of(listing, root) if lists else Finder(root, [])
    for path, entries in list(lists.items()):
        if not any(finder.find(line, path) or files.is_picture(Path(line.strip('"'))) for _, line in entries):
            del lists[path]
    return _with_lists(listing, root, lists, {}) if lists else listing


def with_stated_splits(listing: Listing, root: Path, description: Description) -> Listing:
    """Applies `splits` of dataset.yaml, whose entries are list files, folders, or patterns."""
    lists: dict[Path, list[Entry]] = defaultdict(list)
    stated: dict[int, tuple[str, str]] = {}
    paths = [files.below(sample.image, root).casefold() for sample in listing.samples]
    for name, entries in description.splits.items():
        split = stated_split(name)
        for entry in entries:
            spelling = files.plain_path(entry)
            if (path := description.named_file(spelling, root)) and not files.is_picture(path):
                in_split = [found for found in listed_entries(path) if found.split == split]
                lists[path] += in_split or [Entry(split, line) for line in list_lines(path)]
                continue
            pattern = spelling.casefold().replace("[", "[[]")
            matching = [n for n, photo in enumerate(paths) if fnmatchcase(f"/{photo}/", f"*/{pattern}/*")]
            if not matching:
                cause = f"{entry}, for {name}, is no list, and no photo's folder or name."
                raise InputError(description.path, cause, "correct it.")
            for place in matching:
                first, _ = stated.setdefault(place, (split, f"{entry} in {description.path.name}"))
                if first != split:
                    cause = f"it puts {paths[place]} in both {first} and {split}."
                    raise InputError(description.path, cause, "give each image one split.")
    return _with_lists(listing, root, lists, stated)


def splits_beside_names(listing: Listing) -> Description | None:
    """Reads YOLO's keys `train`, `val` and `test` from a data.yaml that names the classes of masks."""
    for path in files.with_suffix(listing.other_files, *files.YAML):
        content = read_text_yaml(path)
        splits = {}
        for key in ("val", "test"):
            if (value := content.get(key)) and value not in ("null", "~", content.get("train")):
                entries = value if isinstance(value, list) else [value]
                splits[key] = [str(entry).removeprefix("../") for entry in entries]
        if splits:
            return Description(path, splits=splits)
    return None


def finder_of(listing: Listing, root: Path) -> Finder:
    return Finder(root, [(s.image, s.label) if s.opens_label else (s.image,) for s in listing.samples])


def _with_lists(
    listing: Listing, root: Path, lists: dict[Path, list[Entry]], stated: dict[int, tuple[str, str]]
) -> Listing:
    """An image that nothing names keeps its folder's split. It stays out of a `train` that has a list."""
    placed, missing, problems = place_by_lists(lists, finder_of(listing, root))
    for place, (split, path) in placed.items():
        stated.setdefault(place, (split, f"the list {files.below(path, root)}"))
    has_train_list = any(split == "train" for split, _ in placed.values())
    samples: list[Sample] = []
    left_out: dict[Path, str] = {}
    for place, sample in enumerate(listing.samples):
        if place in stated:
            split, origin = stated[place]
            if sample.split not in ("train", split) and place in placed:
                cause = f"{origin} puts it in {split}, though its folder says {sample.split}."
                problems.append(Assumption(sample.image, cause, "move it, or correct the list."))
            samples.append(replace(sample, split=split, origin=origin))
        elif has_train_list and sample.split == "train":
            left_out |= dict.fromkeys(sample.files, "no split list names it")
        else:
            samples.append(sample)
    if count := len(listing.samples) - len(samples):
        cause = f"images that no split list names are left out (images: {count})."
        problems.append(Assumption(next(iter(left_out)), cause, "add them to a list, if they belong."))
    images = [listing.samples[place].image for place in stated]
    settled = {str(path) for path in {*images, *(folder for image in images for folder in image.parents)}}
    kept = [p for p in listing.problems if not (isinstance(p, UnclearSplit) and p.subject in settled)]
    return replace(
        listing,
        samples=_with_unique_ids(samples, root),
        problems=[*kept, *(problem for _, problem in missing), *problems],
        other_files=listing.other_files | dict.fromkeys(lists, SPLIT_LIST),
        set_aside=listing.set_aside | left_out,
    )


def _with_unique_ids(samples: list[Sample], root: Path) -> list[Sample]:
    """Images of one name that come together from two splits are known by their paths."""
    uses = Counter(sample.key for sample in samples)
    return [s if uses[s.key] == 1 else replace(s, id=files.below(s.image, root)) for s in samples]


def unusual_splits(samples: Sequence[Sample]) -> list[Problem]:
    """Warns of splits that nothing reads, as a mistyped cell or folder makes them."""
    firsts = {sample.split: sample for sample in reversed(samples)}
    cause = "it is in the split {!r}, which is neither trained on nor scored unless you name it."
    fix = "if it is meant as train, val or test, call it so."
    return [Assumption(s.image, cause.format(name), fix) for name, s in firsts.items() if not split_in(name)]


def parted_groups(samples: Sequence[Sample]) -> list[Problem]:
    first: dict[str, Sample] = {}
    parted: dict[str, Problem] = {}
    for sample in samples:
        if sample.group and (other := first.setdefault(sample.group, sample)).split != sample.split:
            cause = f"it is in {sample.split}, and others of its group {sample.group!r} are in {other.split}."
            fix = "put the whole group in one split."
            parted.setdefault(sample.group, PartedGroup(sample.image, cause, fix))
    return list(parted.values())
