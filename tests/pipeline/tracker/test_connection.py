from scenelab.pipeline.tracker.connection import as_default_store


def test_an_address_from_the_environment_does_not_outlast_its_variable(workspace, tmp_path, monkeypatch):
    first, second = (f"sqlite:///{tmp_path}/{name}.db" for name in ("first", "second"))
    monkeypatch.setenv("MLFLOW_TRACKING_URI", first)
    with as_default_store(workspace):
        import mlflow  # only now, with scenelab's settings

        assert mlflow.get_tracking_uri() == first
    monkeypatch.setenv("MLFLOW_TRACKING_URI", second)
    assert mlflow.get_tracking_uri() == second
