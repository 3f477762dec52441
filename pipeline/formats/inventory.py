"""What became of every file of a source."""

import os
import re
from collections import Counter, defaultdict
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from scenelab.models.errors import InputError
from scenelab.pipeline.formats.base import ANNOTATION, CLASS_TABLE, MASK, PHOTO, SETTINGS, SPLIT_LIST, Listing
from scenelab.pipeline.formats.description import Description
from scenelab.pipeline.formats.labels.class_tables import class_files, read_class_file
from scenelab.pipeline.formats.labels.legend import after_background
from scenelab.pipeline.formats.problems import Doubt, Problem, UnusedFile
from scenelab.pipeline.formats.splitting import finder_of
from scenelab.pipeline.formats.tree import files
from scenelab.pipeline.formats.tree.csv_files import pairing_rows
from scenelab.pipeline.formats.tree.folders import Tree
from scenelab.pipeline.formats.tree.name_patterns import shared_pattern
from scenelab.pipeline.formats.tree.split_lists import LARGEST_LIST, LINES, Finder, list_lines, listed_entries
from scenelab.pipeline.formats.tree.splits import named_split, split_in, tells_role, words

PAIRS_LOOKED_AT = 100
LARGEST_SKIMMED = 5 << 20  # bytes

_TEXT = {".txt", ".csv", ".tsv", ".json", ".yaml", ".yml", ".lst", ".list", ".names", ".xlsx", ".pbtxt"}
_TEXT |= {".jsonl"}
_OTHER_LISTS = {"", ".npy", ".npz", ".mat", ".pkl", ".pickle", ".parquet", ".xls", ".ods"}
_CLASS_WORDS = re.compile(
    r"class(?!ifi)|categor|label.?(map|name|colou?r|list|id)|id2|2id|palette|colou?r.?map|legend"
    r"|^labels?\.|\.names$",
    re.IGNORECASE,
)
_CLASS_KEYS = re.compile(r'(?m)^names\s*:|"(id2label|label2id)" *:|"labels" *: *\{')
_FIXES = {
    "a split list": "if it is one, name it in dataset.yaml, as in `splits: {val: lists/val.txt}`.",
    "a class table": "if it is one, give its classes under `classes` in dataset.yaml.",
    "a table of groups": "to keep each group in one split, name it under `table` in dataset.yaml.",
    "a mask": "if it belongs, write a pattern that fits it under `masks` in dataset.yaml.",
    "a photo": "if it belongs, write a pattern that fits it under `photos` in dataset.yaml.",
}


@dataclass(frozen=True)
class Inventory:
    read: dict[str, int] = field(default_factory=dict)
    """How many files had each role."""
    unused: dict[Path, str] = field(default_factory=dict)
    """Each with the reason."""
    pairing: list[str] = field(default_factory=list)
    """The patterns of partners' names that were found, the commonest first."""
    doubts: list[Problem] = field(default_factory=list)


def roles(listing: Listing, description: Description) -> dict[Path, str]:
    found = {description.path: SETTINGS} if description.path.is_file() else {}
    found |= listing.other_files
    annotations = (".json", ".txt") if not (description.photos or description.table) else ()
    for sample in listing.samples:
        for label in (sample.label, *sample.more_labels):
            found[label] = ANNOTATION if label.suffix.lower() in annotations else MASK
        found |= dict.fromkeys((sample.image, *sample.more_images), PHOTO)
    return found


def take_inventory(source: Path, paths: list[Path], listing: Listing, description: Description) -> Inventory:
    """Sorts `paths`, which are all files of the source with its litter, into the used and the unused."""
    used = roles(listing, description)
    judge = _Judge(source, listing, description)
    unused: dict[Path, str] = {}
    suspects: dict[tuple[Path, str], list[Path]] = defaultdict(list)
    for path in paths:
        if path in used:
            continue
        if (reason := judge.harmless_reason(path)) is None and (likeness := judge.likeness(path)):
            reason = f"it looks like {likeness}, and was not read as one"
            suspects[source if likeness in ("a mask", "a photo") else path, likeness].append(path)
        unused[path] = reason or "the layout has no use for it"
    doubts = list[Problem]()
    for (_, likeness), alike in suspects.items():
        count = f" (such files: {len(alike)})" if alike[1:] else ""
        cause = f"it looks like {likeness}, and is not used{count}."
        doubts.append(UnusedFile(alike[0], cause, _FIXES[likeness]))
    counts = Counter(used.values())
    read = {role: counts[role] for role in (PHOTO, MASK, ANNOTATION, CLASS_TABLE, SPLIT_LIST, SETTINGS)}
    pairing = [] if description.photos or description.table else _pairing(listing)
    return Inventory(read, unused, pairing, doubts)


class _Judge:
    """Says why a file was not used."""

    def __init__(self, source: Path, listing: Listing, description: Description) -> None:
        self.source = source
        self.listing = listing
        self.description = description
        self.splits = {sample.split for sample in listing.samples}
        self.faults = {p.subject: p.cause.rstrip(".") for p in listing.problems if not isinstance(p, Doubt)}
        self.faulty_names = {Path(subject).stem for subject in self.faults}

    @cached_property
    def _photos(self) -> set[str | Path]:
        """Their names and their folders."""
        return {part for sample in self.listing.samples for part in (sample.image.stem, sample.image.parent)}

    @cached_property
    def _labels(self) -> set[Path]:
        """Their paths without suffixes, and their folders."""
        labels = (sample.label for sample in self.listing.samples if sample.opens_label)
        return {part for label in labels for part in (label.with_suffix(""), label.parent)}

    @cached_property
    def _finder(self) -> Finder:
        return finder_of(self.listing, self.source)

    def harmless_reason(self, path: Path) -> str | None:
        """Says why a file is unused, if that needs no warning."""
        if files.is_litter(path.name):
            return "hidden, or left by a desktop"
        aside = filter(None, map(self.listing.set_aside.get, (path, *path.parents)))
        if reason := self.faults.get(str(path)) or next(aside, None):
            return reason
        if path.stem in self.faulty_names:
            return "a file of its name has an error"
        if path.suffix.lower() == ".npy" and path.with_suffix("") in self._labels:
            return "a picture of the same name is read in its place"
        if path.suffix.lower() not in _TEXT:
            return None
        with suppress(InputError):
            if self._has_unread_groups(path):
                return None
            if _CLASS_WORDS.search(path.name) and (self.description.names or self._repeats_the_classes(path)):
                return "another file names the classes"
            if (entries := listed_entries(path)) and all(self._agrees(*entry, path) for entry in entries):
                return "the splits that it lists are those that were found"
        return None

    def _repeats_the_classes(self, path: Path) -> bool:
        stated = read_class_file(path).classes if path in class_files(path.parent) else []
        return bool(stated) and after_background(stated) == after_background(self.listing.classes)

    def _has_unread_groups(self, path: Path) -> bool:
        if path.suffix.lower() != ".csv" or any(sample.group for sample in self.listing.samples):
            return False
        return any(cells.get("group") for _, cells in pairing_rows(path) or [])

    def _agrees(self, split: str, line: str, path: Path) -> bool:
        return any(self.listing.samples[place].split == split for place in self._finder.find(line, path))

    def likeness(self, path: Path) -> str | None:
        suffix = path.suffix.lower()
        if suffix in _OTHER_LISTS and path.stem not in self._photos and _is_named_as_a_list(path.stem):
            return "a split list"
        if files.is_picture(path) or suffix in (".npy", ".npz", ".mat"):
            is_among_labels = path.parent in self._labels and path.parent not in self._photos
            is_beside = is_among_labels or path.stem in self._photos
            if Tree(self.source, []).is_named_as_a_mask(path) or (is_beside and suffix not in files.JPEGS):
                return "a mask"
            return "a photo" if path.parent in self._photos else None
        if suffix not in _TEXT or path.stem in self._photos or path.stem.lower().startswith("readme"):
            return None
        is_settings = path.stem.lower() in ("data", "config", "dataset")
        if _CLASS_WORDS.search(path.name) or (is_settings and path in class_files(path.parent)):
            return "a class table"
        if likeness := self._likeness_by_content(path):
            return likeness
        if suffix in LINES:
            return "a split list" if self._lists_some_images(path) else None
        is_split = split_in(path.stem) or re.search(r"split|fold(?!er)", path.name, re.IGNORECASE)
        return "a split list" if is_split else None

    def _likeness_by_content(self, path: Path) -> str | None:
        """Of a file whose name may say nothing, such as metadata.json."""
        if not os.path.isfile(path) or path.stat().st_size > LARGEST_SKIMMED:
            return None
        try:
            if self._has_unread_groups(path):
                return "a table of groups"
            text = files.read_text(path)
        except InputError:
            return None
        if not self.description.names and _CLASS_KEYS.search(text):
            return "a class table"
        if not re.search("(?i)val|test", text):
            return None
        terms = set(re.findall(r"""[^\s,;:"'\[\]{}]+""", text))
        splits = {named_split(term.removeprefix("is_")) for term in terms if term[0].isalpha()}
        if not splits - {None, "train", *self.splits}:
            return None
        named = {place for term in terms for place in self._finder.find(term, path)}
        return "a split list" if len(named) > len(self.listing.samples) / 2 else None

    def _lists_some_images(self, path: Path) -> bool:
        """A list of all of them says nothing."""
        try:
            if named_split(path.stem) or listed_entries(path):
                return True
            lines = list_lines(path) if os.path.isfile(path) and path.stat().st_size < LARGEST_LIST else []
        except InputError:
            return split_in(path.stem) is not None or path.suffix.lower() == ".csv"
        is_known = [bool(self._finder.find(line, path)) for line in lines[:20]]
        is_about_splits = split_in(path.stem) or re.search("split|fold", path.name, re.IGNORECASE)
        if path.suffix.lower() == ".csv" and is_known:
            is_about_splits = is_about_splits or re.search("(?i)split|fold", files.read_lines(path)[0])
        is_partial = len(lines) < len(self.listing.samples)
        return sum(is_known) > len(is_known) / 2 and bool(is_partial or is_about_splits)


def _is_named_as_a_list(stem: str) -> bool:
    """`val_ids` is, and `train_images` or `test_7` is rather an array of pixels."""
    is_plain = not any(tells_role(word) or word.isdecimal() for word in words(stem))
    return bool("split" in stem.lower() or (named_split(stem) and is_plain))


def _pairing(listing: Listing) -> list[str]:
    samples = listing.samples[:: max(1, len(listing.samples) // PAIRS_LOOKED_AT)]
    names = [(s.image.stem, s.label.stem) for s in samples if s.opens_label and s.label != s.image]
    patterns = Counter(filter(None, (shared_pattern(*stems) for stems in names if stems[0] != stems[1])))
    return [files.plain_text(f"{photo} with {mask}") for (photo, mask), _ in patterns.most_common(3)]
