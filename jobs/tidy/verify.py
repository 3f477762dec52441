"""`scenelab verify`: every shard, feature file, checkpoint, model and record is read and checked."""

import re
import sqlite3
from collections.abc import Callable
from contextlib import closing, suppress

import pyarrow.parquet as pq
from pydantic import BaseModel

from scenelab.jobs.retrain.gate.decisions import FILE_NAME, Decision
from scenelab.models.saved import tensor_files
from scenelab.models.saved.card import ModelCard
from scenelab.models.saved.documents import CARD_FILE, PROVENANCE_FILE, WEIGHTS_FILE, is_intact
from scenelab.pipeline.context import Context
from scenelab.pipeline.data import datasets, shard_files
from scenelab.pipeline.features import cache
from scenelab.pipeline.provenance.record import Provenance
from scenelab.pipeline.reports.result import Result
from scenelab.pipeline.reports.tables import Table
from scenelab.pipeline.storage.buckets import Location
from scenelab.pipeline.storage.folders import StoredFile, files_below, for_arrow
from scenelab.pipeline.storage.stored_files import CHECKPOINT_FOLDERS, WORKSPACE, is_document
from scenelab.pipeline.storage.workspace import FOLDERS, Workspace
from scenelab.pipeline.tracking.connection import DAMAGED_DATABASE_FIX
from scenelab.pipeline.tracking.model_copies import repair_from_mlflow, repair_from_run
from scenelab.pipeline.tracking.moved_store import ARTIFACTS
from scenelab.pipeline.tracking.run_folder import RunFolder, RunRecord
from scenelab.pipeline.train.checkpoint import CheckpointState

# The fixes for damage.
INGEST = "ingest the source again, as it was for this version."
MODEL = "run `scenelab verify --repair`, or repeat the run's command."
BACKUP = "put back a copy of it."
REMADE = "none is needed, as it is passed over and made again."
FOREIGN = "delete it yourself, as scenelab cannot show that it wrote it in this workspace."
OTHER = "put back a copy of it, or delete it."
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


def verify(context: Context, repair: bool = False) -> VerifyResult:
    """Checks every stored file, and that the files which it refers to exist.

    With `repair`, a model is mended from its other copy, and what a stage makes again is deleted.
    """
    workspace = context.workspace
    present = [file for file in files_below(workspace.store) if not any(p[0] == "." for p in file.parts)]
    runs = _runs_by_logged_model(present)
    # A kill can leave half a model in MLflow, which no run then refers to.
    present = [f for f in present if f.parts[:2] != (ARTIFACTS, "models") or runs.keys() & f.parts[2:3]]
    checks = {file.path: check for file in present if (check := _check_of(file))}
    needed = {path: fix for file in present if file.path in checks for path, fix in _referred_to(file)}
    damaged = {path: fix for path, fix in needed.items() if path not in checks and not path.exists()}
    for done, (path, (is_sound, fix)) in enumerate(checks.items(), 1):
        if not is_sound(path) and path.exists():  # a running job may have replaced a checkpoint meanwhile
            damaged[path] = fix
        context.report("Verifying", done, len(checks), "files")
    files = {file.path: file for file in present}
    damages = [Damage(file=str(path), fix=fix) for path, fix in damaged.items()]
    if repair:
        damages = [_repair(workspace, path, fix, files, runs) for path, fix in damaged.items()]
    return VerifyResult(files=len(checks.keys() | needed.keys()), damaged=damages)


def _repair(
    workspace: Workspace,
    path: Location,
    fix: str,
    files: dict[Location, StoredFile],
    runs: dict[str, RunFolder],
) -> Damage:
    """Mends a model, or deletes what a stage makes again. Other damage is only reported."""
    if fix == MODEL and workspace.contains(path):
        return Damage(file=str(path), fix=fix, repaired=_repair_model(workspace, path, runs))
    if fix != REMADE:
        return Damage(file=str(path), fix=fix)
    if not (workspace.contains(path) and WORKSPACE.owns(files[path])):
        return Damage(file=str(path), fix=FOREIGN)
    path.unlink()
    return Damage(file=str(path), fix=fix, repaired=True)


def _runs_by_logged_model(files: list[StoredFile]) -> dict[str, RunFolder]:
    paths = [file.path for file in files if file.parts[0] == "runs" and file.parts[2:] == ("run.json",)]
    return {
        model_id: RunFolder(path.parent)
        for path in paths
        if (record := RunRecord.read_if_sound(path))
        for model_id in record.model_ids()
    }


def _check_of(file: StoredFile) -> tuple[Check, str] | None:
    """Returns a file's check and the fix for its damage, or None if it is not scenelab's or has no check."""
    match file.parts:
        case ("mlflow.db",):
            return _is_sound_database, DAMAGED_DATABASE_FIX
        case ("retraining", _, name) if re.fullmatch(FILE_NAME, name):
            return Decision.read_if_sound, Decision.FIX
        case (top, *_, name) if not WORKSPACE.names("/".join(file.parts)):
            is_stored = top in FOLDERS and top != "downloads" and name.endswith(".json")
            with suppress(OSError):  # a running job has removed it, or it is another user's
                if is_stored and is_document(file.path):
                    return is_intact, OTHER
        case ("datasets", _, "shards", _):
            return shard_files.is_sound, INGEST
        case ("datasets", _, "versions", _):
            return _is_sound_manifest, INGEST
        case ("datasets", _, "latest.json"):
            return datasets.Latest.read_if_sound, INGEST
        case ("datasets", _, "features", *_):
            return cache.is_sound, REMADE
        case ("runs", _, "run.json"):
            return RunRecord.read_if_sound, BACKUP
        case ("runs", _, folder, _, name) if folder in CHECKPOINT_FOLDERS:
            is_state = name.endswith(".json")
            return (CheckpointState.read_if_sound if is_state else tensor_files.is_sound), REMADE
        case ("runs" | "mlflow-artifacts", *_, "model", name) if name in MODEL_FILES:
            return MODEL_FILES[name], MODEL
        case ("datasets" | "evaluations", *_, name) if name.endswith(".json"):
            return is_intact, REMADE
    return None


def _referred_to(file: StoredFile) -> list[tuple[Location, str]]:
    """Returns the files that this one needs, each with the fix for its loss."""
    match file.parts:
        case ("datasets", _, "latest.json") if latest := datasets.Latest.read_if_sound(file.path):
            return [(file.path.parent / "versions" / f"{latest.version}.json", INGEST)]
        case ("datasets", _, "versions", _) if manifest := datasets.Manifest.read_if_sound(file.path):
            shards = file.path.parent.parent / "shards"
            return [(shards / shard.file, INGEST) for split in manifest.splits.values() for shard in split]
        case ("runs" | "mlflow-artifacts", *_, "model", "model.json"):
            return [(file.path.with_name(WEIGHTS_FILE), MODEL)]
    return []


def _is_sound_manifest(path: Location) -> bool:
    """Reads a manifest, and compares its counts with the shards', as an older one has no checksum."""
    manifest = datasets.Manifest.read_if_sound(path)
    if manifest is None or manifest.version != path.stem:
        return False
    for shard in (shard for split in manifest.splits.values() for shard in split):
        name, storage = for_arrow(path.parent.parent / "shards" / shard.file)
        with suppress(OSError, ValueError):  # the shard's own check reports that
            if pq.read_metadata(name, filesystem=storage).num_rows != shard.images:
                return False
    return True


def _is_sound_database(path: Location) -> bool:
    with suppress(sqlite3.DatabaseError), closing(sqlite3.connect(str(path), timeout=60)) as database:
        return bool(database.execute("PRAGMA integrity_check").fetchall() == [("ok",)])
    return False


def _repair_model(workspace: Workspace, path: Location, runs: dict[str, RunFolder]) -> bool:
    """Copies a model from MLflow to its run, or the other way. Returns whether `path` is then sound."""
    model = path.parent
    if model.parent.parent == workspace.store / "runs":
        repair_from_mlflow(workspace, RunFolder(model.parent))
    elif run := runs.get(model_id := model.parent.parent.parent.name):
        repair_from_run(workspace, run, model_id, model)
    return bool(MODEL_FILES[path.name](path))
