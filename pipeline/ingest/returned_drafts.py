"""An unchanged draft may train, but it never judges a model."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from scenelab.pipeline.data.sample_reading import Summary
from scenelab.pipeline.formats.listing import Listed
from scenelab.pipeline.formats.problems import UnchangedDraft
from scenelab.pipeline.ingest.draft_matching import unchanged_drafts
from scenelab.pipeline.ingest.twins import Twins
from scenelab.pipeline.ingest.validation_split import settle_splits
from scenelab.pipeline.storage.workspace import Workspace


class Settled(NamedTuple):
    listed: Listed
    """Without the drafts that were given as `val` or `test`."""
    twins: list[Twins]
    splits: dict[tuple[str, str], str]
    """Of each sample that is left, by its former split and its id."""
    drafts: list[str]
    """The ids of those in `train`."""


def with_drafts_in_training(
    workspace: Workspace,
    listed: Listed,
    summaries: Sequence[Summary],
    earlier: Mapping[str, str] | None = None,
) -> Settled:
    """`settle_splits`, where no draft is drawn for validation. One given as `val` or `test` is left out."""
    listing = listed.listing
    drafts = unchanged_drafts(workspace, listed, summaries)
    free = ("train", "val") if listed.validation else ("train",)
    gone, trained = (
        {key for key in drafts if key[0] not in free},
        sorted(id for split, id in drafts if split in free),
    )
    doubts = [
        UnchangedDraft(
            sample.image,
            "its labels are a model's, and nobody has corrected them, so it "
            + (f"is left out of {sample.split}." if (sample.split, sample.id) in gone else "only trains."),
            "correct them in your labelling tool. A model's own labels would flatter it.",
        )
        for sample in listing.samples
        if (sample.split, sample.id) in drafts
    ]
    samples = [sample for sample in listing.samples if (sample.split, sample.id) not in gone]
    listed = replace(listed, listing=replace(listing, samples=samples, problems=[*listing.problems, *doubts]))
    kept = [summary for summary in summaries if (summary.split, summary.id) not in gone]
    listed, twins = settle_splits(listed, kept, earlier, only_train=trained)
    splits = {
        (old.split, old.id): new.split for old, new in zip(samples, listed.listing.samples, strict=True)
    }
    return Settled(listed, twins, splits, trained)
