"""When the evidence is incomplete, the champion stays, and a person is told why and how to override it."""

import shlex

from scenelab.jobs.retrain.gate.decisions import Decision, Decisions
from scenelab.jobs.retrain.gate.drift import Drift
from scenelab.jobs.retrain.result import RetrainResult, published
from scenelab.models.errors import ExplainedError
from scenelab.pipeline.tracking.registry import Registry

ACCEPT_DATA = "the same `scenelab retrain`, once, with --accept-data"
AFTER_THE_UPLOAD = "the same `scenelab retrain` when the upload has ended, with --quiet-minutes 0"


def held(
    registry: Registry,
    champion: int | None,
    reason: str,
    override: str | None,
    dataset: str | None = None,
    drift: Drift | None = None,
) -> RetrainResult:
    """Records a hold that comes before any training."""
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


def promotion(registry: Registry, run: str) -> str:
    place = str(registry.workspace.store)
    return shlex.join(["scenelab", "promote", run, "--model", registry.name, "--workspace", place])


def explained(error: ExplainedError) -> str:
    return f"{error.cause} {error.fix[0].upper()}{error.fix[1:]}"
