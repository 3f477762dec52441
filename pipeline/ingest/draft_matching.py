"""Finds the samples of a source whose labels are a model's, whatever tool they have passed through."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from functools import cache, partial

import numpy as np

from scenelab.models.errors import InputError
from scenelab.models.images.labels import VOID, LabelMap
from scenelab.pipeline.data.datasets import Dataset
from scenelab.pipeline.data.draft_records import RecordedDraft, draft_mark, is_undrawn, read_records
from scenelab.pipeline.data.sample_reading import Summary, decode_sample
from scenelab.pipeline.formats.base import Sample
from scenelab.pipeline.formats.listing import Listed
from scenelab.pipeline.formats.tree.files import plain_text
from scenelab.pipeline.ingest.fingerprints import KnownSamples
from scenelab.pipeline.ingest.redrawing import is_redrawn
from scenelab.pipeline.storage.workspace import Workspace

Candidate = tuple[RecordedDraft, list[str]]
"""A draft and its classes."""


def unchanged_drafts(
    workspace: Workspace, listed: Listed, summaries: Sequence[Summary]
) -> set[tuple[str, str]]:
    """Returns the split and the id of each sample whose labels a model made and nobody has corrected."""
    found = {(summary.split, summary.id) for summary in summaries if summary.is_draft}
    if not (records := read_records(workspace, listed.inventory.unused)):
        return found
    marks = {mark for record in records for mark in record.marks}
    candidates = defaultdict[str, list[Candidate]](list)  # by the photo's digest, and by its name
    for record in records:
        for draft in record.drafts:
            for key in (draft.photo, draft.name):
                candidates[key].append((draft, record.classes))
    classes = listed.listing.classes
    samples = {(sample.split, sample.id): sample for sample in listed.listing.samples}
    peoples_labels = cache(partial(_peoples_labels, workspace))  # read only if a sample is in doubt
    for summary in summaries:
        sample, photo = samples[summary.split, summary.id], summary.photo.hex()
        drafts = candidates.get(photo) or candidates.get(plain_text(sample.image.stem), [])
        is_exact = draft_mark(summary.photo, summary.borders, summary.pixels, classes) in marks
        if summary.is_draft or not (is_exact or (drafts and summary.borders)):
            continue
        if _identity(photo, summary.borders, summary.pixels) in peoples_labels():
            continue
        if is_exact or _is_among(sample, summary, classes, drafts):
            found.add((summary.split, summary.id))
    return found


def _peoples_labels(workspace: Workspace) -> set[tuple[object, ...]]:
    """Those that a data set holds as people's. They were there before any draft that resembles them."""
    found = set()
    for name in workspace.names("datasets"):
        with suppress(InputError):  # it then vouches for none
            dataset = Dataset.open(workspace, name)
            for split, known in KnownSamples.read(dataset.folder / "files.json").splits.items():
                shards = {shard.file for shard in dataset.manifest.splits.get(split, ())}
                drafts = set(dataset.manifest.model_labelled.get(split, ()))
                found |= {
                    _identity(entry.photo, entry.borders, entry.pixels)
                    for id, entry in known.items()
                    if entry.shard in shards and id not in drafts
                }
    return found


def _identity(photo: str, borders: int, pixels: dict[int, int]) -> tuple[object, ...]:
    return photo, borders, *sorted(pixels.values())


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
        elif draft.photo != summary.photo.hex() and not draft.shows(decoded.raster):
            continue
        if drawn.shape == labels.shape and is_redrawn(_translated(drawn, names, labels, classes), labels):
            return True
    return False


def _translated(drawn: LabelMap, names: list[str], labels: LabelMap, classes: list[str]) -> LabelMap:
    """The draft in the source's classes. One that was renamed or merged becomes what covers most of it."""
    table = np.full(len(names) + 1, VOID, np.int16)
    for index in np.setdiff1d(drawn, [VOID]):
        if is_undrawn(name := names[index]):
            continue
        covering = labels[drawn == index]
        table[index] = (
            classes.index(name) if name in classes else np.bincount(covering - VOID).argmax() + VOID
        )
    return table[drawn]
