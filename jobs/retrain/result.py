"""What a command that may move the alias `champion` returns."""

from typing import Literal

from scenelab.jobs.retrain.gate.decisions import Decision
from scenelab.jobs.retrain.gate.drift import Drift
from scenelab.jobs.retrain.gate.history import write_history
from scenelab.jobs.retrain.gate.rule import Verdict
from scenelab.pipeline.reports.result import Result
from scenelab.pipeline.reports.tables import Table
from scenelab.pipeline.tracking.registry import Registry


class RetrainResult(Result):
    outcome: Literal["unchanged", "promoted", "rejected", "held", "rolled back", "restored"]
    champion: int | None
    reason: str
    run: str | None = None
    dataset: str | None = None
    verdict: Verdict | None = None
    drift: Drift | None = None
    model: str = ""
    """The registered model's name."""
    override: str | None = None
    """Of a hold, the command with which a person lets the data or the challenger through."""

    def parts(self) -> list[str | Table]:
        champion = f"version {self.champion}, as models:/{self.model}@champion" if self.champion else "none"
        lines = {"Override:": self.override, "Run:": self.run, "Champion:": champion}
        text = "".join(f"\n{label:<10}{value}" for label, value in lines.items() if value)
        return [
            *([self.drift.table()] if self.drift else []),
            f"{self.outcome.capitalize()}: {self.reason}{text}",
        ]


def published(registry: Registry, decision: Decision) -> RetrainResult:
    """For a decision that has been carried out. It also brings the model's page up to date."""
    write_history(registry.folder)
    shared = RetrainResult.model_fields.keys() & Decision.model_fields.keys()
    return RetrainResult(**{name: getattr(decision, name) for name in shared}, model=registry.name)
