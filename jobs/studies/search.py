"""A search: its trials are trained and ranked on validation data, and none of them sees the test split."""

import logging
from dataclasses import replace
from typing import Any, Literal

from pydantic import BaseModel

from scenelab.jobs.studies.file import value_text
from scenelab.jobs.studies.plan import PlannedRun, Study
from scenelab.jobs.studies.runner import Setup, run_all
from scenelab.models.errors import ExplainedError, InputError
from scenelab.pipeline.context import Context
from scenelab.pipeline.data.datasets import Dataset
from scenelab.pipeline.reports.tables import Cell, Table
from scenelab.pipeline.tracking.run_folder import RunFolder
from scenelab.pipeline.train.loader import TrainingData

log = logging.getLogger(__name__)


class TrialResult(BaseModel):
    run: str
    settings: dict[str, Any]
    """The values of the searched keys."""
    status: Literal["finished", "stopped", "failed"]
    cause: str | None
    trained: float
    """The share of its training after which it was last scored."""
    mean_iou: float | None
    """On the validation split."""


def check_search(study: Study, runs: list[PlannedRun], dataset: Dataset) -> None:
    """Refuses a search that could not rank its trials on one validation split, or could not stop them."""
    recipes = [run.recipe for run in runs]
    if len({recipe.data.val_split for recipe in recipes}) > 1:
        raise InputError(study.name, "its trials are validated on different splits.", "move that key to set.")
    if not all(TrainingData.of(dataset, recipe.data).validation for recipe in recipes):
        raise InputError(
            dataset.name,
            "a search chooses on validation images, and the recipe has none that it does not train on.",
            "name such a split in data.val_split, or hold one out with `validation` in dataset.yaml.",
        )
    if study.stops_early and any(recipe.execution.engine == "local" for recipe in recipes):
        raise InputError(
            study.name,
            "early stopping needs Ray Tune, and the engine is `local`.",
            "leave the engine out, or write `early_stopping: false`.",
        )


def run_search(
    context: Context, setup: Setup, study: Study, runs: list[PlannedRun], stopped: list[str]
) -> list[TrialResult]:
    """Returns the trials, with the winner first. `stopped` names those that an earlier call has given up."""
    folders = {run.name: RunFolder(context.workspace.run(run.name)) for run in runs}
    given_up = frozenset(
        name for name in folders if study.stops_early and name in stopped and folders[name].scores()
    )
    failures: dict[str, str] = {}
    if missing := [run for run in runs if run.name not in given_up and not folders[run.name].is_complete()]:
        log.info("%d of the %d trials are still to do", len(missing), len(runs))
        searching = replace(setup, split=None, stops_early=study.stops_early, stopped=given_up)
        # A trial is stopped by the scores of all the others, so those that have ended take part too.
        failures = run_all(context, searching, runs if study.stops_early else missing)

    trials = [_result(run, study, folders[run.name], failures.get(run.name)) for run in runs]
    trials.sort(key=lambda trial: (trial.status == "failed", -trial.trained, -(trial.mean_iou or 0)))
    if trials[0].cause:
        raise ExplainedError(study.name, f"every trial failed, such as: {trials[0].cause}", "mend that.")
    return trials


def _result(run: PlannedRun, study: Study, folder: RunFolder, cause: str | None) -> TrialResult:
    scores = folder.scores()
    trained = max(scores, default=0)
    return TrialResult(
        run=run.name,
        settings=study.searched[run.variant],
        status="failed" if cause else "finished" if trained == 1 else "stopped",
        cause=cause,
        trained=trained,
        mean_iou=scores.get(trained),
    )


def trial_table(trials: list[TrialResult]) -> Table:
    """Returns a row for each trial, with its values as `--set` would take them."""
    rows: list[list[Cell]] = [
        [*map(value_text, trial.settings.values()), trial.status, f"{trial.trained:.0%}", trial.mean_iou]
        for trial in trials
    ]
    keys = [key.replace(".", ".\n") for key in trials[0].settings]  # so that five fit in a terminal
    return Table([*keys, "status", "trained", "validation\nmean IoU"], [rows])
