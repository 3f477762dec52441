"""`scenelab retrain`: the source is read, and the champion is challenged if anything has changed."""

import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

from scenelab.jobs.retrain.challenge import Challenge
from scenelab.jobs.retrain.holds import AFTER_THE_UPLOAD, explained, held, promotion
from scenelab.jobs.retrain.result import RetrainResult
from scenelab.pipeline.compute.placement import Workers
from scenelab.pipeline.compute.trainers import Trainers
from scenelab.pipeline.data.datasets import Dataset
from scenelab.pipeline.fetch.arrivals import StillArrivingError
from scenelab.pipeline.fetch.sources import source_name
from scenelab.pipeline.formats.base import EVERYTHING, Selection
from scenelab.pipeline.ingest import ingest
from scenelab.pipeline.promotion.data_checks import Limits
from scenelab.pipeline.promotion.decisions import Decisions
from scenelab.pipeline.promotion.restoring import LostChampionError, mend_if_damaged, restore_if_lost
from scenelab.pipeline.promotion.rule import Rule, validation_split
from scenelab.pipeline.recipe import Recipe
from scenelab.pipeline.store.users import in_use
from scenelab.pipeline.tracker.connection import reachable
from scenelab.pipeline.tracker.model_lookup import pinned
from scenelab.pipeline.tracker.registry import MODEL_TAG, Registry
from scenelab.pipeline.train import train
from scenelab.pipeline.training.progress import Step
from scenelab.pipeline.workspace import Workspace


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
    limits: Limits | None = None,
    accept_data: bool = False,
    warm_start: bool = True,
    student: Recipe | None = None,
    on_taught: Callable[[int, int], None] = lambda done, total: None,
) -> RetrainResult:
    """One retraining. Repeated after a kill, it resumes the same challenger.

    With a `student`, that is the challenger, and `recipe` trains its teacher.
    """
    validation_split(recipe)
    limits, name, engine = limits or Limits(), source_name(str(source)), recipe.execution.engine
    quiet_since = None if accept_data else time.time() - 60 * limits.quiet_minutes
    with reachable(workspace):
        registry = Registry(workspace, model)
    with in_use(registry.folder, workspace.dataset(name)), registry.locked():
        try:
            with reachable(workspace), registry.moving():
                restore_if_lost(registry)
                Decisions(registry).settle()
                mend_if_damaged(registry)
                version = registry.champion()
        except LostChampionError as error:
            return held(registry, None, explained(error), promotion(registry, "RUN"))
        if workers or recipe.execution.device == "gpu":
            Trainers.choose(workspace, recipe.execution, workers)  # to refuse them before any work
        try:
            reading = format, selection, dataset_yaml, skip_bad
            ingested = ingest(
                workspace, source, name, *reading, keep_download=True, engine=engine, quiet_since=quiet_since
            )
        except StillArrivingError as error:
            return held(
                registry,
                version,
                f"the source is not quiet: {error.subject}: {error.cause}",
                AFTER_THE_UPLOAD,
            )
        dataset = Dataset.open(workspace, f"{name}@{ingested.version}")
        fit = partial(
            train,
            workers=workers,
            on_step=on_step,
            tags={MODEL_TAG: model},
            on_embedded=on_embedded,
            on_taught=on_taught,
        )
        if named := recipe.train.teacher:  # the contest must know which model it was
            recipe = recipe.changed({"train.teacher": pinned(workspace, named)})
        challenger, teacher = (_beside(student, recipe), recipe) if student else (recipe, None)
        challenge = Challenge(registry, version, dataset, challenger, rule or Rule(), warm_start, teacher)
        return challenge.unchanged() or challenge.decide(limits, accept_data, fit, workers)


def _beside(student: Recipe, teacher: Recipe) -> Recipe:
    """On its teacher's splits, so that neither trains on the images of the contest, and on its machines."""
    shared = ("data.train_splits", "data.val_split", "execution.")
    return student.changed({key: value for key, value in teacher.flat().items() if key.startswith(shared)})
