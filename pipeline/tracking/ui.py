"""`scenelab ui`: MLflow's web interface on the workspace's store."""

import logging
import os
import signal
import socket
import subprocess
import sys
import time
import webbrowser
from contextlib import suppress

from scenelab.models.errors import InputError
from scenelab.pipeline.storage.credentials import without_secrets
from scenelab.pipeline.storage.workspace import Workspace
from scenelab.pipeline.tracking.connection import (
    SETTINGS,
    connect,
    experiment_name,
    outage_errors,
    tracking_uri,
)

log = logging.getLogger(__name__)

HOST = "127.0.0.1"


def serve(workspace: Workspace, port: int, browser: bool) -> None:
    """Serves until it is interrupted. If MLFLOW_TRACKING_URI names a server, that one is opened instead."""
    store = tracking_uri(workspace)
    if store.lower().startswith(("http://", "https://")):
        return _announce(without_secrets(store).rstrip("/") + _runs_page(workspace), browser)
    if "MLFLOW_TRACKING_URI" not in os.environ and not (workspace.root / "mlflow.db").exists():
        raise InputError(
            workspace.root, "this workspace has no runs.", "train first, or give another --workspace."
        )
    if _is_listening(port):
        raise InputError(f"port {port}", "another program uses it.", "choose another with --port.")
    server = subprocess.Popen(
        [sys.executable, "-m", "mlflow", "server", "--host", HOST, "--port", str(port), "--workers", "1"],
        env=SETTINGS | dict(os.environ) | _server_settings(workspace),
        start_new_session=True,  # so that its children can be ended with it
    )
    for ending in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(ending, signal.default_int_handler)
    try:
        page = _runs_page(workspace)
        while server.poll() is None and not _is_listening(port):
            time.sleep(0.2)
        if server.poll() is None:
            _announce(f"http://{HOST}:{port}{page}", browser)
            log.info("Press Ctrl-C to stop it")
        raise RuntimeError(f"the MLflow server ended with status {server.wait()}")
    except KeyboardInterrupt:
        return None
    finally:
        with suppress(ProcessLookupError):
            os.killpg(server.pid, signal.SIGTERM)
        server.wait()


def _server_settings(workspace: Workspace) -> dict[str, str]:
    return {
        "MLFLOW_BACKEND_STORE_URI": tracking_uri(workspace),
        "MLFLOW_ARTIFACTS_DESTINATION": str(workspace.root / "mlartifacts"),
        "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
        # Python and Uvicorn would each import from the current folder, which may be someone's workspace.
        "PYTHONSAFEPATH": "1",
        "UVICORN_APP_DIR": os.devnull,
    }


def _runs_page(workspace: Workspace) -> str:
    """Returns the path of the table of runs. MLflow's own links lead to its view for GenAI applications."""
    with suppress(*outage_errors()):  # a server may let in only the browser
        if experiment := connect(workspace).get_experiment_by_name(experiment_name()):
            return f"/#/experiments/{experiment.experiment_id}/runs?workflowType=machine_learning"
    return ""


def _announce(address: str, browser: bool) -> None:
    log.info("MLflow is at %s", address)
    if browser:
        webbrowser.open(address)


def _is_listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((HOST, port)) == 0
