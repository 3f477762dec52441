"""`scenelab ablate`: a study's runs are trained, tracked under one MLflow run, and compared."""

import logging
import re
import shlex
import uuid
from collections import defaultdict
from functools import partial
from operator import attrgetter
from pathlib import Path
from typing import Literal

from pydantic import BaseModel, Field

from scenelab.jobs.runs.run import evaluation_split
from scenelab.jobs.studies.plan import PlannedRun, Study, planned_runs, study_title
from scenelab.jobs.studies.runner import Setup, run_all
from scenelab.jobs.studies.search import TrialResult, check_search, run_search, trial_table
from scenelab.models.errors import InputError, NoWeightsError
from scenelab.models.saved.documents import Document
from scenelab.models.waiting import waiting
from scenelab.pipeline.context import Context
from scenelab.pipeline.data.datasets import Dataset
from scenelab.pipeline.evaluate.compare import ComparisonResult, Entry, Lineup, write_comparison
from scenelab.pipeline.evaluate.comparison_tables import TITLES
from scenelab.pipeline.evaluate.stage import is_evaluated
from scenelab.pipeline.provenance.screening import KeepSeen
from scenelab.pipeline.reports.result import Result
from scenelab.pipeline.reports.tables import Cell, Table
from scenelab.pipeline.storage.buckets import Location
from scenelab.pipeline.storage.locks import locked
from scenelab.pipeline.storage.workspace import Workspace, name_from
from scenelab.pipeline.tracking.connection import reachable
from scenelab.pipeline.tracking.model_lookup import find_model
from scenelab.pipeline.tracking.run_folder import RunFolder, RunRecord
from scenelab.pipeline.tracking.runs import PARENT_TAG, Tracker, log_if_reachable, metric_key, source_tags
from scenelab.pipeline.train.initialization import initial_network

log = logging.getLogger(__name__)

RECORD_FILE = "study.json"


class StudyRecord(Document):
    KIND = "study"
    key: str
    """A tag of its MLflow run."""


class AblateResult(ComparisonResult):
    study: str
    mlflow_run_id: str
    trials: list[TrialResult] = Field(default_factory=list)
    """Those of a search, from the best on. The first is the only one of its `variants`."""

    def parts(self) -> list[str | Table]:
        parts = [*super().parts(), f"MLflow: {self.mlflow_run_id}"]
        if not self.trials:
            return parts
        return [trial_table(self.trials), *parts, f"Winner: {self.trials[0].run}"]


class ListedRun(BaseModel):
    name: str
    variant: str
    seed: int
    epochs: int | Literal["auto"]
    after: str | None
    state: Literal["new", "unfinished", "finished", "skipped"]


class ListedRuns(Result):
    runs: list[ListedRun]

    def parts(self) -> list[str | Table]:
        rows: list[list[Cell]] = [[r.variant, r.seed, r.epochs, r.state, r.name] for r in self.runs]
        return [Table(["variant", "seed", "epochs", "state", "run"], [rows])]


def list_runs(
    workspace: Workspace, study: Study, dataset: Dataset, split: str | None = None, keep_seen: bool = False
) -> list[ListedRun]:
    """Checks the study as `ablate` does, and trains nothing."""
    title = study_title(study, dataset.name, dataset.manifest.version)
    runs = [run for run in planned_runs(study, title, workspace.names("runs")) if run.variant in study.chosen]
    _chosen_split(runs, dataset, split, keep_seen)
    skipped = _check(workspace, study, runs, dataset)
    return [
        ListedRun(
            name=run.name,
            variant=run.variant,
            seed=run.recipe.train.seed,
            epochs="auto" if "train.epochs" in run.recipe.open_keys() else run.recipe.train.all_epochs(),
            after=run.after,
            state="skipped" if run.name in skipped else RunFolder(workspace.run(run.name)).state(),
        )
        for run in runs
    ]


def ablate(
    context: Context, study: Study, dataset: Dataset, split: str | None = None, keep_seen: bool = False
) -> AblateResult:
    """Trains what is missing, and compares all, or scores a search's winner.

    Each run gets the context's workers, by default one.
    """
    workspace = context.workspace
    title = study_title(study, dataset.name, dataset.manifest.version)
    folder = workspace.store / "studies" / title
    planned = planned_runs(study, title, workspace.names("runs"))
    split = _chosen_split(planned, dataset, split, keep_seen)
    runs = [run for run in planned if run.variant in study.chosen or _is_done(context, run, dataset, split)]
    skipped = _check(workspace, study, runs, dataset)
    with locked(folder, "another process is running this study.", "wait for it."):
        parent = _parent_run(workspace, folder, study, dataset)
        setup = Setup(
            dataset, split, context.resources.workers or 1, source_tags() | {PARENT_TAG: parent.run_id}
        )
        with parent.running():
            trials: list[TrialResult] = []
            if study.searched:
                trials = run_search(context, setup, study, [r for r in runs if r.name not in skipped])
                runs = [run for run in runs if run.name == trials[0].run]
            failures: dict[str, str] = {}
            missing = [r for r in runs if r.name not in skipped and not _is_done(context, r, dataset, split)]
            if missing:
                log.info("%d of the %d runs of %s are still to do", len(missing), len(runs), title)
                failures = run_all(context, setup, missing)
            _warn_of_unequal_choices(workspace, runs)
            entries = [
                _entry(variant, runs, failures, skipped)
                for variant in study.variants
                if any(run.variant == variant for run in runs)
            ]
            output = workspace.root / "studies" / title / f"comparison-{name_from(split)}"
            seen: KeepSeen = "always" if keep_seen else "never"
            lineup = Lineup(study.name, entries, study.baseline, study.claims)
            compared = write_comparison(context, lineup, dataset, split, output, seen)
            result = AblateResult(**dict(compared), study=title, mlflow_run_id=parent.run_id, trials=trials)
            if trials and split == runs[0].recipe.data.val_split:
                result.notes.append(f"The winner was chosen on {split}, which flatters its score there.")
            log_if_reachable(workspace, parent.run_id, title, partial(_log_result, result, output))
    return result


def _parent_run(workspace: Workspace, folder: Location, study: Study, dataset: Dataset) -> Tracker:
    """Returns the MLflow run that holds the study's runs. Every call of the study finds the same one."""
    record = folder / RECORD_FILE
    if not record.exists():
        StudyRecord(key=uuid.uuid4().hex).write(record)
    tags = {"scenelab.study": study.name, "scenelab.dataset": dataset.reference}
    with reachable(workspace):
        parent = Tracker.create(workspace, folder.name, tags, StudyRecord.read(record).key)
        parent.log_dataset(dataset)
        # Only what its title follows from, as the rest of a study may be edited.
        data = {"dataset": dataset.name, "dataset_version": dataset.manifest.version}
        parent.log_params({"study": study.name, "changes": " ".join(study.settings) or "none", **data})
    return parent


def _log_result(result: AblateResult, report: Path, parent: Tracker) -> None:
    """Gives the parent run the tables, the report, and the scores of each variant or of the winner."""
    scores = {}
    for variant in result.variants:
        ending = "" if result.trials else f"/{metric_key(variant.name)}"
        for metric, score in variant.model_dump(include=set[str](TITLES), exclude_none=True).items():
            scores[f"{metric_key(result.split)}/{metric}{ending}"] = score
    if result.trials and result.trials[0].mean_iou is not None:
        scores["validation/mean_iou"] = result.trials[0].mean_iou
    parent.log_metrics(scores)
    parent.describe(str(result))
    parent.log_folder(report, "comparison")


def _chosen_split(runs: list[PlannedRun], dataset: Dataset, split: str | None, keep_seen: bool) -> str:
    split = split or evaluation_split(dataset, runs[0].recipe)
    dataset.images([split])  # refuses a split that the data set lacks
    if not keep_seen and len({split in run.recipe.data.train_splits for run in runs}) > 1:
        raise InputError(
            dataset.name,
            f"only some variants train on {split}, which would flatter them.",
            "choose another --split, or give --keep-seen.",
        )
    return split


def _warn_of_unequal_choices(workspace: Workspace, runs: list[PlannedRun]) -> None:
    """Warns of keys that the runs settled differently.

    A variant's other keys, a smaller node or another release may each lead `auto` to another value.
    """
    folders = [(run.variant, RunFolder(workspace.run(run.name))) for run in runs]
    records = [(variant, RunRecord.read(folder.record)) for variant, folder in folders if folder.has_model()]
    chosen = {key for _, record in records for key in record.choices or {}}
    for key in sorted(chosen - {"train.validate_every"}):  # which changes no weights
        by_value: dict[str, set[str]] = defaultdict(set)
        for variant, record in records:
            choice = (record.choices or {}).get(key)
            is_only_a_crf = record.recipe.train.freeze == "network"
            if not is_only_a_crf and (choice or attrgetter(key)(record.recipe) is None):
                by_value[choice.text() if choice else "unset"].add(variant)
        if len(by_value) > 1:
            values = "; ".join(f"{value} for {', '.join(sorted(names))}" for value, names in by_value.items())
            log.warning("The runs also differ in %s, which is %s", key, values)


def _check(workspace: Workspace, study: Study, runs: list[PlannedRun], dataset: Dataset) -> dict[str, str]:
    """Raises for whatever would fail at a run's start. Returns the runs to skip, each with the cause."""
    for splits in {run.recipe.data.train_splits for run in runs}:
        dataset.images(splits)
    if study.searched:
        check_search(study, runs, dataset)
    skipped: dict[str, NoWeightsError] = {}
    by_network: dict[tuple[str, object], NoWeightsError | None] = {}
    for run in runs:
        train = run.recipe.train
        has_model = RunFolder(workspace.run(run.name)).has_model()
        if train.teacher and not has_model:
            find_model(workspace, train.teacher)
        if run.after in skipped:
            skipped[run.name] = skipped[run.after]
        elif run.after or has_model:
            continue
        elif train.init_from:
            find_model(workspace, train.init_from)
        else:
            network = run.recipe.model.model_dump_json(), train.frozen_blocks
            if network not in by_network:
                by_network[network] = _missing_weights(run, dataset)
            if error := by_network[network]:
                skipped[run.name] = error
    for variant, error in {run.variant: skipped[run.name] for run in runs if run.name in skipped}.items():
        fix = re.sub(r"--set (\S+=\w[\w-]*)", partial(_aimed_at, variant), error.fix)
        log.warning("%s is skipped: %s Fix: %s", variant, _skip_cause(error), fix)
    if len(skipped) == len(runs):
        first = skipped[runs[0].name]
        raise InputError("model.backbone", _skip_cause(first), first.fix)
    return {name: _skip_cause(error) for name, error in skipped.items()}


def _missing_weights(run: PlannedRun, dataset: Dataset) -> NoWeightsError | None:
    """Builds the run's network. Returns the error if its weights cannot be downloaded, and raises others."""
    try:
        with waiting(f"Checking the network of {run.variant}"):
            initial_network(run.recipe.provisional(), dataset.manifest.classes)
    except NoWeightsError as error:
        return error
    return None


def _skip_cause(error: NoWeightsError) -> str:
    return f"the weights of {error.subject} cannot be downloaded."


def _aimed_at(variant: str, option: re.Match[str]) -> str:
    """Rewrites a fix's `--set KEY=VALUE` so that it changes only this variant."""
    return f"--set {shlex.quote(f'{variant}:{option[1]}')}"


def _is_done(context: Context, run: PlannedRun, dataset: Dataset, split: str) -> bool:
    is_complete = RunFolder(context.workspace.run(run.name)).is_complete()
    return is_complete and is_evaluated(context, run.name, dataset, split)


def _entry(variant: str, runs: list[PlannedRun], failures: dict[str, str], skipped: dict[str, str]) -> Entry:
    names = [run.name for run in runs if run.variant == variant]
    good = [name for name in names if name not in failures and name not in skipped]
    if causes := [failures[name] for name in names if name in failures]:
        return Entry(variant, good, "failed", causes[0])
    return Entry(variant, good) if good else Entry(variant, [], "skipped", skipped[names[0]])
