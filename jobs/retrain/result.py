"""What a command that may move the alias `champion` returns, and how a hold is recorded."""

import shlex
from typing import Literal

from scenelab.jobs.retrain.gate.decisions import Decision, Decisions
from scenelab.jobs.retrain.gate.drift import Drift
from scenelab.jobs.retrain.gate.history import write_history
from scenelab.jobs.retrain.gate.rule import Verdict
from scenelab.models.errors import ExplainedError
from scenelab.pipeline.reports.result import Result
from scenelab.pipeline.reports.tables import Table
from scenelab.pipeline.tracking.registry import Registry

# How a person overrides a hold.
ACCEPT_DATA = "the same `scenelab retrain`, once, with --accept-data"
AFTER_THE_UPLOAD = "the same `scenelab retrain` when the upload has ended, with --quiet-minutes 0"


class RetrainResult(Result):
    outcome: Literal["unchanged", "promoted", "rejected", "held", "rolled back", "restored"]
    champion: int | None
    """Its version, afterwards."""
    reason: str
    run: str | None = None
    """The challenger's, or the promoted run."""
    dataset: str | None = None
    verdict: Verdict | None = None
    drift: Drift | None = None
    model: str = ""
    """The registered model's name."""
    override: str | None = None
    """For a hold, the command with which a person lets the data or the challenger through."""

    def parts(self) -> list[str | Table]:
        champion = f"version {self.champion}, as models:/{self.model}@champion" if self.champion else "none"
        lines = {"Override:": self.override, "Run:": self.run, "Champion:": champion}
        text = "".join(f"\n{label:<10}{value}" for label, value in lines.items() if value)
        return [
            *([self.drift.table()] if self.drift else []),
            f"{self.outcome.capitalize()}: {self.reason}{text}",
        ]


def published(registry: Registry, decision: Decision) -> RetrainResult:
    """Returns the result of a decision that was carried out, and brings the model's page up to date."""
    write_history(registry.folder)
    shared = RetrainResult.model_fields.keys() & Decision.model_fields.keys()
    return RetrainResult(**{name: getattr(decision, name) for name in shared}, model=registry.name)


def held(
    registry: Registry,
    champion: int | None,
    reason: str,
    override: str | None,
    dataset: str | None = None,
    drift: Drift | None = None,
) -> RetrainResult:
    """Records a hold that comes before any training: the champion stays until a person decides."""
    decision = Decision(
        outcome="held",
        reason=reason,
        champion=champion,
        previous=champion,
        dataset=dataset,
        drift=drift,
        override=override,
    )
    Decisions(registry).carry_out(decision)
    return published(registry, decision)


def promote_command(registry: Registry, run: str) -> str:
    """Returns the command with which a person promotes this run."""
    place = str(registry.workspace.store)
    return shlex.join(["scenelab", "promote", run, "--model", registry.name, "--workspace", place])


def as_reason(error: ExplainedError) -> str:
    """Returns an error's cause and fix as the reason of a hold."""
    return f"{error.cause} {error.fix[0].upper()}{error.fix[1:]}"
