"""One version of the data against one champion: its checks, the challenger's training and the decision."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial

from scenelab.jobs.retrain.gate.common_classes import CommonClasses
from scenelab.jobs.retrain.gate.contest import Contest, OtherPhotosError, Task
from scenelab.jobs.retrain.gate.data_checks import Accepted, Change, Limits
from scenelab.jobs.retrain.gate.decisions import (
    ACCEPTED_FILE,
    Decision,
    Decisions,
    challenger_name,
    champions,
    decisions_in,
    last_contest,
    teacher_name,
    winning_verdict,
)
from scenelab.jobs.retrain.gate.drift import Drift
from scenelab.jobs.retrain.gate.entries import Entry, TooFewImagesError, entries
from scenelab.jobs.retrain.gate.gate import Baseline, Champion, Gate
from scenelab.jobs.retrain.gate.history import EXAMPLES_FILE
from scenelab.jobs.retrain.gate.rule import Rule, Verdict, judge, validation_split
from scenelab.jobs.retrain.result import (
    ACCEPT_DATA,
    RetrainResult,
    as_reason,
    held,
    promote_command,
    published,
)
from scenelab.models.errors import ExplainedError
from scenelab.models.images.labels import VOID
from scenelab.models.inference.verdicts import Goal
from scenelab.models.model import Model
from scenelab.pipeline.context import Context
from scenelab.pipeline.data.class_counts import class_statistics
from scenelab.pipeline.data.datasets import Dataset
from scenelab.pipeline.data.photo_index import IndexedPhoto, photos_of
from scenelab.pipeline.evaluate.threshold import background_for, choose_threshold
from scenelab.pipeline.provenance.record import Seen, Snapshot, provenance
from scenelab.pipeline.recipe import Recipe
from scenelab.pipeline.scores.risk_control import TooFewExamplesError
from scenelab.pipeline.storage.digests import digest
from scenelab.pipeline.storage.users import in_use
from scenelab.pipeline.tracking.connection import reachable
from scenelab.pipeline.tracking.model_lookup import find_model
from scenelab.pipeline.tracking.registry import MODEL_TAG, Registry
from scenelab.pipeline.tracking.run_folder import RunFolder, RunRecord
from scenelab.pipeline.train.stage import TrainOptions, train

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Challenge:
    context: Context
    registry: Registry
    version: int | None
    """The champion's version, if there is one."""
    dataset: Dataset
    recipe: Recipe
    rule: Rule
    warm_start: bool
    teacher: Recipe | None = None
    """The recipe of a model that is trained first, and teaches the challenger."""

    @property
    def inputs(self) -> str:
        """A digest of all that the challenger follows from, apart from the champion."""
        recipes = [recipe.identity() for recipe in (self.recipe, self.teacher) if recipe]
        start = [] if self.warm_start else ["afresh"]
        return digest([self.dataset.manifest.version, *recipes, *start])

    def unchanged(self) -> RetrainResult | None:
        """Returns a result if the last contest had the same inputs, and its decision is final.

        A hold is never final, and a rejection only under the rule that made it.
        """
        history = decisions_in(self.registry.folder)
        last = last_contest(history)
        if not (self.version and last and last.inputs == self.inputs):
            return None
        when = f"the decision of {last.time:%Y-%m-%d %H:%M} UTC"
        has_reigned = last.run in {d.run for d in champions(history).values()}
        if last.rule == self.rule and (has_reigned or last.outcome == "rejected"):
            reason = f"the data, the recipe and the rule are those of {when}."
        elif has_reigned:
            reason = f"the data and the recipe are those of {when}, and no rule takes a promotion back."
        else:
            return None
        made = champions(history).get(self.version)
        goal = made.operating_point.goal if made and made.operating_point else None
        if made and self.rule.goal not in (None, goal):
            reason += f" For this goal, run `scenelab threshold` on {made.run}, and promote that again."
        return RetrainResult(
            outcome="unchanged",
            champion=self.version,
            reason=reason,
            dataset=self.dataset.reference,
            model=self.registry.name,
        )

    def decide(self, limits: Limits, accept_data: bool) -> RetrainResult:
        """Checks the data, trains the challenger, holds the contest and records its outcome."""
        context = self.context
        dataset = self.dataset
        recipe = self.recipe
        split = validation_split(recipe)
        inherited = self._seen_by_parents()
        seen = Seen.of(photos_of(context, dataset, recipe.data.train_splits)) | inherited
        champion = self._champion()
        if champion is None:
            return self._decide_first(split, seen)

        statistics = class_statistics(context, dataset, recipe.data.train_splits, recipe.loss)
        now = Snapshot.of(context, dataset, recipe.data, statistics)
        photos = photos_of(context, dataset, list(dataset.manifest.splits))
        change = Change.between(champion.provenance.data, now, photos)
        classes = change.classes
        drift = Drift.between(champion.model.card.statistics, statistics, classes.renamed())
        log.info("%s", drift.summary())
        hold = partial(held, self.registry, self.version, dataset=dataset.reference, drift=drift)
        contest = Contest(context, champion.model, classes, self._task(champion, classes))
        gate = Gate(context.workspace, champion, dataset, split, change, contest)
        seen |= champion.provenance.seen
        chosen, obstacle = _contestable(gate, seen)
        if accept_data:
            accepted = Accepted(champion=champion.version, data=now, levels=dataset.manifest.levels)
            accepted.write(self.registry.folder / ACCEPTED_FILE)
        baseline, objections = self._baseline(gate, photos, chosen, limits)
        if objections and classes:
            return hold(f"{'; '.join(objections)}.", ACCEPT_DATA)
        if obstacle:
            return hold(obstacle, promote_command(self.registry, "RUN"))

        with self._trained(champion, len(chosen)) as (run, challenger):
            verdict = gate.verdict(challenger, seen, chosen, baseline, self.rule)
            if changes := classes.changes():
                verdict.reason += (
                    f" Only the classes that both models know are compared: {'; '.join(changes)}."
                )
            if verdict.outcome == "promoted" and inherited.unknown:
                verdict.outcome = "held"
                verdict.reason += (
                    f" But its parent was trained on {inherited.unknown[0]}, "
                    "which is gone and may hold these images."
                )
            if verdict.outcome != "promoted" and (note := contest.champions_goal(chosen)):
                verdict.reason += f" {note}"
            contest.examples(challenger, chosen, run).write(self.registry.folder / EXAMPLES_FILE)
            return self._carry_out(run, challenger, verdict, drift)

    def _decide_first(self, split: str, seen: Seen) -> RetrainResult:
        """Trains and judges a model's first challenger, which has no champion to beat."""
        classes = CommonClasses.same(self.dataset.manifest.classes)
        chosen = entries(self.context, self.dataset, split, seen, classes)
        if task := self._task(None, classes):
            task.require(chosen, f"{split} of {self.dataset.name}")
        with self._trained(None, len(chosen)) as (run, challenger):
            counts = Contest(self.context, None, classes).of_challenger(challenger, chosen)
            return self._carry_out(run, challenger, judge(counts, None, classes.names(), self.rule), None)

    @contextmanager
    def _trained(self, champion: Champion | None, then_evaluated: int) -> Iterator[tuple[str, Model]]:
        """Trains the challenger, and yields its run and its model. `gc` spares them until the block ends."""
        workspace = self.registry.workspace
        run, recipe = self._challenger(champion)
        teacher = teacher_name(self.registry.name, self.inputs)
        tags = {MODEL_TAG: self.registry.name}
        runs = [run, teacher] if self.teacher else [run]
        with in_use(*map(workspace.run, runs)):
            if self.teacher:
                recipe = recipe.changed({"train.teacher": teacher})
                if RunFolder(workspace.run(run)).state() != "finished":
                    train(self.context, self.dataset, self.teacher, teacher, TrainOptions(tags))
            train(self.context, self.dataset, recipe, run, TrainOptions(tags, then_evaluated))
            if goal := self._goal(champion):
                choose_threshold(self.context, run, self.dataset, validation_split(recipe), goal)
            yield run, Model.load(find_model(workspace, run))

    def _goal(self, champion: Champion | None) -> Goal | None:
        """Returns the rule's, or else the champion's, so that a promotion never ends the verdicts."""
        point = champion.model.card.operating_point if champion else None
        return self.rule.goal or (point.goal if point else None)

    def _task(self, champion: Champion | None, classes: CommonClasses) -> Task | None:
        if not (goal := self._goal(champion)):
            return None
        statistics = class_statistics(self.context, self.dataset, self.recipe.data.train_splits)
        return Task(goal, classes.of_new[background_for(statistics, self.dataset)])

    def _champion(self) -> Champion | None:
        if self.version is None:
            return None
        folder = find_model(self.registry.workspace, self.registry.uri(self.version))
        known = provenance(self.context, folder)
        verdict = winning_verdict(decisions_in(self.registry.folder), self.registry.runs()[self.version])
        return Champion(self.version, Model.load(folder), known, verdict)

    def _baseline(
        self, gate: Gate, photos: list[IndexedPhoto], chosen: list[Entry], limits: Limits
    ) -> tuple[Baseline, list[str]]:
        """Returns the accepted data if the new data resembles it, or else the champion's, and objections."""
        accepted = Accepted.read_if_sound(self.registry.folder / ACCEPTED_FILE)
        to_accepted: list[str] = []
        if accepted and accepted.champion == self.version:
            baseline = gate.accepted_baseline(accepted, photos)
            to_accepted = gate.objections(baseline, chosen, limits)
            if not to_accepted:
                return baseline, []
        baseline = gate.champions_baseline()
        to_champions = gate.objections(baseline, chosen, limits)
        if not to_champions:
            return baseline, []
        return baseline, to_accepted or to_champions

    def _seen_by_parents(self) -> Seen:
        """Returns the photos that the recipes' starts and teachers were trained on."""
        seen = Seen()
        for recipe in filter(None, (self.recipe, self.teacher)):
            for name in recipe.train.parents():
                seen |= provenance(self.context, find_model(self.registry.workspace, name)).seen
        return seen

    def _with_start(self, champion: Champion | None) -> Recipe:
        """Returns the recipe with the champion as its start, unless it names a start or cannot use that."""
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

    def _challenger(self, champion: Champion | None) -> tuple[str, Recipe]:
        """Returns its run and recipe. The name follows from its inputs, so a changed rule finds it again."""
        recipe = self._with_start(champion)
        rival = champion.model.card.mlflow_run_id if champion and recipe != self.recipe else None
        run = challenger_name(self.registry.name, self.inputs, rival)
        folder = RunFolder(self.registry.workspace.run(run))
        if rival and folder.has_progress():
            start = RunRecord.read(folder.record).recipe.train.init_from  # a restored champion's old number
            recipe = recipe.changed({"train.init_from": start})
        return run, recipe

    def _carry_out(self, run: str, challenger: Model, verdict: Verdict, drift: Drift | None) -> RetrainResult:
        """Records the contest's decision, and moves the alias if the challenger has won."""
        registry = self.registry
        won = verdict.outcome == "promoted"
        log.info(
            "The challenger %s", {"promoted": "wins", "rejected": "loses"}.get(verdict.outcome, "is held")
        )
        override = ACCEPT_DATA if verdict.doubts_labels else promote_command(registry, run)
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
                operating_point=challenger.operating_point,
                dataset=self.dataset.reference,
                inputs=self.inputs,
                rule=self.rule,
                verdict=verdict,
                drift=drift,
                override=override if verdict.outcome == "held" else None,
            )
            tracked = registry.tracker(run).run_id
            registry.client.set_tag(tracked, "scenelab.outcome", decision.outcome)
            registry.client.set_tag(tracked, "scenelab.reason", decision.reason)
            registry.client.log_dict(tracked, decision.model_dump(mode="json"), "decision.json")
            Decisions(registry).carry_out(decision)
        return published(registry, decision)


def _contestable(gate: Gate, seen: Seen) -> tuple[list[Entry], str | None]:
    """Returns the images of the contest, or else none and the reason why no contest is possible."""
    classes = gate.change.classes
    if not classes:
        return [], "none of the champion's classes is recognised in this data, so no contest is possible."
    task = gate.contest.task
    if task and task.background == VOID:
        return [], "the champion does not know this data's background, so no contest is possible."
    try:
        chosen = entries(gate.contest.context, gate.dataset, gate.split, seen, classes)
        if task:
            task.require(chosen, f"{gate.split} of {gate.dataset.name}")
        gate.contest.of_champion(chosen)
    except (TooFewImagesError, TooFewExamplesError) as error:
        return [], as_reason(error)
    except OtherPhotosError as error:
        return [], f"the champion cannot label {error.subject}, so no contest is possible: {error.cause}"
    return chosen, None
