"""Which images and classes a score covers, and the notes that say so in results and on pages."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from pydantic import BaseModel

Reason = Literal["trained_on", "near_duplicate", "overlapping", "same_group", "model_labelled"]
"""Why an image would flatter a model."""

REASONS: dict[Reason, str] = {
    "trained_on": "trained on",
    "near_duplicate": "nearly the same as a training photo",
    "overlapping": "overlapping a training photo on the map",
    "same_group": "in the group of a training photo",
    "model_labelled": "model-labelled",
}
MOST_NAMED = 12


@dataclass(frozen=True)
class Screening:
    """The images of a split, checked against the training photos of the models that are scored on it."""

    split: str
    ids: list[str]
    seen: dict[int, Reason]
    """The images that would flatter a model, by their index in the split."""
    unchecked: list[str]
    """Data sets that a model trained on, and whose photos are not known."""
    is_flattered: bool = False
    """Whether the `seen` images are scored all the same."""
    namesakes: Sequence[str] = ()
    """Groups that share only a number with a group of an unrelated training, and are scored."""

    @property
    def indices(self) -> list[int]:
        """The images to score."""
        return [index for index in range(len(self.ids)) if self.is_flattered or index not in self.seen]

    def counts(self) -> dict[Reason, int]:
        counts = Counter(self.seen.values())
        return {reason: counts[reason] for reason in REASONS if counts[reason]}

    def counts_in_words(self) -> str:
        return ", ".join(f"{count:,} {REASONS[reason]}" for reason, count in self.counts().items())

    def notes(self) -> list[str]:
        notes = []
        share = f"{len(self.seen):,} of the {len(self.ids):,} images of {self.split}"
        if self.is_flattered:
            notes.append(
                f"Flattered: the figures include {share} that are no fair test ({self.counts_in_words()})."
            )
        elif self.seen:
            notes.append(
                f"Left out: {share}, which would flatter a model ({self.counts_in_words()}). "
                "With --keep-seen, `evaluate` and `compare` score the whole split."
            )
        if self.unchecked:
            notes.append(
                f"Possibly flattered: the training photos in {', '.join(self.unchecked)} are not known, "
                "so they cannot be left out. Restore the model's provenance.json, or that data set."
            )
        if self.namesakes:
            notes.append(
                f"The training also had groups named {named(self.namesakes)}. These count as others, as the "
                "data sets share no photo. If they are the same, the figures are flattered."
            )
        return notes


class Coverage(BaseModel):
    """What a result's figures are measured on."""

    images: int
    """The number that were scored."""
    left_out: int
    """The number of images that were not scored, as they would flatter a model."""
    flattered: bool
    """Whether such images were scored all the same."""
    seen: dict[Reason, int]
    """The number of such images, by the reason."""
    unchecked: list[str]
    """Data sets that a model trained on, and whose photos are not known."""
    absent_classes: list[str]
    """The classes that no scored image shows. They are in no mean."""
    notes: list[str]
    """All of this in words, wherever it limits the figures."""

    @classmethod
    def of(cls, screening: Screening, classes: Sequence[str], pixels: Sequence[int]) -> "Coverage":
        """`pixels` are those of each class in the scored images' labels."""
        absent = [name for name, count in zip(classes, pixels, strict=True) if not count]
        notes = screening.notes()
        if absent:
            notes.append(
                f"The means cover only {len(classes) - len(absent)} of the {len(classes)} classes: "
                f"no scored image shows {named(absent)}."
            )
        scored = len(screening.indices)
        return cls(
            images=scored,
            left_out=len(screening.ids) - scored,
            flattered=screening.is_flattered,
            seen=screening.counts(),
            unchecked=screening.unchecked,
            absent_classes=absent,
            notes=notes,
        )


def named(names: Sequence[str]) -> str:
    """The first few names in quotes, and the number of the others."""
    more = f" and {len(names) - MOST_NAMED} more" if len(names) > MOST_NAMED else ""
    return ", ".join(map(repr, names[:MOST_NAMED])) + more
