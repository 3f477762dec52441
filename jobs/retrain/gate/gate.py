"""The gate: whether new data may be trained on, and whether its challenger replaces the champion.

New labels favour a model that was trained on them, also if they are wrong. So a challenger must win on them,
and also lose nothing on the references: validation images whose labels were trusted before.
"""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import NamedTuple

from scenelab.jobs.retrain.gate.common_classes import listed
from scenelab.jobs.retrain.gate.contest import Contest, OtherPhotosError
from scenelab.jobs.retrain.gate.data_checks import Accepted, Change, falls
from scenelab.jobs.retrain.gate.entries import Entry, groups_of, unseen_entries
from scenelab.jobs.retrain.gate.interface import class_changes
from scenelab.jobs.retrain.gate.rule import Limits, ReferenceSplit, Rule, Verdict, judge, on_reference
from scenelab.models.errors import InputError
from scenelab.models.images.input_changes import input_changes
from scenelab.models.images.labels import VOID
from scenelab.models.levels import Levels
from scenelab.models.model import Model
from scenelab.pipeline.data.datasets import Dataset
from scenelab.pipeline.data.photo_index import IndexedPhoto
from scenelab.pipeline.provenance.record import Provenance, Seen
from scenelab.pipeline.storage.workspace import Workspace

SAME_SCORE = 1e-3  # in IoU. Another device labels a few pixels otherwise


class Champion(NamedTuple):
    version: int
    model: Model
    provenance: Provenance
    verdict: Verdict | None
    """That promoted it. None if a person did."""


@dataclass(frozen=True)
class Reference:
    dataset: str
    """As NAME@VERSION."""
    split: str
    entries: list[Entry]
    """Its images that the champion has not trained on."""


@dataclass(frozen=True)
class Baseline:
    """Trusted data, which the new data is compared with: the champion's, or what a person has accepted."""

    change: Change
    levels: Levels | None
    reference: Reference | None
    """None if that data is gone, or has no held-out images."""
    anchor: Reference | None = None
    """The oldest reference since a person last vouched for the labels. It stops damage that creeps in."""


@dataclass(frozen=True)
class Gate:
    workspace: Workspace
    champion: Champion
    dataset: Dataset
    split: str
    change: Change
    """From the champion's data to `dataset`."""
    contest: Contest

    def champions_baseline(self) -> Baseline:
        card = self.champion.model.card
        indices = self.change.classes.of_old
        splits = [card.recipe.data.val_split, self.split]
        reference = self._reference(self.change.before.reference, splits, indices)
        anchor = None
        if (verdict := self.champion.verdict) and verdict.references:
            oldest = verdict.references[-1]
            if oldest.dataset != self.change.before.reference:  # its classes have kept their indices since
                anchor = self._reference(oldest.dataset, [oldest.split], indices)
        return Baseline(self.change, card.levels, reference, anchor)

    def accepted_baseline(self, accepted: Accepted, photos: Sequence[IndexedPhoto]) -> Baseline:
        """`photos` are all those of the new data."""
        change = Change.between(accepted.data, self.change.now, photos)
        common = dict(zip(change.classes.of_new, self.change.classes.of_new, strict=True)) | {VOID: VOID}
        indices = [common[index] for index in change.classes.of_old]
        return Baseline(
            change, accepted.levels, self._reference(accepted.data.reference, [self.split], indices)
        )

    def objections(self, baseline: Baseline, entries: Sequence[Entry], limits: Limits) -> list[str]:
        """Why a person must look at the data before anything is trained. `entries` are the new labels'."""
        change = baseline.change
        learned = {name for name, pixels in change.before.pixels.items() if pixels}
        found = [
            *input_changes(baseline.levels, self.dataset.manifest.levels),
            *class_changes(change.classes, learned),
            *change.objections(limits),
        ]
        if entries and baseline.reference:
            with suppress(OtherPhotosError):  # accepted data of other bands, which is objected to above
                record, now = map(self.contest.of_champion, (baseline.reference.entries, entries))
                found += falls(record, now, self.change.classes.names(), limits)
        return found

    def verdict(
        self, challenger: Model, seen: Seen, entries: Sequence[Entry], baseline: Baseline, rule: Rule
    ) -> Verdict:
        """`seen` holds the photos that the challenger has trained on."""
        classes = self.change.classes
        contest = self.contest
        fair = [_without(seen, other) for other in (baseline.reference, baseline.anchor) if other]
        fair = [reference for reference in fair if reference.entries]
        guarded = {index for reference in fair for index in _well_shown(reference.entries, rule)}
        verdict = judge(
            contest.of_challenger(challenger, entries),
            contest.of_champion(entries),
            classes.names(),
            rule,
            sorted(self._learned() - guarded),
            groups_of(entries),
            contest.standing(challenger, entries),
        )
        if verdict.outcome == "rejected":
            return verdict
        for reference in fair:
            verdict.references.append(
                on_reference(
                    contest.of_challenger(challenger, reference.entries),
                    contest.of_champion(reference.entries),
                    classes.names(),
                    rule,
                    ReferenceSplit(reference.dataset, reference.split, groups_of(reference.entries)),
                    self._shortfalls(reference),
                    contest.standing(challenger, reference.entries),
                )
            )
        doubts = [doubt for scores in verdict.references if (doubt := scores.doubt(rule))]
        if baseline.reference:
            guardable = self._learned() & _well_shown(baseline.reference.entries, rule)
            if unguarded := [classes.names()[index] for index in sorted(guardable - guarded)]:
                doubts.append(
                    f"it has trained on photos of the reference {baseline.reference.dataset}, "
                    f"and too few of the others show {listed(unguarded)}"
                )
        elif not self._repeats_its_record(verdict):
            doubts.append(
                f"nothing vouches for the new labels, as {baseline.change.before.reference} is gone "
                "or has no images that the champion has not trained on"
            )
        if doubts:
            verdict.outcome = "held"
            verdict.doubts_labels = True
            verdict.reason += f" But {'; and '.join(doubts)}."
        elif verdict.references:
            verdict.reason += " It passes on the reference too."
        return verdict

    def _learned(self) -> set[int]:
        """The common classes of which the champion has trained on any pixels."""
        pairs = zip(self.change.classes.of_old, self.champion.model.card.statistics.classes, strict=True)
        return {common for common, statistic in pairs if statistic.pixels} - {VOID}

    def _reference(
        self, version: str, splits: Sequence[str | None], indices: Sequence[int]
    ) -> Reference | None:
        """The first of the `splits` that can serve. `indices` are the common classes of its classes."""
        with suppress(InputError):  # the version is gone or damaged
            dataset = Dataset.open(self.workspace, version)
            indices = [*indices, *[VOID] * len(dataset.manifest.classes)][: len(dataset.manifest.classes)]
            for split in splits:
                if split and split in dataset.manifest.splits and split.casefold() != "test":
                    seen = self.champion.provenance.seen
                    if found := unseen_entries(self.contest.context, dataset, split, seen, indices)[0]:
                        return Reference(version, split, found)
        return None

    def _shortfalls(self, reference: Reference) -> dict[str, float]:
        """How far the champion already lies below earlier ones on this reference, by class."""
        renamed = self.change.classes.renamed()
        for scores in self.champion.verdict.references if self.champion.verdict else []:
            if scores.dataset == reference.dataset:
                return {renamed.get(name, name): value for name, value in scores.shortfalls.items()}
        return {}

    def _repeats_its_record(self, verdict: Verdict) -> bool:
        """Whether the champion scores as in its own promotion, which shows that the labels are the same."""
        renamed = self.change.classes.renamed()
        record = self.champion.verdict.challenger_iou if self.champion.verdict else {}
        return any(record.values()) and all(
            abs(verdict.champion_iou.get(renamed.get(name, name), -1) - iou) <= SAME_SCORE
            for name, iou in record.items()
        )


def _without(seen: Seen, reference: Reference) -> Reference:
    leaked = seen.recognises([entry.photo for entry in reference.entries])
    return replace(
        reference, entries=[e for e, known in zip(reference.entries, leaked, strict=True) if not known]
    )


def _well_shown(entries: Sequence[Entry], rule: Rule) -> set[int]:
    """The common classes that enough of these images show."""
    shown = Counter(index for entry in entries for index in entry.classes)
    return {index for index, count in shown.items() if count >= rule.min_class_images}
