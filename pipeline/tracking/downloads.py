"""Copies of the models that MLflow holds. A process fetches each only once."""

import atexit
import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from scenelab.models.errors import InputError
from scenelab.models.saved.documents import CARD_FILE, WEIGHTS_FILE
from scenelab.models.waiting import waiting
from scenelab.pipeline.storage.workspace import Workspace
from scenelab.pipeline.tracking.connection import (
    as_default_store,
    connect,
    refusal,
    tracking_uri,
    unreachable,
)

_REGISTERED = re.compile(r"models:/(?P<name>[^/@]+)(?:@(?P<alias>[^/]+)|/(?P<number>\d+))")
_copies: dict[tuple[str, str], Path] = {}


def registered_version(workspace: Workspace, uri: str) -> str:
    """Returns `models:/NAME/VERSION` for the version that an alias means just now."""
    version = _version(workspace, uri)
    return _name(version) if version else uri


def download_model(workspace: Workspace, uri: str) -> Path:
    """Returns a local copy of the model folder inside a logged or registered model."""
    from scenelab.models.saved.tensor_files import is_sound

    # A restored store gives out the same numbers again, so a version is known by the model that it holds.
    version = _version(workspace, uri)
    key = tracking_uri(workspace), version.source if version else uri
    may_move = not version and uri.startswith("models:/") and uri.count("/") > 1  # as NAME/latest does
    if may_move or key not in _copies or not is_sound(_copies[key] / WEIGHTS_FILE):
        from mlflow.artifacts import download_artifacts

        copy = tempfile.mkdtemp(prefix="scenelab-model-")
        atexit.register(shutil.rmtree, copy, ignore_errors=True)
        with _explained(workspace, uri), as_default_store(workspace), waiting(f"Fetching {uri}"):
            downloaded = download_artifacts(_name(version) if version else uri, dst_path=copy)
        folder = Path(downloaded, "artifacts", "model")
        if not (folder / CARD_FILE).exists():
            raise InputError(uri, "this model was not logged by scenelab.", "give one that was.")
        _copies[key] = folder
    return _copies[key]


def forget_downloads() -> None:
    """Makes the next download fetch its model again, which shows whether MLflow still has the files."""
    _copies.clear()


def _name(version: Any) -> str:
    return f"models:/{version.name}/{version.version}"


def _version(workspace: Workspace, uri: str) -> Any:
    client = connect(workspace)
    parts = _REGISTERED.fullmatch(uri)
    if not parts:
        return None
    with _explained(workspace, uri):
        if parts["alias"]:
            return client.get_model_version_by_alias(parts["name"], parts["alias"])
        return client.get_model_version(parts["name"], parts["number"])


@contextmanager
def _explained(workspace: Workspace, uri: str) -> Iterator[None]:
    from mlflow.exceptions import MlflowException

    try:
        yield
    except MlflowException as error:
        if "API request to" in str(error) or refusal(error):
            raise unreachable(workspace, error) from error
        raise InputError(
            uri,
            f"the MLflow store of {workspace.store} has no such model ({error.message}).",
            "look it up in `scenelab ui`, or give another workspace.",
        ) from error
