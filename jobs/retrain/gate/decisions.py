"""The record of every decision about a registered model."""

import re
from datetime import UTC, datetime
from typing import Literal

from pydantic import Field

from scenelab.jobs.retrain.gate.drift import Drift
from scenelab.jobs.retrain.gate.rule import Rule, Verdict
from scenelab.models.inference.verdicts import OperatingPoint
from scenelab.models.saved.documents import Document
from scenelab.pipeline.storage.buckets import Location
from scenelab.pipeline.storage.digests import digest
from scenelab.pipeline.tracking.registry import Registry

MOVES = "promoted", "rolled back", "restored"
"""The outcomes that move the alias."""
ACCEPTED_FILE = "notes/accepted.json"
FILE_NAME = r"\d{8}-\d{6}-\d{6}\.json"


class Decision(Document):
    KIND = "decision"
    FIX = "put back a copy of it, or delete it, which leaves a gap in the model's history."
    format_version: int = 3
    time: datetime = Field(default_factory=lambda: datetime.now(UTC))
    outcome: Literal["promoted", "rejected", "held", "rolled back", "restored"]
    reason: str
    champion: int | None
    """The champion's version after the decision."""
    previous: int | None
    run: str | None = None
    operating_point: OperatingPoint | None = None
    """That of the run's model then. The run may get another later, but its registered version never does."""
    dataset: str | None = None
    inputs: str | None = None
    """A digest of the data and the recipe. Only a contest has one."""
    rule: Rule | None = None
    verdict: Verdict | None = None
    drift: Drift | None = None
    override: str | None = None
    """Of a hold, the command with which a person lets the data or the challenger through."""
    pending: bool = False
    """The alias is about to move. If the process is killed now, the alias itself says whether it did."""


def challenger_name(model: str, inputs: str, rival: str | None) -> str:
    """Names a challenger's run. `rival` is the MLflow run of the champion that it starts from, if any."""
    return f"{model}-{digest([inputs, rival])[:8]}"


def teacher_name(model: str, inputs: str) -> str:
    """Names the run that teaches a challenger. It is named like one, so `gc` removes it like one."""
    return challenger_name(model, digest([inputs, "teacher"]), None)


def decisions_in(folder: Location) -> list[Decision]:
    """Returns a model's history: the decisions that were carried out, oldest first. It needs no MLflow."""
    return [decision for decision in map(Decision.read, _paths(folder)) if not decision.pending]


def last_champion(history: list[Decision]) -> int | None:
    """Returns the version that the decisions have left as the champion."""
    return next((decision.champion for decision in reversed(history) if decision.champion), None)


def last_contest(history: list[Decision]) -> Decision | None:
    """Returns the decision of the last retraining that reached a contest."""
    return next((decision for decision in reversed(history) if decision.inputs), None)


def champions(history: list[Decision]) -> dict[int, Decision]:
    """Returns the decision that made each version, in the order of the versions."""
    made = {d.champion: d for d in history if d.champion and d.run and d.outcome in ("promoted", "restored")}
    return dict(sorted(made.items()))


def winning_verdict(history: list[Decision], run: str | None) -> Verdict | None:
    """Returns the verdict of the run's last promotion, or None if a person promoted it."""
    return next((d.verdict for d in reversed(history) if (d.outcome, d.run) == ("promoted", run)), None)


def _paths(folder: Location) -> list[Location]:
    paths: list[Location] = [path for path in folder.glob("*.json") if re.fullmatch(FILE_NAME, path.name)]
    return sorted(paths, key=lambda path: path.name)


class Decisions:
    """Writes a model's decisions, each to a file that is named by its time."""

    def __init__(self, registry: Registry) -> None:
        self.registry = registry

    def settle(self) -> None:
        """Completes or withdraws what a killed process left pending. It needs the registry's lock."""
        replaced = self.registry.champion()
        for path in reversed(_paths(self.registry.folder)):
            decision = Decision.read(path)
            if decision.outcome == "rolled back":  # which may come at any time
                replaced = decision.previous
                continue
            if decision.pending and decision.champion == replaced:
                decision.model_copy(update={"pending": False}).write(path)
            elif decision.pending:
                path.unlink()
            return

    def carry_out(self, decision: Decision) -> None:
        """Records a decision, and moves the alias for a promotion."""
        path = self.registry.folder / f"{decision.time:%Y%m%d-%H%M%S-%f}.json"
        if decision.outcome in MOVES:
            self.registry.note_decision(decision.time)
        if decision.outcome == "promoted" and decision.champion:
            decision.model_copy(update={"pending": True}).write(path)
            self.registry.promote(decision.champion)
        decision.write(path)
        accepted = self.registry.folder / ACCEPTED_FILE
        if decision.outcome in ("promoted", "rolled back") and accepted.exists():
            accepted.unlink()  # or a rollback would revive it, and let the withdrawn data through again
