"""Removes a run's model from MLflow. Its settings and curves stay, as they are small."""

import json
import sqlite3
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from typing import Any, NamedTuple
from urllib.parse import unquote, urlsplit

from scenelab.pipeline.storage.credentials import without_secrets
from scenelab.pipeline.storage.ownership import Layout
from scenelab.pipeline.storage.stored_files import MLFLOW_MODEL, MLFLOW_RUN
from scenelab.pipeline.storage.workspace import Workspace
from scenelab.pipeline.tracking.connection import as_default_store, connect, has_own_store, if_tracked
from scenelab.pipeline.tracking.moved_store import ARTIFACTS
from scenelab.pipeline.tracking.registry import REPLACED_TAG, RUN_TAG
from scenelab.pipeline.tracking.run_folder import RunRecord
from scenelab.pipeline.tracking.runs import WORKSPACE_TAG, Tracker

VERSIONS_QUERY = """
SELECT name, version, run_id,
    (SELECT json_group_object(key,value) FROM model_version_tags WHERE (name, version) = (v.name, v.version)),
    (SELECT json_group_array(alias) FROM registered_model_aliases WHERE (name, version) = (v.name, v.version))
FROM model_versions v WHERE current_stage IS NOT 'Deleted_Internal'
"""


class Registered(NamedTuple):
    model: str
    version: int
    run: str | None
    mlflow_run_id: str
    aliases: list[str]
    replaced: int | None

    @classmethod
    def of(
        cls, model: str, version: int, run_id: str, tags: dict[str, str], aliases: list[str]
    ) -> "Registered":
        return cls(model, version, tags.get(RUN_TAG), run_id, aliases, int(tags.get(REPLACED_TAG, 0)) or None)


def registered_versions(workspace: Workspace) -> list[Registered]:
    """Lists every version of every registered model.

    The workspace's own database is read directly, as importing MLflow takes most of the time of `list`.
    """
    if has_own_store(workspace):
        with (
            suppress(sqlite3.OperationalError),  # MLflow has yet to make its tables
            closing(sqlite3.connect(workspace.root / "mlflow.db")) as database,
        ):
            rows = database.execute(VERSIONS_QUERY)
            return [
                Registered.of(model, version, run_id, json.loads(tags), json.loads(aliases))
                for model, version, run_id, tags, aliases in rows
            ]
    client = connect(workspace)
    aliases = {model.name: model.aliases for model in _all(client.search_registered_models)}
    return [
        Registered.of(
            entry.name,
            int(entry.version),
            entry.run_id,
            entry.tags,
            [alias for alias, version in aliases[entry.name].items() if str(version) == str(entry.version)],
        )
        for entry in _all(client.search_model_versions)
    ]


def remove_model(workspace: Workspace, record: RunRecord, registered: list[Registered]) -> list[str]:
    """Removes a run's models, their registered versions and the artifacts that MLflow's server holds.

    Returns what it leaves: artifacts in a folder outside the workspace, files that others have logged, and
    all of a run that another workspace made, such as the one that this is a copy of.
    """
    tracker = Tracker.open(workspace, record.mlflow_run_id)
    if tracker is None:
        return []
    client = tracker.client
    run = client.get_run(tracker.run_id)
    models = client.search_logged_models([run.info.experiment_id], f"source_run_id = '{tracker.run_id}'")
    layouts = {model.artifact_location: MLFLOW_MODEL for model in models}
    layouts[run.info.artifact_uri] = MLFLOW_RUN
    if not has_own_store(workspace) and not _was_made_by(workspace, run):
        return list(map(without_secrets, layouts))
    for entry in registered:
        if entry.mlflow_run_id == tracker.run_id:
            client.delete_model_version(entry.model, str(entry.version))
    with as_default_store(workspace):
        left = [path for uri, layout in layouts.items() for path in _remove_artifacts(workspace, uri, layout)]
    for model in models:
        client.delete_logged_model(model.model_id)
    return left


def _was_made_by(workspace: Workspace, run: Any) -> bool:
    """Whether this workspace made the run: by its tag, or without one by the folder of its data set."""
    if WORKSPACE_TAG in run.data.tags:
        return bool(run.data.tags[WORKSPACE_TAG] == str(workspace.store))
    sources = {entry.dataset.source: entry.dataset.name for entry in run.inputs.dataset_inputs}
    folder = workspace.store / "datasets"
    return any(source == json.dumps({"uri": str(folder / name)}) for source, name in sources.items())


def _remove_artifacts(workspace: Workspace, uri: str, layout: Layout) -> list[str]:
    """Removes a server's artifacts, and returns what it leaves. The caller removes those in the workspace."""
    from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository

    location = unquote(uri).removeprefix("file://")
    if any(location.startswith(f"{place / ARTIFACTS}/") for place in (workspace.store, workspace.root)):
        return []
    if urlsplit(uri).scheme in ("", "file"):
        return [location]
    repository = get_artifact_repository(uri)
    paths = list(_artifact_paths(repository))
    if all(map(layout.names, paths)):
        repository.delete_artifacts()
        return []
    for path in filter(layout.names, paths):
        repository.delete_artifacts(path)
    return [f"{without_secrets(uri)}/{path}" for path in paths if not layout.names(path)]


def _artifact_paths(repository: Any, folder: str | None = None) -> Iterator[str]:
    for entry in repository.list_artifacts(folder):
        yield from _artifact_paths(repository, entry.path) if entry.is_dir else [entry.path]


def is_logged(workspace: Workspace, model_id: str) -> bool:
    """Whether MLflow knows this logged model."""
    client = connect(workspace)
    return if_tracked(client, client.get_logged_model, model_id) is not None


def _all(search: Callable[..., Any]) -> Iterator[Any]:
    """Yields the entries of every page of a search."""
    page = search()
    yield from page
    while page.token:
        page = search(page_token=page.token)
        yield from page
