"""Changes in the data that are likelier to be accidents than intended."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from scenelab.jobs.retrain.gate.common_classes import CommonClasses, listed, transitions
from scenelab.jobs.retrain.gate.rule import Limits
from scenelab.models.images.labels import VOID
from scenelab.models.levels import Levels
from scenelab.models.saved.documents import Document
from scenelab.pipeline.data.photo_index import IndexedPhoto
from scenelab.pipeline.provenance.record import Snapshot
from scenelab.pipeline.scores.significance import RESAMPLES, Counts

FEWEST_PIXELS = 10  # in the sketches, to tell what has become of a class
FEWEST_IMAGES = 3  # that show a class, to tell whether the champion's IoU in it has fallen
LEAST_FALL = 0.02  # in IoU. Half of a record near zero says nothing about the labels


class Accepted(Document):
    """Data that a person has vouched for. It stands in for the champion's own until the champion changes."""

    KIND = "accepted data"
    champion: int
    data: Snapshot
    levels: Levels | None = None


@dataclass(frozen=True)
class Change:
    before: Snapshot
    now: Snapshot
    classes: CommonClasses
    moved: np.ndarray
    """As `transitions` gives it."""

    @classmethod
    def between(cls, before: Snapshot, now: Snapshot, photos: Sequence[IndexedPhoto]) -> "Change":
        """`photos` are all those of `now`, which has sketches of only some."""
        old, new = list(before.pixels), list(now.pixels)
        moved = transitions(
            before.sketches, {p.identity.digest: p.sketch for p in photos}, len(old), len(new)
        )
        unlearned = [name for name in old if not before.pixels[name] and now.pixels.get(name)]
        moved[[old.index(name) for name in unlearned]] = 0
        return cls(before, now, CommonClasses.between(old, new, moved, unlearned), moved)

    def objections(self, limits: Limits) -> list[str]:
        """What is missing or relabelled. Each names the limit that it exceeds."""
        found = [
            f"the split {split} has {now:,} images, and had {before:,} "
            f"(--max-lost-images {limits.max_lost_images:g})"
            for split, now in self.now.images.items()
            if now < (1 - limits.max_lost_images) * (before := self.before.images.get(split, 0))
        ]
        if lost := [name for name, share in self._kept_shares().items() if share < 1 - limits.max_lost_class]:
            found.append(
                f"all or most training pixels of {listed(lost)} are gone or have changed class "
                f"(--max-lost-class {limits.max_lost_class:g})"
            )
        if (relabelled := self.classes.relabelled_share(self.moved)) > limits.max_relabelled:
            found.append(
                f"on unchanged photos, {relabelled:.0%} of the labelled pixels have changed class "
                f"(--max-relabelled {limits.max_relabelled:g})"
            )
        return found

    def _kept_shares(self) -> dict[str, float]:
        """How much is left of each common class: in training, or on unchanged photos if that is less."""
        shares = {}
        for index, (name, common) in enumerate(zip(self.classes.old, self.classes.of_old, strict=True)):
            old, new = self.classes.members(common)
            if common == VOID or not (before := sum(self.before.pixels[other] for other in old)):
                continue
            shares[name] = sum(self.now.pixels[other] for other in new) / before
            if (sketched := self.moved[index].sum()) >= FEWEST_PIXELS:
                kept = self.moved[index, :-1][np.equal(self.classes.of_new, common)].sum()
                shares[name] = min(shares[name], kept / sketched)
        return shares


def falls(record: Counts, now: Counts, classes: Sequence[str], limits: Limits) -> list[str]:
    """Where the champion scores far worse on the new labels than on its reference, with 95% confidence.

    This sees relabelled pixels on any photos, also on new ones and on those that were saved again.
    """
    shown = np.minimum(*(np.count_nonzero(counts.truth, axis=0) for counts in (record, now)))
    if not (judged := np.flatnonzero(shown >= FEWEST_IMAGES)).size:
        return []
    rng = np.random.default_rng(0)
    before, after = (_resampled_iou(counts, rng)[:, judged] for counts in (record, now))
    found = []
    if _has_fallen(before.mean(axis=1), after.mean(axis=1), limits.max_relabelled):
        found.append(
            f"the champion's mean IoU is {after[0].mean():.1%} on the new labels, "
            f"and {before[0].mean():.1%} on its reference (--max-relabelled {limits.max_relabelled:g})"
        )
    if fallen := judged[_has_fallen(before, after, limits.max_lost_class)].tolist():
        found.append(
            f"on the new labels, the champion's IoU collapses for {listed([classes[i] for i in fallen])} "
            f"(--max-lost-class {limits.max_lost_class:g})"
        )
    return found


def _resampled_iou(counts: Counts, rng: np.random.Generator) -> np.ndarray:
    """[1 + resamples, classes]. The first row is the IoU itself, which also fills the others' gaps."""
    images, actual = len(counts.truth), counts.by_class("mean_iou")
    resampled = counts.by_class("mean_iou", rng.multinomial(images, np.full(images, 1 / images), RESAMPLES))
    return np.vstack([actual, np.where(np.isnan(resampled), actual, resampled)])


def _has_fallen(before: np.ndarray, after: np.ndarray, share: float) -> np.ndarray:
    return np.quantile(before - after - np.maximum(share * before, LEAST_FALL), 0.05, axis=0) > 0
