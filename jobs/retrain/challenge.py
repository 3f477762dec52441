"""One version of the data against one champion: its checks, the challenger's training and the decision."""

import logging
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from scenelab.jobs.retrain.holds import ACCEPT_DATA, explained, held, promotion
from scenelab.jobs.retrain.result import RetrainResult, published
from scenelab.models.class_weights import ClassStatistics
from scenelab.models.errors import ExplainedError
from scenelab.models.labels import VOID
from scenelab.models.model import Model
from scenelab.pipeline.compute.placement import Workers, bounds
from scenelab.pipeline.data.datasets import Dataset
from scenelab.pipeline.promotion.common_classes import CommonClasses, listed
from scenelab.pipeline.promotion.contest import Contest
from scenelab.pipeline.promotion.data_checks import Accepted, Change, Limits
from scenelab.pipeline.promotion.decisions import (
    Decision,
    Decisions,
    challenger_name,
    champions,
    decisions_in,
    teacher_name,
)
from scenelab.pipeline.promotion.drift import Drift
from scenelab.pipeline.promotion.entries import TooFewImagesError, entries, reserves
from scenelab.pipeline.promotion.history import EXAMPLES_FILE
from scenelab.pipeline.promotion.photos import photos_of
from scenelab.pipeline.promotion.provenance import Provenance, Seen, Snapshot, provenance
from scenelab.pipeline.promotion.rule import Rule, Verdict, validation_split
from scenelab.pipeline.recipe import Recipe
from scenelab.pipeline.stats import class_statistics
from scenelab.pipeline.store.digests import digest
from scenelab.pipeline.store.users import in_use
from scenelab.pipeline.tracker.connection import reachable
from scenelab.pipeline.tracker.model_lookup import find_model
from scenelab.pipeline.tracker.registry import Registry
from scenelab.pipeline.training.run_folder import RunFolder, RunRecord

log = logging.getLogger(__name__)


class _Champion(NamedTuple):
    version: int
    model: Model
    provenance: Provenance


@dataclass(frozen=True)
class Challenge:
    registry: Registry
    version: int | None
    """The champion's."""
    dataset: Dataset
    recipe: Recipe
    rule: Rule
    warm_start: bool
    teacher: Recipe | None = None
    """Of a model that is trained first, and teaches the challenger."""

    @property
    def inputs(self) -> str:
        """A digest of all that the challenger follows from, apart from the champion."""
        recipes = [recipe.identity() for recipe in (self.recipe, self.teacher) if recipe]
        return digest([self.dataset.manifest.version, *recipes, *["afresh"] * (not self.warm_start)])

    def unchanged(self) -> RetrainResult | None:
        """A hold is never final, and a rejection only under its own rule."""
        if not (self.version and (last := self._last_contest())):
            return None
        when = f"the decision of {last.time:%Y-%m-%d %H:%M} UTC"
        has_reigned = last.run in {d.run for d in champions(decisions_in(self.registry.folder)).values()}
        if last.rule == self.rule and (has_reigned or last.outcome == "rejected"):
            reason = f"the data, the recipe and the rule are those of {when}."
        elif has_reigned:
            reason = f"the data and the recipe are those of {when}, and no rule takes a promotion back."
        else:
            return None
        return RetrainResult(
            outcome="unchanged",
            champion=self.version,
            reason=reason,
            dataset=self.dataset.reference,
            model=self.registry.name,
        )

    def decide(
        self, limits: Limits, accept_data: bool, fit: Callable[..., object], workers: Workers | None
    ) -> RetrainResult:
        """`fit` is `train`, with all but its run's own arguments."""
        workspace, dataset, recipe = self.registry.workspace, self.dataset, self.recipe
        engine, split, champion = recipe.execution.engine, validation_split(recipe), self._champion()
        statistics = class_statistics(dataset, recipe.data.train_splits, recipe.loss, engine)
        classes, drift = CommonClasses.same(dataset.manifest.classes), None
        hold = partial(held, self.registry, self.version, dataset=dataset.reference)
        if champion:
            classes, objections = self._check_data(champion, statistics, limits, accept_data)
            drift = Drift.between(champion.model.card.statistics, statistics, classes.renamed())
            log.info("%s", drift.summary())
            if not classes:
                reason = (
                    "none of the champion's classes is recognised in this data, so no contest is possible."
                )
                return hold(reason, promotion(self.registry, "RUN"), drift=drift)
            if objections:
                return hold(f"{'; '.join(objections)}.", ACCEPT_DATA, drift=drift)
        inherited = self._seen_by_parents()
        seen = Seen.of(photos_of(dataset, recipe.data.train_splits, engine)) | inherited
        seen |= champion.provenance.seen if champion else Seen()
        try:
            chosen = entries(dataset, split, seen, classes, engine)
        except TooFewImagesError as error:
            if champion is None:
                raise
            return hold(explained(error), promotion(self.registry, "RUN"), drift=drift)
        if champion:
            fewest = self.rule.min_class_images
            chosen += reserves(workspace, champion.model.card, chosen, seen, classes, fewest, engine)

        run, recipe = self._challenger(champion)
        teacher = teacher_name(self.registry.name, self.inputs)
        with in_use(workspace.run(run), *[workspace.run(teacher)] * bool(self.teacher)):
            if self.teacher:
                recipe = recipe.changed({"train.teacher": teacher})
                if RunFolder(workspace.run(run)).state() != "finished":
                    fit(workspace, dataset, self.teacher, teacher)
            fit(workspace, dataset, recipe, run, then_evaluated=len(chosen) * (2 if champion else 1))
            challenger, least = (
                Model.load(find_model(workspace, run)),
                bounds(workers)[0] if workers else None,
            )
            contest = Contest(
                challenger,
                champion.model if champion else None,
                chosen,
                classes,
                least,
                engine,
                recipe.execution.device,
            )
            verdict, examples = contest.decide(self.rule, run)
            if changes := classes.changes():
                verdict.reason += (
                    f" Only the classes that both models know are compared: {'; '.join(changes)}."
                )
            if champion and verdict.outcome == "promoted" and (doubt := _doubt(inherited, classes, champion)):
                verdict.outcome, verdict.reason = "held", f"{verdict.reason} {doubt}"
            if examples:
                examples.write(self.registry.folder / EXAMPLES_FILE)
            return self._carry_out(run, verdict, drift)

    def _champion(self) -> _Champion | None:
        if self.version is None:
            return None
        folder = find_model(workspace := self.registry.workspace, self.registry.uri(self.version))
        known = provenance(workspace, folder, self.recipe.execution.engine)
        return _Champion(self.version, Model.load(folder), known)

    def _check_data(
        self, champion: _Champion, statistics: ClassStatistics, limits: Limits, accept: bool
    ) -> tuple[CommonClasses, list[str]]:
        engine, path = self.recipe.execution.engine, self.registry.folder / "notes/accepted.json"
        now = Snapshot.of(self.dataset, self.recipe.data, statistics, engine)
        photos = photos_of(self.dataset, list(self.dataset.manifest.splits), engine)
        if accept:
            Accepted(champion=champion.version, data=now).write(path)
        change = checked = Change.between(champion.provenance.data, now, photos)
        if (accepted := Accepted.read_if_sound(path)) and accepted.champion == champion.version:
            checked = Change.between(accepted.data, now, photos)
        return change.classes, checked.objections(limits) if change.objections(limits) else []

    def _seen_by_parents(self) -> Seen:
        """By the models that the recipes name."""
        workspace, seen = self.registry.workspace, Seen()
        for name in [name for own in (self.recipe, self.teacher) if own for name in own.train.parents()]:
            seen |= provenance(workspace, find_model(workspace, name), self.recipe.execution.engine).seen
        return seen

    def _with_start(self, champion: _Champion | None) -> Recipe:
        """The champion, unless the recipe names its own start."""
        if champion is None or self.recipe.train.init_from or not self.warm_start:
            return self.recipe
        if champion.model.network.config.body() != self.recipe.model.body():
            log.info("The champion has another backbone, so the challenger does not start from it")
            return self.recipe
        if unknown := champion.provenance.seen.unknown:
            # If the champion has seen images of the contest, that then flatters the champion alone.
            log.warning(
                "The champion's data %s is gone, so the challenger does not start from it", unknown[0]
            )
            return self.recipe
        return self.recipe.changed({"train.init_from": self.registry.uri(champion.version)})

    def _challenger(self, champion: _Champion | None) -> tuple[str, Recipe]:
        """Its name follows from its inputs, so that a changed rule finds the finished run again."""
        recipe = self._with_start(champion)
        rival = champion.model.card.mlflow_run_id if champion and recipe != self.recipe else None
        run = challenger_name(self.registry.name, self.inputs, rival)
        if rival and (folder := RunFolder(self.registry.workspace.run(run))).has_progress():
            start = RunRecord.read(folder.record).recipe.train.init_from  # a restored champion's old number
            recipe = recipe.changed({"train.init_from": start})
        return run, recipe

    def _last_contest(self) -> Decision | None:
        last = Decisions(self.registry).last_retraining()
        return last if last and last.inputs == self.inputs else None

    def _carry_out(self, run: str, verdict: Verdict, drift: Drift | None) -> RetrainResult:
        registry, won = self.registry, verdict.outcome == "promoted"
        log.info(
            "The challenger %s", {"promoted": "wins", "rejected": "loses"}.get(verdict.outcome, "is held")
        )
        with reachable(registry.workspace), registry.moving():
            if registry.champion() != self.version:
                raise ExplainedError(
                    registry.name,
                    "its champion was changed while the challenger trained, so nothing is decided.",
                    "repeat the command, or wait for the next scheduled retraining.",
                )
            decision = Decision(
                outcome=verdict.outcome,
                reason=verdict.reason,
                champion=registry.register(run, verdict.reason) if won else self.version,
                previous=self.version,
                run=run,
                dataset=self.dataset.reference,
                inputs=self.inputs,
                rule=self.rule,
                verdict=verdict,
                drift=drift,
                override=promotion(registry, run) if verdict.outcome == "held" else None,
            )
            tracked = registry.tracker(run).run_id
            for key, value in (("outcome", decision.outcome), ("reason", decision.reason)):
                registry.client.set_tag(tracked, f"scenelab.{key}", value)
            registry.client.log_dict(tracked, decision.model_dump(mode="json"), "decision.json")
            Decisions(registry).carry_out(decision)
        return published(registry, decision)


def _doubt(inherited: Seen, classes: CommonClasses, champion: _Champion) -> str | None:
    """Why a contest that the challenger has won may still mislead."""
    if inherited.unknown:
        return (
            f"But its parent was trained on {inherited.unknown[0]}, which is gone and may hold these images."
        )
    if lost := [name for name in classes.members(VOID)[0] if champion.provenance.data.pixels[name]]:
        return f"But it has lost {listed(lost)}, which the champion labels."
    return None
