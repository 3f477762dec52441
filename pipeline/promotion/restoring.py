"""Rebuilds a registered model in MLflow from the workspace's decisions and runs."""

import logging

from scenelab.models.errors import InputError
from scenelab.models.stored import write_whole
from scenelab.pipeline.promotion.decisions import Decision, Decisions, champions, decisions_in
from scenelab.pipeline.tracker.registry import Registry
from scenelab.pipeline.tracker.runs import Tracker
from scenelab.pipeline.training.run_folder import RunFolder, RunRecord

log = logging.getLogger(__name__)


class LostChampionError(InputError):
    """The workspace remembers a champion that can be neither found nor rebuilt."""


def restore_if_lost(registry: Registry) -> Decision | None:
    """It needs `Registry.moving`. Versions keep their numbers, unless MLflow has given one away."""
    history, under_way = decisions_in(registry.folder), registry.folder / "notes/restoring"
    champion = next((decision.champion for decision in reversed(history) if decision.champion), None)
    made, known, present = champions(history), registry.runs(), registry.champion()
    runs = {version: str(decision.run) for version, decision in made.items()}
    if champion is None or (
        present and not under_way.exists() and _is_current(registry, runs.get(champion), known)
    ):
        return None
    if present and known[present] not in runs.values():
        raise LostChampionError(
            registry.name,
            "this MLflow store has another champion of that name, and has never seen the workspace's own.",
            "check MLFLOW_TRACKING_URI.",
        )
    kept = {v: run for v, run in runs.items() if RunFolder(registry.workspace.run(run)).state() == "finished"}
    if champion not in kept:
        raise LostChampionError(
            registry.name,
            f"MLflow has lost its champion, version {champion}, and the workspace no longer has that run.",
            "put back a copy of MLflow's database or of the run.",
        )
    log.warning("MLflow has lost the champion of %s. Rebuilding it from the workspace", registry.name)
    write_whole(under_way, b"")
    numbers = {
        version: registry.register(run, made[version].reason, version) for version, run in kept.items()
    }
    for version, number in numbers.items():
        promotions = [d for d in history if (d.outcome, d.champion) == ("promoted", version)]
        if promotions and (previous := promotions[-1].previous) in numbers and previous != version:
            registry.note_replaced(number, numbers[previous])
    registry.point_at(numbers[champion])
    decision = Decision(
        outcome="restored",
        reason=f"MLflow had lost the champion. It has these versions again: {', '.join(map(str, kept))}.",
        champion=numbers[champion],
        previous=present,
        run=kept[champion],
    )
    Decisions(registry).carry_out(decision)
    under_way.unlink()
    return decision


def _is_current(registry: Registry, run: str | None, known: dict[int, str | None]) -> bool:
    """Whether MLflow has heard of the workspace's champion. If so, people may have moved the alias since."""
    if run is None or run in known.values():
        return True
    path = RunFolder(registry.workspace.run(run)).record
    return path.exists() and Tracker.open(registry.workspace, RunRecord.read(path).mlflow_run_id) is not None
