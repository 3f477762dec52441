"""`scenelab promote`, `rollback` and `restore`: the champion changes with no contest."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress

from scenelab.jobs.retrain.gate.decisions import Decision, Decisions
from scenelab.jobs.retrain.gate.restoring import LostChampionError, mend_if_damaged, restore_if_lost
from scenelab.jobs.retrain.result import RetrainResult, published
from scenelab.models.errors import InputError
from scenelab.models.model import Model
from scenelab.pipeline.storage.users import in_use
from scenelab.pipeline.storage.workspace import Workspace
from scenelab.pipeline.tracking.connection import reachable
from scenelab.pipeline.tracking.model_lookup import find_model
from scenelab.pipeline.tracking.registry import Registry


def promote(workspace: Workspace, run: str, model: str) -> RetrainResult:
    """Makes a finished run the champion."""
    card = Model.load(find_model(workspace, workspace.run(run).name)).card  # a damaged one is refused
    with (
        in_use(workspace.run(run)),
        _opened(workspace, model) as registry,
        registry.locked(),
        registry.moving(),
    ):
        with suppress(LostChampionError):  # this command is the way out
            restore_if_lost(registry)
        decisions = Decisions(registry)
        decisions.settle()
        reason = f"the run {run} was chosen by hand."
        previous = registry.champion()
        version = registry.register(run, reason)
        decision = Decision(
            outcome="promoted",
            reason=reason,
            champion=version,
            previous=previous,
            run=run,
            operating_point=card.operating_point,
        )
        decisions.carry_out(decision)
    return published(registry, decision)


def roll_back(workspace: Workspace, model: str, version: int | None = None) -> RetrainResult:
    """Makes `version` the champion, or else the one that the champion replaced.

    It does not wait for a retraining that is under way, which then declines to decide.
    """
    with _opened(workspace, model) as registry, registry.moving():
        restore_if_lost(registry)
        previous = registry.champion()
        champion = registry.roll_back(version)
        decision = Decision(
            outcome="rolled back",
            reason=f"version {previous} was withdrawn by hand.",
            champion=champion,
            previous=previous,
        )
        Decisions(registry).carry_out(decision)
    return published(registry, decision)


def restore(workspace: Workspace, model: str) -> RetrainResult:
    """Gives MLflow the model's versions and its champion again, if it has lost them."""
    with _opened(workspace, model) as registry, registry.moving():
        rebuilt = restore_if_lost(registry)
        decision = mend_if_damaged(registry) or rebuilt
        champion = registry.champion()
    if champion is None:
        raise InputError(model, "this model has never had a champion.", "check its name and the workspace.")
    if decision is None:
        reason = "MLflow has this model's champion."
        return RetrainResult(outcome="unchanged", champion=champion, reason=reason, model=model)
    return published(registry, decision)


@contextmanager
def _opened(workspace: Workspace, model: str) -> Iterator[Registry]:
    """Yields the registered model, which `gc` leaves alone meanwhile. An outage of MLflow is explained."""
    with in_use(workspace.model(model)), reachable(workspace):
        yield Registry(workspace, model)
