"""What must stay in a workspace, and why. Whatever cannot be read raises, so that nothing goes in doubt."""

from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import PurePosixPath

from scenelab.jobs.retrain.gate.data_checks import Accepted
from scenelab.jobs.retrain.gate.decisions import (
    ACCEPTED_FILE,
    Decision,
    challenger_name,
    champions,
    decisions_in,
    teacher_name,
    winning_verdict,
)
from scenelab.models.saved.documents import PROVENANCE_FILE
from scenelab.pipeline.storage.workspace import Workspace
from scenelab.pipeline.tracking.connection import has_store, reachable
from scenelab.pipeline.tracking.removal import Registered, registered_versions
from scenelab.pipeline.tracking.run_folder import RunFolder, RunRecord


@dataclass
class Needs:
    records: dict[str, RunRecord]
    """Of all runs."""
    registered: list[Registered]
    runs: dict[str, str] = field(default_factory=dict)
    """The reason why each is needed."""
    reigning: set[str] = field(default_factory=set)
    """The runs that are champions."""
    versions: dict[str, str] = field(default_factory=dict)
    """The same for data, by NAME@VERSION."""


def find_needs(workspace: Workspace, rollbacks: int, ignored: Collection[str] = ()) -> Needs:
    """For the champions, so many `rollbacks` of each, and the unfinished runs that are not `ignored`."""
    folders = {name: RunFolder(workspace.run(name)) for name in workspace.names("runs")}
    records = {name: RunRecord.read(f.record) for name, f in folders.items() if f.record.exists()}
    with reachable(workspace):
        needs = Needs(records, registered_versions(workspace) if has_store(workspace) else [])
    for entry in needs.registered:
        if entry.run and entry.aliases:
            needs.runs[entry.run] = f"it is models:/{entry.model}@{entry.aliases[0]}"
    for model in {*workspace.names("retraining"), *(entry.model for entry in needs.registered if entry.run)}:
        _add_reigns(needs, workspace, model, rollbacks)
    for run in needs.runs.keys() & records.keys():
        if not (folders[run].model / PROVENANCE_FILE).exists():
            for reference in data_of(records[run], with_ancestors=True):
                needs.versions[reference] = f"only it tells what {run} was trained on, and {needs.runs[run]}"
    for run, record in records.items():
        if run not in ignored and folders[run].state() == "unfinished":
            needs.versions[data_of(record)[0]] = f"the unfinished run {run} trains on it"
            for parent, relation in _parents(needs, run):
                needs.runs.setdefault(parent, f"the unfinished run {run} {relation}s from it")
    return needs


def data_of(record: RunRecord, with_ancestors: bool = False) -> list[str]:
    ancestors = [reference for reference, _ in record.ancestry] if with_ancestors else []
    return [f"{record.dataset}@{record.dataset_version}", *ancestors]


def _add_reigns(needs: Needs, workspace: Workspace, model: str, rollbacks: int) -> None:
    """By both MLflow and the workspace's own history, as either may have lost the other's champion."""
    history, own = decisions_in(workspace.model(model)), [e for e in needs.registered if e.model == model]
    reigning = next((decision.champion for decision in reversed(history) if decision.champion), None)
    replaced = {
        d.champion: d.previous for d in history if d.outcome == "promoted" and d.previous != d.champion
    }
    chains = [(reigning, {v: d.run for v, d in champions(history).items()}, replaced)]
    chains += [
        (entry.version, {e.version: e.run for e in own}, {e.version: e.replaced for e in own})
        for entry in own
        if "champion" in entry.aliases
    ]
    last = next((decision for decision in reversed(history) if decision.inputs), None)
    if last and last.run in needs.records:  # the next retraining needs what its recipes name
        inputs = str(last.inputs)
        starts_from_champion = last.run != challenger_name(model, inputs, None)
        named = [p for p in _parents(needs, last.run) if not (starts_from_champion and p[1] == "start")]
        if (teacher := teacher_name(model, inputs)) in needs.records:
            named += _parents(needs, teacher)
        needs.runs |= {parent: f"the retrainings of {model} {verb} from it" for parent, verb in named}
    for version, runs, before in chains:
        for steps in range(1 + min(rollbacks, len(runs))):
            if version and (run := runs.get(version)):
                reason = f"a rollback of {model} returns to it" if steps else f"it is the champion of {model}"
                needs.runs.setdefault(run, reason)
                needs.reigning.update([] if steps else [run])
                for reference in _references(needs, history, run):
                    needs.versions.setdefault(reference, f"it holds a reference of {run}, and {reason}")
            version = before.get(version)
    if (path := workspace.model(model) / ACCEPTED_FILE).exists():
        reason = f"it was accepted as the reference of {model}"
        needs.versions.setdefault(Accepted.read(path).data.reference, reason)


def _references(needs: Needs, history: list[Decision], run: str) -> list[str]:
    """The versions on whose validation labels the gate compares a challenger with this champion."""
    verdict = winning_verdict(history, run)
    anchor = [verdict.references[-1].dataset] if verdict and verdict.references else []
    return [*(data_of(needs.records[run]) if run in needs.records else []), *anchor]


def _parents(needs: Needs, run: str) -> list[tuple[str, str]]:
    """The runs that it starts from or learns from, each with that verb."""
    train = needs.records[run].recipe.train
    named = {"start": train.init_from, "learn": train.teacher}
    return [(found, verb) for verb, name in named.items() if (found := _run_of(name, needs.registered))]


def _run_of(reference: str | None, registered: list[Registered]) -> str | None:
    """The name of the run that a model's name, folder or version stands for."""
    named = reference and PurePosixPath(reference.rstrip("/").removesuffix("/model")).name
    return next((e.run for e in registered if reference == f"models:/{e.model}/{e.version}"), named)
