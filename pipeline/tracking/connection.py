"""The connection to MLflow's store, and its absence."""

import logging
import os
import re
import sqlite3
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar
from unittest.mock import patch
from urllib.parse import quote, unquote

from filelock import FileLock

from scenelab.models.errors import ExplainedError, InputError, is_full_disk
from scenelab.models.waiting import waiting
from scenelab.pipeline.storage.credentials import (
    redacted,
    user_info,
    with_quoted_user,
    without_secrets,
    without_user,
)
from scenelab.pipeline.storage.workspace import Workspace
from scenelab.pipeline.tracking.moved_store import follow_move, follow_replacement, forget_artifact_locations

if TYPE_CHECKING:
    from mlflow import MlflowClient

log = logging.getLogger(__name__)

SETTINGS = {
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "2",  # MLflow's seven would take four minutes
    "MLFLOW_LOGGING_LEVEL": "WARNING",
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
}
DAMAGED_DATABASE_FIX = "move it away, and run `scenelab restore` for each registered model."
_DEFAULT_STORE = threading.RLock()

Entity = TypeVar("Entity")


def apply_settings() -> None:
    """Sets MLflow's variables that the user has not. Call it before the import, which reads some."""
    for name, value in SETTINGS.items():
        os.environ.setdefault(name, value)


def tracking_uri(workspace: Workspace) -> str:
    """Returns MLFLOW_TRACKING_URI, or else the URI of the workspace's database."""
    return os.environ.get("MLFLOW_TRACKING_URI") or f"sqlite:///{quote(str(workspace.root / 'mlflow.db'))}"


def has_store(workspace: Workspace) -> bool:
    """Whether a store exists. Unlike `connect`, this makes no database."""
    return bool(os.environ.get("MLFLOW_TRACKING_URI")) or (workspace.root / "mlflow.db").exists()


def has_own_store(workspace: Workspace) -> bool:
    """Whether MLflow's database is the workspace's own file, even if MLFLOW_TRACKING_URI names it."""
    database = _database_file(workspace)
    return database == workspace.root.resolve() / "mlflow.db" and database.exists()


def _database_file(workspace: Workspace) -> Path | None:
    scheme, _, path = tracking_uri(workspace).partition(":///")
    return Path(unquote(path.partition("?")[0])).resolve() if scheme.startswith("sqlite") else None


def connect(workspace: Workspace) -> "MlflowClient":
    """Returns a client of the workspace's store, and makes its database if need be."""
    apply_settings()
    _separate_credentials()
    workspace.root.mkdir(parents=True, exist_ok=True)
    if workspace.bucket and not has_store(workspace):
        log.warning("Runs are tracked on this computer only. To share them, set MLFLOW_TRACKING_URI")
    uri = tracking_uri(workspace)
    # Two processes must not both create the database.
    with waiting("Opening MLflow"), FileLock(workspace.root / ".mlflow.lock"):
        from mlflow import MlflowClient

        if database := _database_file(workspace):
            follow_replacement(database, uri)
            forget_artifact_locations()
        client = MlflowClient(uri, uri)
        if has_own_store(workspace):
            follow_move(workspace.root)
        return client


def _separate_credentials() -> None:
    """Moves a user and a password from MLFLOW_TRACKING_URI, which MLflow prints, to their variables."""
    uri = os.environ.get("MLFLOW_TRACKING_URI", "")
    if "://" not in uri and re.match(r"[^/]*:.*@", uri):
        raise InputError("MLFLOW_TRACKING_URI", "it names no scheme.", "begin it with http:// or https://.")
    if not user_info(uri):
        return
    if uri.lower().startswith(("http://", "https://")):
        user, _, password = user_info(with_quoted_user(uri)).removesuffix("@").partition(":")
        os.environ["MLFLOW_TRACKING_USERNAME"] = unquote(user)
        os.environ["MLFLOW_TRACKING_PASSWORD"] = unquote(password)
        os.environ["MLFLOW_TRACKING_URI"] = without_user(uri)
    else:
        with suppress(InputError):  # SQLAlchemy reads such an address by its own rule, and hides the password
            os.environ["MLFLOW_TRACKING_URI"] = with_quoted_user(uri)


def outage_errors() -> tuple[type[Exception], ...]:
    """Returns the errors that MLflow raises when its server or its database is away."""
    apply_settings()
    from mlflow.exceptions import MlflowException
    from sqlalchemy.exc import DatabaseError

    return MlflowException, DatabaseError, sqlite3.DatabaseError, OSError


def if_found(get: Callable[[str], Entity], key: str) -> Entity | None:
    """Calls one of the client's getters, and returns None for what MLflow does not have."""
    try:
        return get(key)
    except outage_errors() as error:
        if getattr(error, "error_code", None) == "RESOURCE_DOES_NOT_EXIST":
            return None
        raise


def if_tracked(client: "MlflowClient", get: Callable[[str], Entity], key: str) -> Entity | None:
    """As `if_found`, for a run or a logged model. A server with authentication denies those that it lacks."""
    try:
        return if_found(get, key)
    except outage_errors() as error:
        if getattr(error, "error_code", None) != "PERMISSION_DENIED":
            raise
    # This raises if the experiment is denied too. Otherwise they would be readable, if they were in it.
    client.get_experiment_by_name(experiment_name())
    return None


def experiment_name() -> str:
    return os.environ.get("MLFLOW_EXPERIMENT_NAME") or "scenelab"


@contextmanager
def reachable(workspace: Workspace) -> Iterator[None]:
    """Explains MLflow's absence, where a command cannot do without it."""
    try:
        yield
    except outage_errors() as error:
        if is_full_disk(error):
            raise
        raise unreachable(workspace, error) from error


def refusal(error: Exception) -> tuple[str, str] | None:
    """Returns the cause and the fix, if MLflow's server is there and turns scenelab away."""
    if "Invalid Host header" in str(error):
        return (
            "it refuses to be called by this host name.",
            "add the name to --allowed-hosts of `mlflow server`, or use one that is listed there.",
        )
    code = getattr(error, "error_code", None)
    if code in ("UNAUTHENTICATED", "CUSTOMER_UNAUTHORIZED"):
        return (
            "it asks for credentials, and has accepted none (status 401).",
            "set MLFLOW_TRACKING_USERNAME and MLFLOW_TRACKING_PASSWORD, or MLFLOW_TRACKING_TOKEN.",
        )
    if code == "PERMISSION_DENIED":
        return (
            "it denies these credentials the permission (status 403).",
            "ask its administrator for access to the experiment and the registered model.",
        )
    return None


def unreachable(workspace: Workspace, error: Exception) -> ExplainedError:
    """Turns one of the `outage_errors` into a message with its cause and its fix."""
    subject = f"MLflow at {without_secrets(tracking_uri(workspace))}"
    if refused := refusal(error):
        return ExplainedError(subject, *refused)
    if any(words in str(error) for words in ("disk image is malformed", "file is not a database")):
        return ExplainedError(subject, "its database is damaged.", DAMAGED_DATABASE_FIX)
    if any(words in str(error) for words in ("database or disk is full", "disk I/O error")):
        return ExplainedError(
            subject, "its disk is full or fails.", "make room there, and repeat the command."
        )
    is_silent = "API request to" in str(error) and "failed with error code" not in str(error)
    reason = "it does not answer" if is_silent else redacted(str(error)).strip().partition("\n")[0]
    return ExplainedError(
        subject,
        f"{reason.rstrip('.')}.",
        "check MLFLOW_TRACKING_URI, its server and your access to it, and repeat the command.",
    )


@contextmanager
def as_default_store(workspace: Workspace) -> Iterator[None]:
    """Makes the workspace's store the one that MLflow's functions without a client use.

    MLflow's setters write to the environment, so that is put back afterwards. The caller's experiment is set
    aside, as MLflow refuses to reopen a run of another.
    """
    apply_settings()
    import mlflow

    with _DEFAULT_STORE, patch.dict(os.environ), patch("mlflow.tracking.fluent._active_experiment_id", None):
        uri = tracking_uri(workspace)
        os.environ.pop("MLFLOW_EXPERIMENT_ID", None)
        os.environ.pop("MLFLOW_TRACKING_URI", None)  # or its address would be put back as one that was set
        before = mlflow.get_tracking_uri() if mlflow.is_tracking_uri_set() else None
        mlflow.set_tracking_uri(uri)
        try:
            yield
        finally:
            mlflow.set_tracking_uri(before)
