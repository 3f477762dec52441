"""Finds the samples whose labels are still a model's. Such a draft may train, but it never judges a model.

A draft may have passed through a labelling tool. One that turns masks into polygons shaves their borders,
drops slivers and fills holes. It draws nothing new, and it changes no large patch, as a person would.
`benchmarks/returned_drafts.py` measures the limits below.
"""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from functools import cache, partial

import numpy as np
import scipy  # which imports each of its parts at first use

from scenelab.models.errors import InputError
from scenelab.models.images.labels import VOID, LabelMap
from scenelab.pipeline.data.datasets import Dataset
from scenelab.pipeline.data.draft_records import RecordedDraft, draft_mark, is_undrawn, read_records
from scenelab.pipeline.data.sample_reading import Summary, decode_sample
from scenelab.pipeline.formats.base import Sample
from scenelab.pipeline.formats.listing import Listed
from scenelab.pipeline.formats.problems import UnchangedDraft
from scenelab.pipeline.formats.tree.files import plain_text
from scenelab.pipeline.ingest.fingerprints import KNOWN_FILE, KnownSamples
from scenelab.pipeline.storage.workspace import Workspace

REACH = 2  # how far from a border a polygon changes pixels
LEAST_PATCH = 4  # the side of a changed square that shows a correction
LEAST_PATCH_AMONG_POLYGONS = 8  # which lose small round regions whole
# In changed pixels for each pixel of the draft's borders:
LEAST_SHAVED = 0.1  # with fewer, there were no polygons, and so a person has filled any holes
MOST_SHAVED = 1.25
MOST_GAINED = 0.24  # by the drawn classes
MOST_GAINED_BESIDE_FILL = 0.15  # by all others, where one class fills the gaps between the polygons
MOST_STRAYED = 0.015  # beyond the reach

Candidate = tuple[RecordedDraft, list[str]]
"""A draft and its classes."""


def set_drafts_aside(
    workspace: Workspace, listed: Listed, summaries: Sequence[Summary]
) -> tuple[Listed, list[str]]:
    """Returns the source without the drafts that were given as `val` or `test`, and the other drafts' ids."""
    listing = listed.listing
    drafts = _unchanged_drafts(workspace, listed, summaries)
    trainable = ("train", "val") if listed.validation else ("train",)
    left_out = {(split, id) for split, id in drafts if split not in trainable}
    doubts = [
        UnchangedDraft(
            sample.image,
            "its labels are a model's, and nobody has corrected them, so it "
            + (f"is left out of {sample.split}." if sample.key in left_out else "only trains."),
            "correct them in your labelling tool. A model's own labels would flatter it.",
        )
        for sample in listing.samples
        if sample.key in drafts
    ]
    samples = [sample for sample in listing.samples if sample.key not in left_out]
    listed = listed.changed(samples=samples, problems=[*listing.problems, *doubts])
    return listed, sorted(id for _, id in drafts - left_out)


def _unchanged_drafts(
    workspace: Workspace, listed: Listed, summaries: Sequence[Summary]
) -> set[tuple[str, str]]:
    """Returns the split and the id of each sample whose labels a model made and nobody has corrected."""
    found = {summary.key for summary in summaries if summary.is_draft}
    if not (records := read_records(workspace, listed.inventory.unused)):
        return found
    marks = {mark for record in records for mark in record.marks}
    candidates = defaultdict[str, list[Candidate]](list)  # by the photo's digest, and by its name
    for record in records:
        for draft in record.drafts:
            for key in (draft.photo, draft.name):
                candidates[key].append((draft, record.classes))
    classes = listed.listing.classes
    samples = {sample.key: sample for sample in listed.listing.samples}
    peoples_labels = cache(partial(_peoples_labels, workspace))  # read only if a sample is in doubt
    for summary in summaries:
        sample = samples[summary.key]
        photo = summary.photo.long_digest
        drafts = candidates.get(photo) or candidates.get(plain_text(sample.image.stem), [])
        is_exact = draft_mark(photo, summary.borders, summary.pixels, classes) in marks
        if summary.is_draft or not (is_exact or (drafts and summary.borders)):
            continue
        if _labelling_key(summary) in peoples_labels():
            continue
        if is_exact or _is_among(sample, summary, classes, drafts):
            found.add(summary.key)
    return found


def _peoples_labels(workspace: Workspace) -> set[tuple[object, ...]]:
    """Returns the keys of the labels that some data set holds as people's. These preceded any like draft."""
    found = set()
    for name in workspace.names("datasets"):
        with suppress(InputError):  # it then vouches for none
            dataset = Dataset.open(workspace, name)
            manifest = dataset.manifest
            shards = {shard.file for shards in manifest.splits.values() for shard in shards}
            drafts = {(split, id) for split, ids in manifest.model_labelled.items() for id in ids}
            found |= {
                _labelling_key(entry.summary)
                for entry in KnownSamples.read(dataset.folder / KNOWN_FILE).samples
                if entry.shard in shards and entry.summary.key not in drafts
            }
    return found


def _labelling_key(summary: Summary) -> tuple[object, ...]:
    """Equal for the same labels of the same photo, however the classes are numbered."""
    return summary.photo.digest, summary.borders, *sorted(summary.pixels.values())


def _is_among(sample: Sample, summary: Summary, classes: list[str], drafts: list[Candidate]) -> bool:
    """Whether the sample is one of these drafts, as a tool has redrawn it."""
    if not (decoded := decode_sample(sample, [])):
        return False
    indices = [VOID if is_undrawn(name) else index for index, name in enumerate(classes)]
    labels = np.array([*indices, VOID], np.int16)[decoded.labels]
    for draft, names in drafts:
        drawn = draft.label_map()
        if sample.window:  # a tile of a large photo is known by the photo's name alone
            drawn = drawn[tuple(slice(*span) for span in sample.window.spans())]
        elif draft.photo != summary.photo.long_digest and not draft.shows(decoded.raster):
            continue
        if drawn.shape == labels.shape and is_redrawn(_translated(drawn, names, labels, classes), labels):
            return True
    return False


def _translated(drawn: LabelMap, names: list[str], labels: LabelMap, classes: list[str]) -> LabelMap:
    """Returns the draft in the source's classes. A renamed or merged one becomes what covers most of it."""
    table = np.full(len(names) + 1, VOID, np.int16)
    for index in np.setdiff1d(drawn, [VOID]):
        name = names[index]
        if is_undrawn(name):
            continue
        covering = labels[drawn == index]
        table[index] = (
            classes.index(name) if name in classes else np.bincount(covering - VOID).argmax() + VOID
        )
    return table[drawn]


def is_redrawn(draft: LabelMap, labels: LabelMap) -> bool:
    """Whether `labels` differ from `draft` only as polygons would. Both are VOID where nothing is drawn."""
    border = np.count_nonzero(np.diff(draft, axis=0)) + np.count_nonzero(np.diff(draft, axis=1))
    changed = draft != labels
    shaved = changed & ~_filled_holes(draft, labels, changed)
    has_polygons = shaved.sum() >= LEAST_SHAVED * border
    if has_polygons:
        changed = shaved
    patch = LEAST_PATCH_AMONG_POLYGONS if has_polygons else LEAST_PATCH
    gains = np.bincount(labels[changed] - VOID, minlength=1)
    is_one_way = (
        gains[1:].sum() <= MOST_GAINED * border
        or gains.sum() - gains.max() <= MOST_GAINED_BESIDE_FILL * border
    )
    return bool(
        gains.sum() <= MOST_SHAVED * (border + sum(draft.shape))  # the picture's edges are shaved too
        and is_one_way
        and np.count_nonzero(changed & ~_near_borders(draft)) <= REACH**2 + MOST_STRAYED * border
        and not scipy.ndimage.minimum_filter(changed, patch, mode="constant").any()
    )


def _filled_holes(draft: LabelMap, labels: LabelMap, changed: np.ndarray) -> np.ndarray:
    """Returns the pixels that have taken the class which encloses them."""
    filled = np.zeros_like(changed)
    for index in np.setdiff1d(labels[changed], [VOID]):
        filled |= (labels == index) & scipy.ndimage.binary_fill_holes(draft == index)
    return filled


def _near_borders(draft: LabelMap) -> np.ndarray:
    """Returns the pixels within reach of another class, or of a drawn region's end at the picture's edge."""
    window = {"size": 2 * REACH + 1, "mode": "constant", "cval": VOID}
    return np.asarray(
        scipy.ndimage.maximum_filter(draft, **window) != scipy.ndimage.minimum_filter(draft, **window)
    )
