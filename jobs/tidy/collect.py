"""`scenelab gc`: the retention rule. It never removes a run that a person has named, nor that run's data."""

import re
import time
from contextlib import ExitStack
from itertools import islice

from scenelab.jobs.retrain.gate.decisions import decisions_in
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
    """Keeps `keep` earlier champions of each model and versions of each data set, and all that is recent."""
    since, busy, removals = time.time() - DAY * keep_days, list[str](), list[Removal]()
    for folder in (workspace.root / "runs", workspace.root / "retraining"):  # they tell what is needed
        if folder.is_symlink() and not folder.exists():
            raise InputError(folder, "this link leads nowhere.", "mount its disk, or delete the link.")
    with ExitStack() as stack:

        def is_free(subject: Location) -> bool:
            if not (answer := stack.enter_context(unused(subject))):
                busy.append(subject.name)
            return answer

        models = [name for name in workspace.names("retraining") if is_free(workspace.model(name))]
        datasets = [name for name in workspace.names("datasets") if is_free(workspace.dataset(name))]
        files = {run: listed(workspace.store, "runs", run) for run in workspace.names("runs")}
        stale = [run for model in models for run in _old_challengers(workspace, model, files, since)]
        bulky = [run for run in files if _checkpoints(files[run]) and run not in stale]
        stale, bulky = ([run for run in runs if is_free(workspace.run(run))] for runs in (stale, bulky))

        needs = find_needs(workspace, keep, ignored=stale)
        gone = [run for run in stale if run not in needs.runs]
        removals += [of_run(workspace, run, needs) for run in gone]
        for run in {*bulky, *stale} - set(gone):
            if RunFolder(workspace.run(run)).state() == "finished":
                removals.append(Removal("checkpoints", run, _checkpoints(files[run])))
        needed = _needed_data(workspace, needs, stale)
        for name in datasets:
            if (workspace.dataset(name) / "latest.json").exists():
                old = [v for v in _old_versions(workspace, name, keep, since) if f"{name}@{v}" not in needed]
                removals += of_versions(workspace, name, old, features)
            else:  # a person's folder, or a data set whose first ingest has not ended
                files_there = listed(workspace.store, "datasets", name)
                removals.append(Removal("data set", name, [f for f in files_there if not WORKSPACE.owns(f)]))
        logs = _old_logs(workspace, min(since, time.time() - DAY * LOG_DAYS))
        return carry_out(
            workspace,
            [*removals, *of_lost_stores(workspace, needs), Removal("logs", "", logs)],
            needs,
            dry_run,
            set(busy),
        )


def _old_challengers(
    workspace: Workspace, model: str, files: dict[str, list[StoredFile]], since: float
) -> list[str]:
    """The runs that `retrain` made for it, but for that of the last contest and the newest undecided one."""
    contests = [decision for decision in decisions_in(workspace.model(model)) if decision.inputs]
    last, decided = contests[-1] if contests else None, {decision.run for decision in contests}
    changed = {
        run: max((file.time for file in own), default=0)
        for run, own in files.items()
        if run in decided or _is_challenger(workspace, model, run)
    }
    later = [
        run for run in changed if run not in decided and changed[run] > (last.time.timestamp() if last else 0)
    ]
    kept = {last and last.run, max(later, key=changed.__getitem__, default=None)}
    return [run for run in changed if run not in kept and changed[run] < since]


def _is_challenger(workspace: Workspace, model: str, run: str) -> bool:
    """By its record, and also by its name, as a person's copy of a challenger is theirs."""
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
    """Of the old challengers only a champion keeps its own, whose validation images may join a contest."""
    dispensable = set(stale) - needs.reigning
    needed = set(needs.versions)
    for run in needs.records.keys() - dispensable:
        tells_its_own = (RunFolder(workspace.run(run)).model / PROVENANCE_FILE).exists()
        needed.update(data_of(needs.records[run], with_ancestors=not tells_its_own))
    return needed


def _is_self_labelled(workspace: Workspace, name: str, version: str) -> bool:
    return SELF_LABELLED in Dataset.open(workspace, f"{name}@{version}").manifest.splits


def _old_versions(workspace: Workspace, name: str, keep: int, since: float) -> list[str]:
    latest = Dataset.open(workspace, name).manifest.version
    recent = {
        file.path.stem for file in files_below(workspace.dataset(name) / "versions") if file.time >= since
    }
    earlier = [version for version in versions_of(workspace, name) if version != latest]
    weekly = {
        d.dataset for model in workspace.names("retraining") for d in decisions_in(workspace.model(model))
    }
    own = (version for version in earlier if f"{name}@{version}" not in weekly)
    kept = list(islice((version for version in own if not _is_self_labelled(workspace, name, version)), keep))
    return [version for version in earlier if version not in (*kept, *recent)]
