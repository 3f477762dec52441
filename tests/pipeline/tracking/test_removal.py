from scenelab.pipeline.storage.workspace import Workspace
from scenelab.pipeline.tracking import removal
from scenelab.pipeline.tracking.connection import connect
from scenelab.pipeline.tracking.registry import REPLACED_TAG, RUN_TAG
from scenelab.pipeline.tracking.removal import Registered, registered_versions


def test_the_own_database_lists_the_versions_that_mlflow_does(tmp_path, monkeypatch):
    monkeypatch.delenv("MLFLOW_TRACKING_URI", raising=False)
    workspace = Workspace.at(tmp_path)
    (tmp_path / "mlflow.db").touch()  # as when its first command was killed
    assert registered_versions(workspace) == []

    client = connect(workspace)
    for name in ("old name", "by hand", "deleted"):
        client.create_registered_model(name)
        client.create_model_version(name, "/model")
    for run in ("removed", 'a "run"'):
        client.create_model_version("old name", "/model", "id", {RUN_TAG: run, REPLACED_TAG: "1"})
    client.set_registered_model_alias("old name", "champion", "3")
    client.delete_model_version("old name", "2")
    client.rename_registered_model("old name", "Straße")
    client.delete_registered_model("deleted")

    expected = [
        Registered("Straße", 1, None, None, [], None),
        Registered("Straße", 3, 'a "run"', "id", ["champion"], 1),
        Registered("by hand", 1, None, None, [], None),
    ]
    with monkeypatch.context() as without_client:
        without_client.delattr(removal, "connect")
        assert sorted(registered_versions(workspace)) == expected
    monkeypatch.setattr(removal, "has_own_store", lambda workspace: False)
    assert sorted(registered_versions(workspace)) == expected
