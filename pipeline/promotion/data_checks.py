"""Changes in the data that are likelier to be accidents than intended."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from scenelab.models.labels import VOID
from scenelab.models.stored import Document
from scenelab.pipeline.promotion.common_classes import CommonClasses, listed, transitions
from scenelab.pipeline.promotion.photos import Photo
from scenelab.pipeline.promotion.provenance import Snapshot
from scenelab.pipeline.promotion.rule import Limits


class Accepted(Document):
    """Data that a person has vouched for. Later data is held against it until the champion changes."""

    KIND = "accepted data"
    champion: int
    data: Snapshot


@dataclass(frozen=True)
class Change:
    before: Snapshot
    now: Snapshot
    classes: CommonClasses
    moved: np.ndarray
    """As `transitions` gives it."""

    @classmethod
    def between(cls, before: Snapshot, now: Snapshot, photos: Sequence[Photo]) -> "Change":
        """`photos` are all those of `now`, which has sketches of only some."""
        old, new = list(before.pixels), list(now.pixels)
        moved = transitions(before.sketches, {p.digest: p.sketch for p in photos}, len(old), len(new))
        unlearned = [name for name in old if not before.pixels[name] and now.pixels.get(name)]
        moved[[old.index(name) for name in unlearned]] = 0
        return cls(before, now, CommonClasses.between(old, new, moved, unlearned), moved)

    def objections(self, limits: Limits) -> list[str]:
        """Each names the limit that it exceeds."""
        found = [
            f"the split {split} has {now:,} images, and had {before:,} "
            f"(--max-lost-images {limits.max_lost_images:g})"
            for split, now in self.now.images.items()
            if now < (1 - limits.max_lost_images) * (before := self.before.images.get(split, 0))
        ]
        if lost := self._lost_classes(limits.max_lost_class):
            found.append(
                f"all or most training pixels of {listed(lost)} are gone "
                f"(--max-lost-class {limits.max_lost_class:g})"
            )
        if scattered := [
            n for n in self.classes.scattered(self.moved, limits.max_lost_class) if n not in lost
        ]:
            found.append(
                f"on unchanged photos, most pixels of {listed(scattered)} have changed class "
                f"(--max-lost-class {limits.max_lost_class:g})"
            )
        if (relabelled := self.classes.relabelled_share(self.moved)) > limits.max_relabelled:
            found.append(
                f"on unchanged photos, {relabelled:.0%} of the labelled pixels have changed class "
                f"(--max-relabelled {limits.max_relabelled:g})"
            )
        return found

    def _lost_classes(self, most: float) -> list[str]:
        heirs = [self.classes.members(common) for common in range(len(self.classes))]
        heirs += [([name], []) for name in self.classes.members(VOID)[0]]
        return [
            name
            for old, new in heirs
            if sum(self.now.pixels[n] for n in new) < (1 - most) * sum(self.before.pixels[n] for n in old)
            for name in old
        ]
