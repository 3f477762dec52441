"""`scenelab verify`: every shard, feature file, checkpoint, model and record is read and checked."""

import sqlite3
from collections.abc import Callable
from contextlib import closing, suppress

from pydantic import BaseModel

from scenelab.models import tensor_files
from scenelab.models.model import ModelCard
from scenelab.models.stored import CARD_FILE, PROVENANCE_FILE, WEIGHTS_FILE
from scenelab.pipeline.data import datasets
from scenelab.pipeline.promotion.decisions import Decision
from scenelab.pipeline.promotion.provenance import Provenance
from scenelab.pipeline.reports.result import Result
from scenelab.pipeline.reports.tables import Table
from scenelab.pipeline.store.buckets import Location
from scenelab.pipeline.store.folders import StoredFile, files_below
from scenelab.pipeline.tracker.connection import DAMAGED_DATABASE_FIX
from scenelab.pipeline.tracker.model_copies import copy_model, is_sound_model, repair_from_mlflow
from scenelab.pipeline.tracker.moved_store import ARTIFACTS
from scenelab.pipeline.training import map_files
from scenelab.pipeline.training.checkpoint import CheckpointState
from scenelab.pipeline.training.run_folder import RunFolder, RunRecord
from scenelab.pipeline.workspace import Workspace

INGEST = "ingest the source again, as it was for this version."
MODEL = "run `scenelab verify --repair`, or repeat the run's command."
BACKUP = "put back a copy of it."
REMADE = "none is needed, as a training passes it over and makes it again."
Check = Callable[[Location], object]
MODEL_FILES: dict[str, Check] = {
    WEIGHTS_FILE: tensor_files.is_sound,
    CARD_FILE: ModelCard.read_if_sound,
    PROVENANCE_FILE: Provenance.read_if_sound,
}


class Damage(BaseModel):
    file: str
    fix: str
    repaired: bool = False


class VerifyResult(Result):
    files: int
    damaged: list[Damage]

    @property
    def is_sound(self) -> bool:
        return all(damage.repaired for damage in self.damaged)

    def parts(self) -> list[str | Table]:
        lines = [
            f"Repaired: {d.file}" if d.repaired else f"Missing or damaged: {d.file}\nFix: {d.fix}"
            for d in self.damaged
        ]
        left = sum(not damage.repaired for damage in self.damaged)
        return [
            *lines,
            f"Checked {self.files:,} files. " + (f"Damaged: {left:,}." if left else "All are sound."),
        ]


def verify(
    workspace: Workspace, repair: bool = False, on_file: Callable[[int, int], None] = lambda done, total: None
) -> VerifyResult:
    """With `repair`, a model is mended from its other copy, and what a stage makes again is deleted."""
    present = [file for file in files_below(workspace.store) if not any(p[0] == "." for p in file.parts)]
    present = _without_abandoned_copies(present)
    checks = {file.path: check for file in present if (check := _check_of(file.parts))}
    needed = {path: fix for file in present for path, fix in _referred_to(file)}
    damaged = {path: fix for path, fix in needed.items() if path not in checks}
    for done, (path, (is_sound, fix)) in enumerate(checks.items(), 1):
        if not is_sound(path) and path.exists():  # a running job may have replaced a checkpoint meanwhile
            damaged[path] = fix
        on_file(done, len(checks))
    cards = [file.path for file in present if file.parts[-1] == CARD_FILE]
    return VerifyResult(
        files=len(checks.keys() | needed.keys()),
        damaged=[
            Damage(file=str(path), fix=fix, repaired=repair and _repair(workspace, path, fix, cards))
            for path, fix in damaged.items()
        ],
    )


def _without_abandoned_copies(files: list[StoredFile]) -> list[StoredFile]:
    """A kill can leave half a model in MLflow, which no run then refers to."""
    records = [RunRecord.read_if_sound(file.path) for file in files if file.parts[-1] == "run.json"]
    logged = {str(record.logged_model).removeprefix("models:/") for record in records if record}
    return [file for file in files if file.parts[:2] != (ARTIFACTS, "models") or file.parts[2] in logged]


def _check_of(parts: tuple[str, ...]) -> tuple[Check, str] | None:
    """Caches are left out: their readers make a damaged one again."""
    match parts:
        case ("datasets", _, "shards", _):
            return datasets.is_sound, INGEST
        case ("datasets", _, "versions", _):
            return datasets.Manifest.read_if_sound, INGEST
        case ("datasets", _, "latest.json"):
            return datasets.Latest.read_if_sound, INGEST
        case ("datasets", _, "features", *_):
            return map_files.is_sound, REMADE
        case ("runs", _, "run.json"):
            return RunRecord.read_if_sound, BACKUP
        case ("runs", _, "checkpoints" | "head-checkpoints", _, name):
            is_state = name.endswith(".json")
            return (CheckpointState.read_if_sound if is_state else tensor_files.is_sound), REMADE
        case ("runs" | "mlflow-artifacts", *_, "model", name) if name in MODEL_FILES:
            return MODEL_FILES[name], MODEL
        case ("retraining", _, name) if name[0].isdigit():
            return Decision.read_if_sound, Decision.FIX
        case ("mlflow.db",):
            return _is_sound_database, DAMAGED_DATABASE_FIX
    return None


def _referred_to(file: StoredFile) -> list[tuple[Location, str]]:
    match file.parts:
        case ("datasets", _, "versions", _) if manifest := datasets.Manifest.read_if_sound(file.path):
            shards = file.path.parent.parent / "shards"
            return [(shards / shard.file, INGEST) for split in manifest.splits.values() for shard in split]
        case ("runs" | "mlflow-artifacts", *_, "model", "model.json"):
            return [(file.path.with_name(WEIGHTS_FILE), MODEL)]
    return []


def _is_sound_database(path: Location) -> bool:
    with suppress(sqlite3.DatabaseError), closing(sqlite3.connect(str(path), timeout=60)) as database:
        return bool(database.execute("PRAGMA integrity_check").fetchall() == [("ok",)])
    return False


def _repair(workspace: Workspace, path: Location, fix: str, cards: list[Location]) -> bool:
    if fix == REMADE:
        path.unlink()
    if fix != MODEL:
        return fix == REMADE
    model = path.parent
    if model.parent.parent == workspace.store / "runs":
        return repair_from_mlflow(workspace, RunFolder(model.parent)) and bool(MODEL_FILES[path.name](path))
    card = (model / CARD_FILE).read_bytes() if (model / CARD_FILE).exists() else None
    for other in cards:
        if other.parent != model and other.read_bytes() == card and is_sound_model(other.parent):
            copy_model(other.parent, model)
            return bool(MODEL_FILES[path.name](path))
    return False
