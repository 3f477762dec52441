"""`scenelab retrain`, `promote` and `rollback`: what moves the alias `champion`."""

import logging
from collections.abc import Callable
from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from scenelab.models.errors import ExplainedError
from scenelab.models.model import Model, ModelCard
from scenelab.models.stored import CARD_FILE
from scenelab.pipeline.datasets import Dataset
from scenelab.pipeline.formats.base import EVERYTHING, Selection
from scenelab.pipeline.ingest import ingest
from scenelab.pipeline.mlflow_store import reachable
from scenelab.pipeline.promotion.contest import count, unseen_images
from scenelab.pipeline.promotion.decisions import Decision, Decisions
from scenelab.pipeline.promotion.drift import Drift
from scenelab.pipeline.promotion.registry import Registry
from scenelab.pipeline.promotion.rule import Rule, Verdict, judge, validation_split
from scenelab.pipeline.recipe import Recipe
from scenelab.pipeline.runs import find_model, trained_on
from scenelab.pipeline.sharding import digest
from scenelab.pipeline.sources import source_name
from scenelab.pipeline.stats import class_statistics
from scenelab.pipeline.train import settle_workers, train
from scenelab.pipeline.training.placement import Workers, bounds
from scenelab.pipeline.training.progress import Step
from scenelab.pipeline.workspace import Workspace, checked_name

log = logging.getLogger(__name__)


class RetrainResult(BaseModel):
    outcome: Literal["unchanged", "promoted", "rejected", "rolled back"]
    champion: int | None
    reason: str
    run: str | None = None
    dataset: str | None = None
    verdict: Verdict | None = None
    drift: Drift | None = None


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
) -> RetrainResult:
    """One tick. Repeated after a kill, it resumes the same challenger."""
    split, rule = validation_split(recipe), rule or Rule()
    with reachable(workspace):
        registry = Registry(workspace, model)
    with registry.locked():
        decisions = Decisions(registry)
        with reachable(workspace):
            decisions.settle()
            version = registry.champion()
        if workers or recipe.execution.device == "gpu":
            settle_workers(workspace, recipe, workers)
        name = source_name(str(source))
        ingested = ingest(
            workspace, source, name, format, selection, dataset_yaml, skip_bad, keep_download=True
        )
        dataset = Dataset.open(workspace, f"{name}@{ingested.version}")
        known = [digest([ingested.version, one.identity()]) for one in (recipe, recipe.plain())]
        if version and (last := decisions.last_retraining()) and last.inputs in known:
            reason = f"the data and the recipe are those of the decision of {last.time:%Y-%m-%d %H:%M} UTC."
            return RetrainResult(
                outcome="unchanged", champion=version, reason=reason, dataset=dataset.reference
            )

        champion = Model.load(find_model(workspace, registry.uri(version))) if version else None
        if champion and champion.network.config.upsampling == recipe.plain().model.upsampling:
            recipe = _keeping_network(recipe, champion)
        inputs = digest([ingested.version, recipe.identity()])
        statistics, drift = class_statistics(dataset, recipe.data.train_splits, recipe.loss), None
        if champion and version:
            log.info("%s", (drift := Drift.between(champion.card.statistics, statistics)).summary())
            recipe = _from_champion(recipe, champion, registry.uri(version))
        chosen = unseen_images(workspace, dataset, split, _trained_on(workspace, dataset, recipe, champion))

        run = f"{model}-{digest([inputs, champion and champion.card.mlflow_run_id])[:8]}"
        trained = train(workspace, dataset, recipe, run, workers, on_step, {"scenelab.model": model})
        images, classes = dataset.images([split]), ingested.classes
        least = bounds(workers)[0] if workers else None
        ours = count(Model.load(find_model(workspace, run)), images, chosen, classes, least)
        verdict = judge(
            ours, count(champion, images, chosen, classes, least) if champion else None, classes, rule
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
        return _result(decision)


def promote(workspace: Workspace, run: str, model: str) -> RetrainResult:
    """Makes a finished run the champion, with no contest."""
    find_model(workspace, checked_name(run))
    with reachable(workspace), (registry := Registry(workspace, model)).locked(), registry.moving():
        (decisions := Decisions(registry)).settle()
        reason, previous = f"the run {run} was chosen by hand.", registry.champion()
        version = registry.register(run, reason)
        decision = Decision(outcome="promoted", reason=reason, champion=version, previous=previous, run=run)
        decisions.carry_out(decision)
    return _result(decision)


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
    return _result(decision)


def _check_same_champion(registry: Registry, version: int | None) -> None:
    if registry.champion() != version:
        raise ExplainedError(
            registry.name,
            "its champion was changed while the challenger trained, so nothing is decided.",
            "repeat the command, or wait for the next tick.",
        )


def _keeping_network(recipe: Recipe, champion: Model) -> Recipe:
    """A schedule that began when `default` was `resnet18` must not start to serve a larger network."""
    if (suited := recipe.starting_from(champion.network.config)) != recipe:
        log.info(
            "To suit the champion, the settings go on top of `resnet18`. Set model.backbone to change it"
        )
    return suited


def _from_champion(recipe: Recipe, champion: Model, uri: str) -> Recipe:
    """With other classes, the training then takes only its backbone."""
    if champion.network.config.body() != recipe.model.body():
        log.info("The champion has another backbone, so the challenger does not start from it")
        return recipe
    return recipe.model_copy(update={"train": recipe.train.model_copy(update={"init_from": uri})})


def _trained_on(
    workspace: Workspace, dataset: Dataset, recipe: Recipe, champion: Model | None
) -> list[tuple[str, str]]:
    """All that either model, or any that they descend from, has seen or is about to."""
    earlier = trained_on(workspace, champion.card) if champion else []
    if start := recipe.train.init_from:
        earlier += trained_on(workspace, ModelCard.read(find_model(workspace, start) / CARD_FILE))
    return list(dict.fromkeys([*earlier, *((dataset.reference, s) for s in recipe.data.train_splits)]))


def _result(decision: Decision) -> RetrainResult:
    return RetrainResult(**{name: getattr(decision, name) for name in RetrainResult.model_fields})
