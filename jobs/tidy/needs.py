"""What must stay in a workspace, and why. Whatever cannot be read raises, so that nothing goes in doubt."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import PurePosixPath
from typing import Any, NamedTuple

from scenelab.jobs.retrain.gate.data_checks import Accepted
from scenelab.jobs.retrain.gate.decisions import (
    ACCEPTED_FILE,
    Decision,
    challenger_name,
    champions,
    decisions_in,
    last_champion,
    last_contest,
    teacher_name,
    winning_verdict,
)
from scenelab.models.saved.documents import PROVENANCE_FILE
from scenelab.pipeline.storage.workspace import Workspace
from scenelab.pipeline.tracking.connection import has_store, reachable
from scenelab.pipeline.tracking.registry import ALIAS
from scenelab.pipeline.tracking.removal import Registered, registered_versions
from scenelab.pipeline.tracking.run_folder import RunFolder, RunRecord


@dataclass
class Needs:
    records: dict[str, RunRecord]
    """Those of all runs, by name."""
    registered: list[Registered]
    runs: dict[str, str] = field(default_factory=dict)
    """The runs that must stay, each with the reason."""
    reigning: set[str] = field(default_factory=set)
    """The runs that are champions."""
    versions: dict[str, str] = field(default_factory=dict)
    """The data that must stay, as NAME@VERSION, each with the reason."""


def find_needs(workspace: Workspace, rollbacks: int, ignored: Collection[str] = ()) -> Needs:
    """Finds what the champions, so many `rollbacks` of each, and unfinished runs not `ignored` need."""
    folders = {name: RunFolder(workspace.run(name)) for name in workspace.names("runs")}
    records = {name: RunRecord.read(f.record) for name, f in folders.items() if f.record.exists()}
    with reachable(workspace):
        needs = Needs(records, registered_versions(workspace) if has_store(workspace) else [])
    for entry in needs.registered:
        if entry.run and entry.aliases:
            needs.runs[entry.run] = f"it is models:/{entry.model}@{entry.aliases[0]}"
    for model in {*workspace.names("retraining"), *(entry.model for entry in needs.registered if entry.run)}:
        _add_champions(needs, workspace, model, rollbacks)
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
    """Returns the data version that a run trains on, and on request those of its ancestors."""
    ancestors = [reference for reference, _ in record.ancestry] if with_ancestors else []
    return [f"{record.dataset}@{record.dataset_version}", *ancestors]


def _add_champions(needs: Needs, workspace: Workspace, model: str, rollbacks: int) -> None:
    """Adds a model's champions, by both MLflow and the workspace, as either may have lost the other's."""
    history = decisions_in(workspace.model(model))
    _add_parents_of_retrainings(needs, model, history)
    for succession in _successions(model, history, needs.registered):
        for steps, run in succession.runs_back(rollbacks):
            if steps == 0:
                reason = f"it is the champion of {model}"
                needs.reigning.add(run)
            else:
                reason = f"a rollback of {model} returns to it"
            needs.runs.setdefault(run, reason)
            for reference in _references(needs, history, run):
                needs.versions.setdefault(reference, f"it holds a reference of {run}, and {reason}")
    accepted = workspace.model(model) / ACCEPTED_FILE
    if accepted.exists():
        reason = f"it was accepted as the reference of {model}"
        needs.versions.setdefault(Accepted.read(accepted).data.reference, reason)


class _Succession(NamedTuple):
    """A model's champions, as the workspace or MLflow remembers them."""

    champion: int | None
    runs: Mapping[int, str | None]
    replaced: Mapping[Any, int | None]
    """By version, the champion before it."""

    def runs_back(self, rollbacks: int) -> Iterator[tuple[int, str]]:
        """Yields the champion's run and those that rollbacks return to, each after their number."""
        version = self.champion
        for steps in range(1 + min(rollbacks, len(self.runs))):
            if version and (run := self.runs.get(version)):
                yield steps, run
            version = self.replaced.get(version)


def _successions(model: str, history: list[Decision], registered: list[Registered]) -> Iterator[_Succession]:
    promotions = [d for d in history if d.outcome == "promoted" and d.previous != d.champion]
    yield _Succession(
        last_champion(history),
        {version: decision.run for version, decision in champions(history).items()},
        {decision.champion: decision.previous for decision in promotions},
    )
    entries = [entry for entry in registered if entry.model == model]
    yield _Succession(
        next((entry.version for entry in entries if ALIAS in entry.aliases), None),
        {entry.version: entry.run for entry in entries},
        {entry.version: entry.replaced for entry in entries},
    )


def _add_parents_of_retrainings(needs: Needs, model: str, history: list[Decision]) -> None:
    """Adds the runs that the last contest's recipes name, as the next retraining will name them again."""
    last = last_contest(history)
    if not (last and last.inputs and last.run in needs.records):
        return
    parents = _parents(needs, last.run)
    if last.run != challenger_name(model, last.inputs, None):  # its start was the champion, not the recipe's
        parents = [(parent, verb) for parent, verb in parents if verb != "start"]
    teacher = teacher_name(model, last.inputs)
    if teacher in needs.records:
        parents += _parents(needs, teacher)
    needs.runs |= {parent: f"the retrainings of {model} {verb} from it" for parent, verb in parents}


def _references(needs: Needs, history: list[Decision], run: str) -> list[str]:
    """Returns the versions on whose labels the gate compares a challenger with this champion."""
    verdict = winning_verdict(history, run)
    anchor = [verdict.references[-1].dataset] if verdict and verdict.references else []
    return [*(data_of(needs.records[run]) if run in needs.records else []), *anchor]


def _parents(needs: Needs, run: str) -> list[tuple[str, str]]:
    """Returns the runs that it starts from or learns from, each with that verb."""
    train = needs.records[run].recipe.train
    named = {"start": train.init_from, "learn": train.teacher}
    return [(found, verb) for verb, name in named.items() if (found := _run_of(name, needs.registered))]


def _run_of(reference: str | None, registered: list[Registered]) -> str | None:
    """Returns the name of the run that a model's name, folder or version stands for."""
    named = reference and PurePosixPath(reference.rstrip("/").removesuffix("/model")).name
    return next((e.run for e in registered if reference == f"models:/{e.model}/{e.version}"), named)
