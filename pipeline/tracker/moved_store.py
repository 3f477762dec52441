"""MLflow stores the absolute paths of artifacts, and has no call to change them when a workspace moves."""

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


def follow_move(root: Path) -> None:
    """Points the workspace's own database at the artifacts beside it."""
    here = (root / ARTIFACTS).as_uri()
    with closing(sqlite3.connect(root / "mlflow.db", timeout=60)) as database, database:
        stored = {location for (location,) in database.execute("SELECT artifact_location FROM experiments")}
        for before in {location for location in stored if location.endswith(f"/{ARTIFACTS}")} - {here}:
            for table, column in PATH_COLUMNS.items():
                database.execute(f"UPDATE {table} SET {column} = replace({column}, ?, ?)", (before, here))
