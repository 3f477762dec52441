"""`scenelab gc`: the retention rule. It never removes a run that a person has named, nor that run's data."""

import re
import time
from contextlib import ExitStack
from itertools import islice

from scenelab.jobs.retrain.gate.decisions import decisions_in, last_contest
from scenelab.jobs.tidy.needs import Needs, data_of, find_needs
from scenelab.jobs.tidy.removals import (
    Removal,
    RemovalResult,
    carry_out,
    listed,
    of_lost_stores,
    of_run,
    of_versions,
    versions_of,
)
from scenelab.models.errors import InputError
from scenelab.models.saved.documents import PROVENANCE_FILE
from scenelab.pipeline.data.datasets import SELF_LABELLED, Dataset
from scenelab.pipeline.storage.buckets import Location
from scenelab.pipeline.storage.folders import StoredFile, files_below
from scenelab.pipeline.storage.stored_files import CHECKPOINT_FOLDERS, WORKSPACE
from scenelab.pipeline.storage.users import unused
from scenelab.pipeline.storage.workspace import Workspace
from scenelab.pipeline.tracking.registry import MODEL_TAG
from scenelab.pipeline.tracking.run_folder import RunFolder, RunRecord

DAY = 86_400
LOG_DAYS = 30


def collect(
    workspace: Workspace, keep: int = 1, keep_days: float = 0, features: bool = False, dry_run: bool = False
) -> RemovalResult:
    """Removes old challengers, data versions, checkpoints and logs.

    It keeps `keep` earlier champions of each model and versions of each data set, and all that is recent.
    """
    since = time.time() - DAY * keep_days
    for folder in (workspace.root / "runs", workspace.root / "retraining"):  # they tell what is needed
        if folder.is_symlink() and not folder.exists():
            raise InputError(folder, "this link leads nowhere.", "mount its disk, or delete the link.")
    busy: set[str] = set()
    with ExitStack() as stack:

        def reserve(subject: Location) -> bool:
            """Whether no job uses it. If so, none starts to until the removal has ended."""
            is_free = stack.enter_context(unused(subject))
            if not is_free:
                busy.add(subject.name)
            return is_free

        models = [name for name in workspace.names("retraining") if reserve(workspace.model(name))]
        datasets = [name for name in workspace.names("datasets") if reserve(workspace.dataset(name))]
        files = {run: listed(workspace.store, "runs", run) for run in workspace.names("runs")}
        old = [run for model in models for run in _old_challengers(workspace, model, files, since)]
        stale = [run for run in old if reserve(workspace.run(run))]
        with_checkpoints = [
            run
            for run in files
            if run not in old and _checkpoints(files[run]) and reserve(workspace.run(run))
        ]

        needs = find_needs(workspace, keep, ignored=stale)
        gone = [run for run in stale if run not in needs.runs]
        removals = [of_run(workspace, run, needs) for run in gone]
        for run in {*with_checkpoints, *stale} - set(gone):
            if RunFolder(workspace.run(run)).state() == "finished":
                removals.append(Removal("checkpoints", run, _checkpoints(files[run])))

        needed = _needed_data(workspace, needs, stale)
        for name in datasets:
            if (workspace.dataset(name) / "latest.json").exists():
                versions = _old_versions(workspace, name, keep, since)
                unneeded = [version for version in versions if f"{name}@{version}" not in needed]
                removals += of_versions(workspace, name, unneeded, features)
            else:  # a person's folder, or a data set whose first ingest has not ended: it is only reported
                found = listed(workspace.store, "datasets", name)
                removals.append(
                    Removal("data set", name, [file for file in found if not WORKSPACE.owns(file)])
                )

        removals += of_lost_stores(workspace, needs)
        removals.append(Removal("logs", "", _old_logs(workspace, min(since, time.time() - DAY * LOG_DAYS))))
        return carry_out(workspace, removals, needs, dry_run, busy)


def _old_challengers(
    workspace: Workspace, model: str, files: dict[str, list[StoredFile]], since: float
) -> list[str]:
    """Returns the runs that `retrain` made, except that of the last contest and the newest undecided one."""
    history = decisions_in(workspace.model(model))
    decided = {decision.run for decision in history if decision.inputs}
    changed_at = {
        run: max((file.time for file in run_files), default=0)
        for run, run_files in files.items()
        if run in decided or _is_challenger(workspace, model, run)
    }
    last = last_contest(history)
    decided_at = last.time.timestamp() if last else 0
    undecided = [run for run in changed_at if run not in decided and changed_at[run] > decided_at]
    kept = {last.run if last else None, max(undecided, key=changed_at.__getitem__, default=None)}
    return [run for run in changed_at if run not in kept and changed_at[run] < since]


def _is_challenger(workspace: Workspace, model: str, run: str) -> bool:
    """Whether `retrain` made this run. Its name must fit too, as a person's copy of one is theirs."""
    if not re.fullmatch(rf"{re.escape(model)}-[0-9a-f]{{8}}", run):
        return False
    record = RunRecord.read_if_sound(RunFolder(workspace.run(run)).record)
    return record is not None and record.tags.get(MODEL_TAG) == model


def _old_logs(workspace: Workspace, before: float) -> list[StoredFile]:
    files = (file for place in {workspace.store, workspace.root} for file in listed(place, "logs"))
    return [file for file in files if file.time < before]


def _checkpoints(files: list[StoredFile]) -> list[StoredFile]:
    return [file for file in files if set(file.parts[2:3]) & set(CHECKPOINT_FOLDERS)]


def _needed_data(workspace: Workspace, needs: Needs, stale: list[str]) -> set[str]:
    """Returns the data versions that stay. Of the old challengers only a champion keeps its data."""
    dispensable = set(stale) - needs.reigning  # whose validation images may join a contest
    needed = set(needs.versions)
    for run in needs.records.keys() - dispensable:
        has_provenance = (RunFolder(workspace.run(run)).model / PROVENANCE_FILE).exists()
        needed.update(data_of(needs.records[run], with_ancestors=not has_provenance))
    return needed


def _is_self_labelled(workspace: Workspace, name: str, version: str) -> bool:
    return SELF_LABELLED in Dataset.open(workspace, f"{name}@{version}").manifest.splits


def _old_versions(workspace: Workspace, name: str, keep: int, since: float) -> list[str]:
    """Returns the earlier versions that are neither recent nor among the `keep` newest made by hand."""
    latest = Dataset.open(workspace, name).manifest.version
    recent = {
        file.path.stem for file in files_below(workspace.dataset(name) / "versions") if file.time >= since
    }
    earlier = [version for version in versions_of(workspace, name) if version != latest]
    retrained_on = {
        d.dataset for model in workspace.names("retraining") for d in decisions_in(workspace.model(model))
    }
    by_hand = (
        version
        for version in earlier
        if f"{name}@{version}" not in retrained_on and not _is_self_labelled(workspace, name, version)
    )
    kept = list(islice(by_hand, keep))
    return [version for version in earlier if version not in (*kept, *recent)]
