"""How the training data has changed since the champion was trained."""

from collections.abc import Mapping

from pydantic import BaseModel

from scenelab.models.losses.class_weights import ClassStatistic, ClassStatistics
from scenelab.pipeline.reports.tables import Cell, Formatted, Table


class ClassDrift(BaseModel):
    name: str
    before: ClassStatistic | None
    after: ClassStatistic | None


class Drift(BaseModel):
    eta_before: float
    eta_after: float
    distance: float
    """The share of pixels that would have to change class: the total variation between the frequencies."""
    classes: list[ClassDrift]

    @classmethod
    def between(
        cls, before: ClassStatistics, after: ClassStatistics, renamed: Mapping[str, str] | None = None
    ) -> "Drift":
        old = {(renamed or {}).get(entry.name, entry.name): entry for entry in before.classes}
        new = {entry.name: entry for entry in after.classes}
        classes = [ClassDrift(name=name, before=old.get(name), after=new.get(name)) for name in new | old]
        moved = (
            abs((c.after.frequency if c.after else 0) - (c.before.frequency if c.before else 0))
            for c in classes
        )
        return cls(eta_before=before.eta, eta_after=after.eta, distance=sum(moved) / 2, classes=classes)

    def table(self) -> Table:
        rows: list[list[Cell]] = [
            [
                entry.name,
                *(side.frequency if side else None for side in (entry.before, entry.after)),
                *(Formatted(f"{side.weight:g}") if side else None for side in (entry.before, entry.after)),
            ]
            for entry in self.classes
        ]
        return Table(["class", "frequency before", "now", "weight before", "now"], [rows])

    def summary(self) -> str:
        return (
            f"Since the champion's data, {self.distance:.1%} of pixels have shifted between classes, "
            f"and η goes from {self.eta_before:g} to {self.eta_after:g}"
        )
