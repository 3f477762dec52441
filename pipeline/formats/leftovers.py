"""Files that no pair took, and that are no mistake: unlabelled test photos, further masks and copies."""

import re
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from os.path import isfile
from pathlib import Path

import numpy as np

from scenelab.models.images.labels import LabelMap
from scenelab.pipeline.formats.base import Listing, Sample
from scenelab.pipeline.formats.labels.survey import is_like_a_mask, survey
from scenelab.pipeline.formats.problems import AmbiguousMask, Assumption, Problem, TooLarge, Unpaired
from scenelab.pipeline.formats.tree import files
from scenelab.pipeline.formats.tree.folders import Tree
from scenelab.pipeline.formats.tree.name_patterns import cuts
from scenelab.pipeline.formats.tree.pairing import ADD_A_LABEL
from scenelab.pipeline.formats.tree.splits import LABEL_WORD, split_in

EXAMPLES = 8  # of each kind of file
_NUMBER = re.compile(r"\d+")
_PATTERNS = "if so, give patterns in dataset.yaml that choose one, or take all with {}. If not, "


def with_leftovers(listing: Listing) -> Listing:
    """Settles the unpaired files that have an explanation. The others stay errors."""
    lone = {Path(p.subject): p for p in listing.problems if isinstance(p, Unpaired) and isfile(p.subject)}
    if not lone or not listing.samples:
        return listing
    problems = [problem for problem in listing.problems if lone.get(Path(problem.subject)) is not problem]
    base = Tree.of([*lone, *(sample.image for sample in listing.samples)]).base
    labelled = set().union(*(_sets_of(sample.image, base) for sample in listing.samples))
    unused = defaultdict(list)
    for path, problem in lone.items():
        if problem.fix == ADD_A_LABEL and _sets_of(path, base) - labelled:
            unused["its set of photos has no labels"].append(path)
    further = defaultdict(list)
    most_numbers = max(len(_NUMBER.findall(sample.label.stem)) for sample in listing.samples)
    for kind in _relatives(sorted(lone.keys() - set().union(*unused.values())), listing.samples):
        examples = kind[:: 1 + len(kind) // EXAMPLES]
        are_masks = all(_may_be_a_mask(*entry) for entry in examples)
        if are_masks and all(_is_further_mask(*entry, most_numbers) for entry in kind):
            for path, sample in kind:
                further[sample.key].append(path)
        elif are_masks and all(_is_copy(*entry) for entry in examples):
            unused["it is a copy or another form of its photo's mask"] += [path for path, _ in kind]
        else:
            what, word = ("a second mask", "{class} or {object}") if are_masks else ("a channel", "{band}")
            for path, sample in kind:
                cause = f"{lone[path].cause} It may be {what} of {sample.image.name}."
                lone[path] = Unpaired(path, cause, _PATTERNS.format(word) + lone[path].fix)
    for reason, paths in unused.items():
        listing.set_aside.update(dict.fromkeys(paths, reason))
        cause = f"it is left out, as {reason} (such files: {len(paths)})."
        problems.append(Assumption(paths[0], cause, "to train on it, give it a partner of its own."))
    samples = list(listing.samples)
    for place, sample in enumerate(samples):
        if masks := tuple(further.get(sample.key, ())):
            read = partial(_joined, sample.read_label, masks)
            samples[place] = replace(sample, read_label=read, more_labels=masks)
    settled = set().union(*unused.values(), *further.values())
    return replace(listing, samples=samples, problems=[lone[p] for p in lone if p not in settled] + problems)


def _sets_of(photo: Path, base: Path) -> set[str]:
    """Returns the splits that its path names, and any word that calls it unlabelled."""
    path = files.below(photo.with_suffix(""), base)
    splits = {named.split for name in path.split("/") if (named := split_in(name))} - {"train"}
    return splits | set(re.findall("un(?:label+|annotat)ed", path.lower()))


def _relatives(paths: list[Path], samples: list[Sample]) -> list[list[tuple[Path, Sample]]]:
    """Finds the sample whose name is within each file's, and groups the files by what they add to it."""
    by_name: dict[str, dict[Path, Sample]] = defaultdict(dict)
    for sample in samples:
        for path in (sample.image, sample.label) if sample.opens_label else ():
            by_name[re.sub(r"^[\W_]+|[\W_]+$", "", path.stem.casefold())][path.parent] = sample
    kinds = defaultdict(list)
    for path in paths:
        for core, affixes in sorted(cuts(path.stem.casefold()), key=lambda cut: -len(cut[0])):
            owners = by_name.get(core, {})
            if owner := owners.get(path.parent) or next(iter(owners.values()), None):
                kinds[path.parent, _NUMBER.sub("0", str(affixes))].append((path, owner))
                break
    return list(kinds.values())


def _may_be_a_mask(path: Path, sample: Sample) -> bool:
    """Or a cut-out, which is mostly of one colour. A channel of a photo is grey."""
    pixels = survey(path).pixels
    is_cut_out = any(isinstance(value, tuple) and n > pixels.total() / 2 for value, n in pixels.items())
    return sample.image.parent != sample.label.parent == path.parent or is_cut_out or is_like_a_mask(path)


def _is_further_mask(path: Path, sample: Sample, most_numbers: int) -> bool:
    """`a_mask_1` follows `a_mask`. So does `a_1` follow `a`, unless it could be another photo's mask."""
    follows = re.fullmatch(rf"{re.escape(sample.label.stem)}[-_ .]*\(?\d{{1,3}}\)?", path.stem)
    ends_in_role = LABEL_WORD.fullmatch(re.split(r"[\W_]", sample.label.stem.lower())[-1])
    is_further = follows and (ends_in_role or len(_NUMBER.findall(path.stem)) > most_numbers)
    return bool(is_further) and path.parent == sample.label.parent


def _is_copy(path: Path, sample: Sample) -> bool:
    """Whether it holds the mask's own labels, or else values that are no classes, as a painted copy does."""
    try:
        return np.array_equal(sample.read_label(path), sample.read_label(sample.label))
    except Problem as problem:
        return not isinstance(problem, TooLarge)


def _joined(read: Callable[[Path], LabelMap], others: tuple[Path, ...], path: Path) -> LabelMap:
    """Joins masks that each hold other objects. Their background is then the commonest class."""
    labels, *layers = map(read, (path, *others))
    classes, counts = np.unique(np.concatenate([labels, *layers], axis=None), return_counts=True)
    background = classes[counts.argmax()]
    for other, layer in zip(others, layers, strict=True):
        drawn = layer != background
        if layer.shape != labels.shape or np.count_nonzero(labels[drawn] != background) > drawn.sum() / 2:
            cause = f"it is a second mask beside {path.name}, and has another size or the same objects."
            raise AmbiguousMask(other, cause, "choose one with the pattern `masks` in dataset.yaml.")
        labels[drawn] = layer[drawn]
    return labels
