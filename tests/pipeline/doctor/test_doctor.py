from scenelab import api
from scenelab.models.ops.sweep import cpu


def statuses(**options):
    result = api.doctor(**{"recipe": "demo", "progress": False} | options)
    assert result.is_healthy == all(check.status != "failed" for check in result.checks)
    assert all(check.fix in str(result) for check in result.checks if check.status != "ok")
    return {check.name: check.status for check in result.checks}


def test_a_sound_computer_passes(workspace, trained, engine):
    names = ["devices", "kernels", "storage", "MLflow", "weights", *["collectives"] * (engine == "ray")]
    assert statuses(workspace=workspace, engine=engine) == dict.fromkeys(names, "ok")
    assert not list(workspace.root.glob(".probe-*"))


def test_each_fault_fails_its_own_check(tmp_path, monkeypatch, port):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://127.0.0.1:{port}")
    monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
    monkeypatch.setattr(cpu, "sweep_forward", lambda maps, gates, out: out.fill(0))
    recipe = api.load_recipe("resnet18", {"model.weights": tmp_path / "gone.safetensors"})
    failed = dict.fromkeys(["kernels", "MLflow", "weights"], "failed")
    assert statuses(workspace=tmp_path, recipe=recipe) == {"devices": "ok", "storage": "ok"} | failed


def test_a_bucket_is_probed_and_needs_a_shared_mlflow(bucket, monkeypatch):
    found = statuses(workspace=bucket)
    assert (found["storage"], found["MLflow"]) == ("ok", "warning")

    def refuse(path, content):
        raise OSError("AWS Error ACCESS_DENIED")

    monkeypatch.setattr(type(bucket.bucket), "write_bytes", refuse)
    assert statuses(workspace=bucket)["storage"] == "failed"
