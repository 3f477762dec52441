"""Removes a run's model from MLflow. Its settings and curves stay, as they are small."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from scenelab.pipeline.tracker.connection import as_default_store, connect
from scenelab.pipeline.tracker.registry import REPLACED_TAG, RUN_TAG
from scenelab.pipeline.tracker.runs import Tracker
from scenelab.pipeline.training.run_folder import RunRecord
from scenelab.pipeline.workspace import Workspace


class Registered(NamedTuple):
    model: str
    version: int
    run: str | None
    mlflow_run_id: str
    aliases: list[str]
    replaced: int | None


def registered_versions(workspace: Workspace) -> list[Registered]:
    client = connect(workspace)
    aliases = {model.name: model.aliases for model in _all(client.search_registered_models)}
    return [
        Registered(
            entry.name,
            int(entry.version),
            entry.tags.get(RUN_TAG),
            entry.run_id,
            [alias for alias, version in aliases[entry.name].items() if str(version) == str(entry.version)],
            int(entry.tags.get(REPLACED_TAG, 0)) or None,
        )
        for entry in _all(client.search_model_versions)
    ]


def remove_model(workspace: Workspace, record: RunRecord, registered: list[Registered]) -> None:
    """With the registered versions that hold it, and the run's other artifacts."""
    if (tracker := Tracker.open(workspace, record.mlflow_run_id)) is None:
        return
    from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository

    client, run = tracker.client, tracker.client.get_run(tracker.run_id).info
    for entry in registered:
        if entry.mlflow_run_id == run.run_id:
            client.delete_model_version(entry.model, str(entry.version))
    with as_default_store(workspace):
        for model in client.search_logged_models([run.experiment_id], f"source_run_id = '{run.run_id}'"):
            get_artifact_repository(model.artifact_location).delete_artifacts()
            client.delete_logged_model(model.model_id)
        get_artifact_repository(run.artifact_uri).delete_artifacts()


def is_logged(workspace: Workspace, model_id: str) -> bool:
    client = connect(workspace)
    from mlflow.exceptions import MlflowException

    try:
        client.get_logged_model(model_id)
    except MlflowException as error:
        if error.error_code != "RESOURCE_DOES_NOT_EXIST":
            raise
        return False
    return True


def _all(search: Callable[..., Any]) -> Iterator[Any]:
    yield from (page := search())
    while page.token:
        yield from (page := search(page_token=page.token))
