"""A search: its trials are trained and ranked on validation data, and none of them sees the test split."""

import logging
import math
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

PAUSES = 0.1, 0.3  # shares of the training
REDUCTION = 3  # at each pause, one in so many trials goes on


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
    """Refuses a search that could not rank its trials on one validation split."""
    recipes = [run.recipe for run in runs]
    if len({recipe.data.val_split for recipe in recipes}) > 1:
        raise InputError(study.name, "its trials are validated on different splits.", "move that key to set.")
    if not all(TrainingData.of(dataset, recipe.data).validation for recipe in recipes):
        raise InputError(
            dataset.name,
            "a search chooses on validation images, and the recipe has none that it does not train on.",
            "name such a split in data.val_split, or hold one out with `validation` in dataset.yaml.",
        )


def run_search(context: Context, setup: Setup, study: Study, runs: list[PlannedRun]) -> list[TrialResult]:
    """Returns the trials, with the winner first.

    Early stopping is successive halving. Each round follows from the scores that the runs have stored, so a
    search that was killed takes the same course again.
    """
    folders = {run.name: RunFolder(context.workspace.run(run.name)) for run in runs}
    failures: dict[str, str] = {}
    leading = runs
    for share in (*PAUSES, 1) if study.stops_early else (1,):
        if missing := [run for run in leading if not _has_reached(folders[run.name], share)]:
            log.info("Training %d of the %d trials to %.0f%%", len(missing), len(runs), 100 * share)
            failures |= run_all(context, replace(setup, split=None, share=share), missing)
        scores = {run.name: folders[run.name].scores().get(share) for run in leading}
        ranked = [run for run in leading if scores[run.name] is not None]
        ranked.sort(key=lambda run: -(scores[run.name] or 0))
        leading = ranked[: math.ceil(len(leading) / REDUCTION)]

    trials = [_result(run, study, folders[run.name], failures.get(run.name)) for run in runs]
    trials.sort(key=lambda trial: (trial.status == "failed", -trial.trained, -(trial.mean_iou or 0)))
    if trials[0].cause:
        raise ExplainedError(study.name, f"every trial failed, such as: {trials[0].cause}", "mend that.")
    return trials


def _has_reached(folder: RunFolder, share: float) -> bool:
    return folder.is_complete() or (share < 1 and share in folder.scores())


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
