import pytest
import requests
from services import mlflow_server

from scenelab.models.errors import ExplainedError
from scenelab.pipeline.storage.workspace import Workspace
from scenelab.pipeline.tracking.connection import reachable
from scenelab.pipeline.tracking.removal import is_logged
from scenelab.pipeline.tracking.runs import Tracker

PASSWORD = "a password for this test"


def test_a_run_that_the_server_lacks_is_told_from_one_that_it_denies(tmp_path, monkeypatch):
    with mlflow_server(tmp_path, admin_password=PASSWORD) as address:
        for name in ("owner", "stranger"):
            user = {"username": name, "password": PASSWORD}
            created = requests.post(
                f"{address}/api/2.0/mlflow/users/create", json=user, auth=("admin", PASSWORD), timeout=120
            )
            assert created.ok
        monkeypatch.setenv("MLFLOW_TRACKING_URI", address)
        monkeypatch.setenv("MLFLOW_TRACKING_PASSWORD", PASSWORD)
        monkeypatch.setenv("MLFLOW_TRACKING_USERNAME", "owner")
        workspace = Workspace.at(tmp_path / "workspace")
        run = Tracker.create(workspace, "first").run_id
        assert Tracker.open(workspace, run).run_id == run
        assert Tracker.open(workspace, "0" * 32) is None
        assert not is_logged(workspace, "m-" + "0" * 32)

        monkeypatch.setenv("MLFLOW_TRACKING_USERNAME", "stranger")
        with pytest.raises(ExplainedError, match="denies these credentials"), reachable(workspace):
            Tracker.open(workspace, run)
