"""Which of a source's images are near duplicates, and the validation split that keeps them together."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from scenelab.pipeline.data.near_duplicates import near_pairs
from scenelab.pipeline.data.sample_reading import Summary
from scenelab.pipeline.formats.base import Sample
from scenelab.pipeline.formats.holdout import hold_out
from scenelab.pipeline.formats.listing import Listed
from scenelab.pipeline.formats.problems import Assumption


class Twins(NamedTuple):
    """Two images in different splits. The first is in the split that is likelier to be trained on."""

    first: Sample
    second: Sample
    are_identical: bool


def settle_splits(
    listed: Listed, summaries: Sequence[Summary], earlier: Mapping[str, str] | None = None
) -> tuple[Listed, list[Twins]]:
    """Draws a made validation split anew, now that the photos are known. The samples keep their order.

    Also returns, for each image, its nearest twin in each other split.
    """
    samples, is_made = listed.listing.samples, bool(listed.validation)
    places = {(sample.split, sample.id): place for place, sample in enumerate(samples)}
    good = [places[summary.split, summary.id] for summary in summaries]
    stated = ["train" if is_made and sample.split == "val" else sample.split for sample in samples]
    pairs = [(good[a], good[b], same) for a, b, same in _pairs(summaries, [stated[p] for p in good], is_made)]
    if is_made:
        ids = [(samples[a].id, samples[b].id) for a, b, _ in pairs if stated[a] == stated[b] == "train"]
        samples = redrawn(listed, ids, earlier)
        problems = listed.listing.problems
        if not any(sample.split == "val" for sample in samples) and (ids or any(s.group for s in samples)):
            cause = "no validation split is made, as its near duplicates and groups cannot be parted."
            fix = "add images of other scenes, or name a split in dataset.yaml: `splits: {val: FOLDER}`."
            problems = [*problems, Assumption(listed.root, cause, fix)]
        listed = replace(listed, listing=replace(listed.listing, samples=samples, problems=problems))
    twins, met = [], set[tuple[int, str]]()
    for a, b, are_identical in pairs:
        ends = {(a, samples[b].split), (b, samples[a].split)}
        if samples[a].split != samples[b].split and not ends <= met:
            met |= ends
            first, second = sorted(
                (samples[a], samples[b]), key=lambda s: (s.split != "train", s.split != "val")
            )
            twins.append(Twins(first, second, are_identical))
    return listed, twins


def redrawn(
    listed: Listed, together: Sequence[tuple[str, str]], earlier: Mapping[str, str] | None
) -> list[Sample]:
    samples = [replace(s, split="train") if s.split == "val" else s for s in listed.listing.samples]
    return hold_out(samples, listed.validation, together, earlier)


def _pairs(
    summaries: Sequence[Summary], splits: list[str], within_train: bool
) -> list[tuple[int, int, bool]]:
    """Places in `summaries`, and whether their pixels are identical. The nearest come first."""
    firsts: dict[bytes, dict[str, int]] = defaultdict(dict)
    for place, summary in enumerate(summaries):
        if not summary.is_blank:
            firsts[summary.photo].setdefault(splits[place], place)
    identical = [
        (other, place, True)
        for place, summary in enumerate(summaries)
        for other in firsts.get(summary.photo, {}).values()
        if other != place
    ]
    near = near_pairs([summary.looks for summary in summaries], splits, "train" if within_train else None)
    return identical + [(a, b, summaries[a].photo == summaries[b].photo) for a, b, _ in near.tolist()]
