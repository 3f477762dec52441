"""Keeps MLflow's SQLite database usable when its workspace is moved, or its file is replaced."""

import sqlite3
from contextlib import closing
from pathlib import Path

ARTIFACTS = "mlflow-artifacts"
PATH_COLUMNS = {
    "experiments": "artifact_location",
    "runs": "artifact_uri",
    "logged_models": "artifact_location",
    "model_versions": "storage_location",
}
_opened: dict[str, int] = {}
"""By URI, the inode of the file that MLflow has open."""


def follow_replacement(database: Path, uri: str) -> None:
    """Makes MLflow open the database again if it is another file than before, as it is after `restore`.

    MLflow keeps its connections for as long as the process runs, and has no call to close them.
    """
    if not database.exists():
        database.parent.mkdir(parents=True, exist_ok=True)
        database.touch()  # an empty file is an empty database
    inode = database.stat().st_ino
    if _opened.setdefault(uri, inode) == inode:
        return
    from mlflow.store.model_registry.sqlalchemy_store import SqlAlchemyStore as RegistryStore
    from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore as TrackingStore
    from mlflow.tracking._model_registry.registry import ModelRegistryStoreRegistry
    from mlflow.tracking._tracking_service.registry import TrackingStoreRegistry

    for store in (TrackingStore, RegistryStore):
        if engine := store._engine_map.pop(uri, None):
            engine.dispose()
    for registry in (TrackingStoreRegistry, ModelRegistryStoreRegistry):
        registry._get_store_with_resolved_uri.cache_clear()
    _opened[uri] = inode


def forget_artifact_locations() -> None:
    """Clears MLflow's cache of them. Its key is a run's id, which a workspace shares with its copies."""
    from mlflow.tracking._tracking_service.utils import _artifact_repos_cache

    _artifact_repos_cache.clear()


def follow_move(root: Path) -> None:
    """Points the workspace's database at the artifacts beside it. MLflow stores absolute paths."""
    here = (root / ARTIFACTS).as_uri()
    with closing(sqlite3.connect(root / "mlflow.db", timeout=60)) as database, database:
        stored = {location for (location,) in database.execute("SELECT artifact_location FROM experiments")}
        for before in {location for location in stored if location.endswith(f"/{ARTIFACTS}")} - {here}:
            for table, column in PATH_COLUMNS.items():
                database.execute(f"UPDATE {table} SET {column} = replace({column}, ?, ?)", (before, here))
