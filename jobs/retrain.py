"""`scenelab retrain`, `promote` and `rollback`: what moves the alias `champion`."""

import logging
from collections.abc import Callable
from pathlib import Path
from typing import Literal

from scenelab.models.errors import ExplainedError
from scenelab.models.model import Model, ModelCard
from scenelab.models.stored import CARD_FILE
from scenelab.pipeline.compute.placement import Workers, bounds
from scenelab.pipeline.compute.trainers import Trainers
from scenelab.pipeline.data.datasets import Dataset
from scenelab.pipeline.fetch.sources import source_name
from scenelab.pipeline.formats.base import EVERYTHING, Selection
from scenelab.pipeline.ingest import ingest
from scenelab.pipeline.promotion.contest import count, unseen_images
from scenelab.pipeline.promotion.decisions import Decision, Decisions
from scenelab.pipeline.promotion.drift import Drift
from scenelab.pipeline.promotion.rule import Rule, Verdict, judge, validation_split
from scenelab.pipeline.recipe import Recipe
from scenelab.pipeline.reports.result import Result
from scenelab.pipeline.reports.tables import Table
from scenelab.pipeline.stats import class_statistics
from scenelab.pipeline.store.digests import digest
from scenelab.pipeline.tracker.connection import reachable
from scenelab.pipeline.tracker.model_lookup import find_model, trained_on
from scenelab.pipeline.tracker.registry import Registry
from scenelab.pipeline.train import train
from scenelab.pipeline.training.progress import Step
from scenelab.pipeline.workspace import Workspace, checked_name

log = logging.getLogger(__name__)


class RetrainResult(Result):
    outcome: Literal["unchanged", "promoted", "rejected", "rolled back"]
    champion: int | None
    reason: str
    run: str | None = None
    dataset: str | None = None
    verdict: Verdict | None = None
    drift: Drift | None = None
    model: str = ""
    """The registered model's name."""

    def parts(self) -> list[str | Table]:
        lines = [
            f"{self.outcome.capitalize()}: {self.reason}",
            *([f"Run:      {self.run}"] if self.run else []),
        ]
        lines.append(f"Champion: version {self.champion}, as models:/{self.model}@champion")
        return [*([self.drift.table()] if self.drift else []), "\n".join(lines)]


def retrain(
    workspace: Workspace,
    source: str | Path,
    model: str,
    recipe: Recipe,
    rule: Rule | None = None,
    workers: Workers | None = None,
    on_step: Callable[[Step], None] = lambda step: None,
    format: str | None = None,
    selection: Selection = EVERYTHING,
    dataset_yaml: Path | None = None,
    skip_bad: bool = False,
    on_embedded: Callable[[int, int], None] = lambda done, total: None,
) -> RetrainResult:
    """One retraining. Repeated after a kill, it resumes the same challenger."""
    split, rule = validation_split(recipe), rule or Rule()
    engine = recipe.execution.engine
    with reachable(workspace):
        registry = Registry(workspace, model)
    with registry.locked():
        decisions = Decisions(registry)
        with reachable(workspace):
            decisions.settle()
            version = registry.champion()
        if workers or recipe.execution.device == "gpu":
            Trainers.choose(workspace, recipe.execution, workers)  # to refuse them before any work
        name = source_name(str(source))
        ingested = ingest(
            workspace,
            source,
            name,
            format,
            selection,
            dataset_yaml,
            skip_bad,
            keep_download=True,
            engine=engine,
        )
        dataset = Dataset.open(workspace, f"{name}@{ingested.version}")
        inputs = digest([ingested.version, recipe.identity()])
        if version and (last := decisions.last_retraining()) and last.inputs == inputs:
            reason = f"the data and the recipe are those of the decision of {last.time:%Y-%m-%d %H:%M} UTC."
            return RetrainResult(
                outcome="unchanged", champion=version, reason=reason, dataset=dataset.reference, model=model
            )

        champion = Model.load(find_model(workspace, registry.uri(version))) if version else None
        # A challenger with a start of its own is the same whatever the champion.
        rival = champion.card.mlflow_run_id if champion and not recipe.train.init_from else None
        statistics, drift = class_statistics(dataset, recipe.data.train_splits, recipe.loss, engine), None
        if champion and version:
            log.info("%s", (drift := Drift.between(champion.card.statistics, statistics)).summary())
            recipe = _from_champion(recipe, champion, registry.uri(version))
        chosen = unseen_images(
            workspace, dataset, split, _trained_on(workspace, dataset, recipe, champion), engine
        )

        run = f"{model}-{digest([inputs, rival])[:8]}"
        trained = train(
            workspace,
            dataset,
            recipe,
            run,
            workers,
            on_step,
            {"scenelab.model": model},
            on_embedded=on_embedded,
            then_evaluated=len(chosen) * (2 if champion else 1),
        )
        images, classes = dataset.images([split]), ingested.classes
        least = bounds(workers)[0] if workers else None
        ours = count(Model.load(find_model(workspace, run)), images, chosen, classes, least, engine)
        verdict = judge(
            ours, count(champion, images, chosen, classes, least, engine) if champion else None, classes, rule
        )
        log.info("The challenger %s", "wins" if (won := verdict.outcome == "promoted") else "loses")
        with reachable(workspace), registry.moving():
            _check_same_champion(registry, version)
            decision = Decision(
                outcome=verdict.outcome,
                reason=verdict.reason,
                champion=registry.register(run, verdict.reason) if won else version,
                previous=version,
                run=run,
                dataset=dataset.reference,
                inputs=inputs,
                rule=rule,
                verdict=verdict,
                drift=drift,
            )
            for key, value in (("outcome", decision.outcome), ("reason", decision.reason)):
                registry.client.set_tag(trained.mlflow_run_id, f"scenelab.{key}", value)
            registry.client.log_dict(trained.mlflow_run_id, decision.model_dump(mode="json"), "decision.json")
            decisions.carry_out(decision)
        return _result(decision, model)


def promote(workspace: Workspace, run: str, model: str) -> RetrainResult:
    """Makes a finished run the champion, with no contest."""
    find_model(workspace, checked_name(run))
    with reachable(workspace), (registry := Registry(workspace, model)).locked(), registry.moving():
        (decisions := Decisions(registry)).settle()
        reason, previous = f"the run {run} was chosen by hand.", registry.champion()
        version = registry.register(run, reason)
        decision = Decision(outcome="promoted", reason=reason, champion=version, previous=previous, run=run)
        decisions.carry_out(decision)
    return _result(decision, model)


def roll_back(workspace: Workspace, model: str, version: int | None = None) -> RetrainResult:
    """To `version`, or else to the one that the champion replaced.

    It does not wait for a retraining that is under way, which then declines to decide.
    """
    with reachable(workspace), (registry := Registry(workspace, model)).moving():
        previous, champion = registry.champion(), registry.roll_back(version)
    decision = Decision(
        outcome="rolled back",
        reason=f"version {previous} was withdrawn by hand.",
        champion=champion,
        previous=previous,
    )
    Decisions(registry).carry_out(decision)
    return _result(decision, model)


def _check_same_champion(registry: Registry, version: int | None) -> None:
    if registry.champion() != version:
        raise ExplainedError(
            registry.name,
            "its champion was changed while the challenger trained, so nothing is decided.",
            "repeat the command, or wait for the next scheduled retraining.",
        )


def _from_champion(recipe: Recipe, champion: Model, uri: str) -> Recipe:
    """Unless the recipe names its own start. With other classes, the training takes only the backbone."""
    if recipe.train.init_from:
        return recipe
    if champion.network.config.body() != recipe.model.body():
        log.info("The champion has another backbone, so the challenger does not start from it")
        return recipe
    return recipe.changed({"train.init_from": uri})


def _trained_on(
    workspace: Workspace, dataset: Dataset, recipe: Recipe, champion: Model | None
) -> list[tuple[str, str]]:
    """All that either model, or any that they descend from, has seen or is about to."""
    earlier = trained_on(workspace, champion.card) if champion else []
    if start := recipe.train.init_from:
        earlier += trained_on(workspace, ModelCard.read(find_model(workspace, start) / CARD_FILE))
    return list(dict.fromkeys([*earlier, *((dataset.reference, s) for s in recipe.data.train_splits)]))


def _result(decision: Decision, model: str) -> RetrainResult:
    shared = RetrainResult.model_fields.keys() & Decision.model_fields.keys()
    return RetrainResult(**{name: getattr(decision, name) for name in shared}, model=model)
