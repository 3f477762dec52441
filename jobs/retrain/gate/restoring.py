"""Rebuilds a registered model in MLflow from the workspace's decisions and runs."""

import logging
from contextlib import suppress

from scenelab.jobs.retrain.gate.decisions import (
    MOVES,
    Decision,
    Decisions,
    champions,
    decisions_in,
    last_champion,
)
from scenelab.models.errors import InputError
from scenelab.models.inference.verdicts import OperatingPoint
from scenelab.models.saved.card import ModelCard
from scenelab.models.saved.documents import CARD_FILE
from scenelab.pipeline.tracking.downloads import forget_downloads
from scenelab.pipeline.tracking.model_copies import is_sound_model, model_with
from scenelab.pipeline.tracking.model_lookup import find_model
from scenelab.pipeline.tracking.registry import Registry
from scenelab.pipeline.tracking.run_folder import RunFolder, RunRecord

log = logging.getLogger(__name__)


class LostChampionError(InputError):
    """The workspace remembers a champion that can be neither found nor rebuilt."""


def restore_if_lost(registry: Registry) -> Decision | None:
    """Registers the workspace's champions again, if MLflow has lost them. It needs `Registry.moving`.

    Versions keep their numbers, unless MLflow has given one away.
    """
    history = decisions_in(registry.folder)
    champion = last_champion(history)
    made = champions(history)
    registered = registry.runs()
    present = registry.champion()
    runs = {version: str(decision.run) for version, decision in made.items()}
    last = next((decision for decision in reversed(history) if decision.outcome in MOVES), None)
    if champion is None or last is None or (present and _has_heard_of(registry, last, registered)):
        return None
    if present and registered[present] not in runs.values():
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
    numbers = {
        version: version
        if registered.get(version) == run
        else _register_again(registry, run, made[version].operating_point, made[version].reason, version)
        for version, run in kept.items()
    }
    for version, number in numbers.items():
        promotions = [d for d in history if (d.outcome, d.champion) == ("promoted", version)]
        previous = promotions[-1].previous if promotions else None
        if previous in numbers and previous != version:
            registry.note_replaced(number, numbers[previous])
    registry.point_at(numbers[champion])
    decision = Decision(
        outcome="restored",
        reason=f"MLflow had lost the champion. It has these versions again: {', '.join(map(str, kept))}.",
        champion=numbers[champion],
        previous=present,
        run=kept[champion],
        operating_point=made[champion].operating_point,
    )
    Decisions(registry).carry_out(decision)
    return decision


def mend_if_damaged(registry: Registry) -> Decision | None:
    """Registers the champion's run anew if MLflow cannot give its files. It needs `Registry.moving`."""
    version = registry.champion()
    if version is None:
        return None
    forget_downloads()
    with suppress(InputError):
        if is_sound_model(find_model(registry.workspace, registry.uri(version))):
            return None
    registered = registry.runs()
    run = registered[version]
    folder = RunFolder(registry.workspace.run(run)) if run else None
    if not (run and folder and is_sound_model(folder.model)):
        raise LostChampionError(
            registry.name,
            f"the files of its champion, version {version}, are missing or damaged, and so are its run's.",
            "put back a copy of MLflow's artifacts or of the run.",
        )
    made = champions(decisions_in(registry.folder)).get(version)
    point = made.operating_point if made else _point_of(folder)
    record = RunRecord.read(folder.record)
    source = registry.client.get_model_version(registry.name, str(version)).source
    record.earlier_models.pop(source, None)
    if point == _point_of(folder):
        record.logged_model = None
    record.write(folder.record)
    reason = f"the files of version {version} were missing or damaged, so its run is registered anew."
    log.warning("%s: %s", registry.name, reason)
    number = _register_again(registry, run, point, reason, max(registered) + 1)
    if replaced := registry.replaced(version):
        registry.note_replaced(number, replaced)
    registry.point_at(number)
    decision = Decision(
        outcome="restored", reason=reason, champion=number, previous=version, run=run, operating_point=point
    )
    Decisions(registry).carry_out(decision)
    return decision


def _register_again(
    registry: Registry, run: str, point: OperatingPoint | None, reason: str, at_least: int
) -> int:
    """Registers a run's model with the operating point that the lost version had."""
    folder = RunFolder(registry.workspace.run(run))
    if point == _point_of(folder):
        return registry.register(run, reason, at_least)
    with model_with(registry.workspace, folder, point) as earlier:
        return registry.register(run, reason, at_least, earlier)


def _point_of(run: RunFolder) -> OperatingPoint | None:
    return ModelCard.read(run.model / CARD_FILE).operating_point


def _has_heard_of(registry: Registry, decision: Decision, registered: dict[int, str | None]) -> bool:
    """Whether a decision reached MLflow. If so, its champion stands, as people may have moved the alias."""
    if decision.format_version == 1:  # which left no note in MLflow
        return decision.champion in registered
    return registry.knows_of(decision.time)
