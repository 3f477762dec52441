"""Changes in the data that are likelier to be accidents than intended."""

from collections.abc import Sequence
from dataclasses import dataclass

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
    relabelled: float

    @classmethod
    def between(cls, before: Snapshot, now: Snapshot, photos: Sequence[Photo]) -> "Change":
        """`photos` are all those of `now`, which has sketches of only some."""
        old, new = list(before.pixels), list(now.pixels)
        moved = transitions(before.sketches, {p.digest: p.sketch for p in photos}, len(old), len(new))
        classes = CommonClasses.between(old, new, moved)
        return cls(before, now, classes, classes.relabelled_share(moved))

    def objections(self, limits: Limits) -> list[str]:
        """Each names the limit that it exceeds."""
        found = [
            f"{split} has {now:,} images, and had {before:,} (--max-lost-images {limits.max_lost_images:g})"
            for split, now in self.now.images.items()
            if now < (1 - limits.max_lost_images) * (before := self.before.images.get(split, 0))
        ]
        if lost := self._lost_classes(limits.max_lost_class):
            found.append(
                f"all or most training pixels of {listed(lost)} are gone "
                f"(--max-lost-class {limits.max_lost_class:g})"
            )
        if self.relabelled > limits.max_relabelled:
            found.append(
                f"on unchanged photos, {self.relabelled:.0%} of the labelled pixels have changed class "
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
