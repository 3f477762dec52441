"""`scenelab retrain`: the source is read, and the champion is challenged if anything has changed."""

import time
from dataclasses import dataclass, field, replace
from pathlib import Path

from scenelab.jobs.retrain.challenge import Challenge
from scenelab.jobs.retrain.gate.data_checks import Limits
from scenelab.jobs.retrain.gate.decisions import Decisions
from scenelab.jobs.retrain.gate.restoring import LostChampionError, mend_if_damaged, restore_if_lost
from scenelab.jobs.retrain.gate.rule import Rule, validation_split
from scenelab.jobs.retrain.result import AFTER_THE_UPLOAD, RetrainResult, as_reason, held, promote_command
from scenelab.jobs.runs.run import ingest_for_training
from scenelab.pipeline.context import Context
from scenelab.pipeline.fetch.sources import StillArrivingError, source_name
from scenelab.pipeline.ingest.options import AS_FOUND, SourceOptions
from scenelab.pipeline.recipe import Recipe
from scenelab.pipeline.storage.users import in_use
from scenelab.pipeline.tracking.connection import reachable
from scenelab.pipeline.tracking.model_lookup import pinned
from scenelab.pipeline.tracking.registry import Registry


@dataclass(frozen=True)
class RetrainOptions:
    source: SourceOptions = AS_FOUND
    rule: Rule = field(default_factory=Rule)
    limits: Limits = field(default_factory=Limits)
    accept_data: bool = False
    """Go on despite changes in the data that would otherwise hold the retraining."""
    warm_start: bool = True
    student: Recipe | None = None
    """If there is one, it is the challenger, and the retraining's recipe trains its teacher."""


def retrain(
    context: Context, source: str | Path, model: str, recipe: Recipe, options: RetrainOptions
) -> RetrainResult:
    """Runs one retraining. Repeated after a kill, it resumes the same challenger."""
    validation_split(recipe)
    workspace = context.workspace
    quiet_since = None if options.accept_data else time.time() - 60 * options.limits.quiet_minutes
    with reachable(workspace):
        registry = Registry(workspace, model)
    with in_use(registry.folder, workspace.dataset(source_name(str(source)))), registry.locked():
        try:
            with reachable(workspace), registry.moving():
                restore_if_lost(registry)
                Decisions(registry).settle()
                mend_if_damaged(registry)
                version = registry.champion()
        except LostChampionError as error:
            return held(registry, None, as_reason(error), promote_command(registry, "RUN"))
        try:
            reading = replace(options.source, keep_download=True, quiet_since=quiet_since)
            dataset, _ = ingest_for_training(context, source, reading)
        except StillArrivingError as error:
            reason = f"the source is not quiet: {error.subject}: {error.cause}"
            return held(registry, version, reason, AFTER_THE_UPLOAD)
        if named := recipe.train.teacher:  # the contest must know which model it was
            recipe = recipe.changed({"train.teacher": pinned(workspace, named)})
        challenge = Challenge(context, registry, version, dataset, recipe, options.rule, options.warm_start)
        if options.student:
            challenge = replace(challenge, recipe=_student_of(recipe, options.student), teacher=recipe)
        return challenge.unchanged() or challenge.decide(options.limits, options.accept_data)


def _student_of(teacher: Recipe, student: Recipe) -> Recipe:
    """Gives the student its teacher's machines, and its splits, so that neither trains on the contest's."""
    shared = ("data.train_splits", "data.val_split", "execution.")
    return student.changed({key: value for key, value in teacher.flat().items() if key.startswith(shared)})
