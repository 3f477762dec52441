import sqlite3
import threading
from contextlib import closing
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from scenelab import api
from scenelab.pipeline.deploy.serve.stage import Follower
from scenelab.pipeline.storage.workspace import Workspace
from scenelab.pipeline.tracking.connection import as_default_store


def test_an_address_from_the_environment_does_not_outlast_its_variable(workspace, tmp_path, monkeypatch):
    first, second = (f"sqlite:///{tmp_path}/{name}.db" for name in ("first", "second"))
    monkeypatch.setenv("MLFLOW_TRACKING_URI", first)
    with as_default_store(workspace):
        import mlflow  # only now, with scenelab's settings

        assert mlflow.get_tracking_uri() == first
    monkeypatch.setenv("MLFLOW_TRACKING_URI", second)
    assert mlflow.get_tracking_uri() == second


@pytest.mark.parametrize(
    ("status", "body", "cause"),
    [
        (401, "You are not authenticated.", "asks for credentials"),
        (403, "Permission denied", "denies these credentials"),
        (403, '{"error_code": "PERMISSION_DENIED", "message": "no"}', "denies these credentials"),
    ],
)
def test_a_refusal_is_not_called_an_outage(status, body, cause, tmp_path, monkeypatch):
    class Guard(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(status)
            self.end_headers()
            self.wfile.write(body.encode())

    with HTTPServer(("127.0.0.1", 0), Guard) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://127.0.0.1:{server.server_port}")
        with pytest.raises(api.ExplainedError, match=cause):
            api.rollback("streets", workspace=tmp_path, progress=False)


def test_a_host_name_that_mlflow_does_not_allow_is_explained(mlflow_address, tmp_path, monkeypatch):
    monkeypatch.setenv(
        "MLFLOW_TRACKING_URI", mlflow_address.replace("127.0.0.1", "127.1")
    )  # the same address
    with pytest.raises(api.ExplainedError, match="--allowed-hosts"):
        api.rollback("streets", workspace=tmp_path, progress=False)


def test_a_server_follows_the_champion_after_the_database_is_restored(team):
    follower, changes = Follower(Workspace.at(team.root), "models:/streets@champion"), []
    (team.root / "mlflow.db").rename(team.root / "lost.db")
    follower.look(lambda version, model: changes.append(version))
    assert api.restore("streets", **team.place).outcome == "restored"
    api.train("photos", "second", recipe="demo", settings={"train.epochs": 1}, **team.place)
    api.promote("second", "streets", **team.place)
    follower.look(lambda version, model: changes.append(version))
    assert changes == ["models:/streets/2"]
    with closing(sqlite3.connect(team.root / "mlflow.db")) as database:  # and not the file that was moved
        assert database.execute("SELECT version FROM registered_model_aliases").fetchall() == [(2,)]
