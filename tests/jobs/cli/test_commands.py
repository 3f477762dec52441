import json
import os
import signal
import subprocess
import sys
import urllib.request
from functools import partial
from importlib.metadata import version
from pathlib import Path
from urllib.parse import quote

import pytest
from scenes import CLASSES, write_scenes
from services import BIN, scenelab, write_users_modules


def test_run_works_beside_a_users_own_modules(tmp_path):
    write_users_modules(tmp_path)
    write_scenes(tmp_path / "my scenes", {"train": 4, "test": 2})
    settings = ["--recipe", "demo", "--set", "train.epochs=2", "--set", "train.batch_size=1"]
    done = scenelab("run", "--data", "my scenes", *settings, "--json", cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    result = json.loads(done.stdout)
    assert result["ingest"]["splits"] == {"train": 4, "test": 2}
    assert [entry["name"] for entry in result["stats"]["classes"]] == CLASSES
    assert (len(result["train"]["losses"]), result["evaluate"]["images"]) == (2, 2)
    assert "in this process" in done.stderr
    assert len([line for line in done.stderr.splitlines() if not line.endswith(" ...")]) < 15
    assert {path.name for path in tmp_path.iterdir() if path.is_dir()} == {"my scenes", "workspace"}


def test_evaluate_prints_the_table_using_the_ray_at_ray_address(workspace, trained, ray_address, tmp_path):
    done = scenelab(
        "evaluate",
        "first",
        "--data",
        "scenes",
        cwd=tmp_path,
        RAY_ADDRESS=ray_address,
        SCENELAB_WORKSPACE=str(workspace.root),
    )
    assert all(name in done.stdout for name in CLASSES), done.stderr
    assert Path(done.stdout.rpartition("Report: ")[2].strip()).is_file()


def test_check_lists_its_findings_and_exits_with_2_for_errors(tmp_path):
    (write_scenes(tmp_path / "own", {"train": 5}) / "labels/train/01.png").unlink()
    done = scenelab("check", "own", cwd=tmp_path)
    assert done.returncode == 2, done.stderr
    assert "Error: unpaired files (1)" in done.stdout
    assert "Warning: wholly void images (1)" in done.stdout
    assert Path(done.stdout.rpartition("Page: ")[2].strip()).is_file()


def test_predict_on_a_few_files_needs_no_ray(trained, tmp_path):
    photos = write_scenes(tmp_path / "own", {"train": 2}) / "images/train"
    done = scenelab("predict", trained.model, photos, "--out", "out", cwd=tmp_path, RAY_ADDRESS="127.0.0.1:1")
    assert done.returncode == 0, done.stderr
    assert sorted(path.name for path in (tmp_path / "out").glob("*.png")) == ["00.png", "01.png"]


def test_stats_prints_weights_and_draws_the_chart(workspace, trained, tmp_path):
    done = scenelab("stats", "scenes", "--workspace", workspace.root, cwd=tmp_path)
    assert "weight" in done.stdout, done.stderr
    assert Path(done.stdout.rpartition("Chart: ")[2].strip()).is_file()


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        (["run", "--data", "gone"], "gone: no such folder or file"),
        (["run", "--set", "train.epoch=1"], "did you mean train.epochs"),
        (["ingest", ".", "--name", "a"], "no known layout"),
        (["train", "--data", "gone", "--name", "a"], "scenelab ingest"),
        (["stats", "a", "--workspace", "ftp://host/a"], "s3://BUCKET"),
        (["stats", "a", "--workspace", "s3://key:se/cret@bucket"], "s3://bucket: credentials"),
        (["check", "."], "no known layout"),
        (["predict", "gone", "a.jpg", "--out", "out"], "train a model first"),
        (["export", "gone", "--out", "model.pt"], "not an .onnx file"),
        (["ui"], "no runs"),
        (["retrain", "--data", "demo", "--model", "m", "--cron", "soon"], "not a schedule"),
        (["retrain", "--data", "demo", "--model", "m", "--cron", "@daily", "--margin", "1"], "--margin"),
    ],
)
def test_bad_input_gets_status_2_and_one_message_and_leaves_nothing(tmp_path, arguments, named):
    done = scenelab(*arguments, cwd=tmp_path)
    assert (done.returncode, done.stdout) == (2, "")
    assert done.stderr.startswith("Error: ")
    assert named in done.stderr
    assert "\nFix: " in done.stderr
    assert not list(tmp_path.iterdir())


def test_the_version_is_printed(tmp_path):
    assert scenelab("--version", cwd=tmp_path).stdout == f"scenelab {version('scenelab')}\n"


def test_the_command_line_loads_without_the_heavy_libraries():
    code = "import sys, scenelab.jobs.cli; print([m for m in ('torch', 'ray', 'mlflow') if m in sys.modules])"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"


def test_ui_serves_the_workspaces_runs_until_it_is_stopped(workspace, trained, port, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    database = quote(os.path.relpath(workspace.root / "mlflow.db"))
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{database}")
    (tmp_path / "mlflow.py").write_text("raise SystemExit('imported from the current folder')")
    arguments = [BIN / "scenelab", "ui", "--no-browser", "--port", str(port), "--workspace", workspace.root]
    heeding = partial(signal.signal, signal.SIGINT, signal.SIG_DFL)  # a shell's background jobs ignore it
    with subprocess.Popen(arguments, stderr=subprocess.PIPE, text=True, preexec_fn=heeding) as server:
        try:
            announced = next(line for line in server.stderr if "MLflow is at" in line)
            address, page = announced.split()[-1].split("/#")
            assert page == "/experiments/1/runs?workflowType=machine_learning"
            direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
            with direct.open(f"{address}/api/2.0/mlflow/runs/get?run_id={trained.mlflow_run_id}") as answer:
                assert json.load(answer)["run"]["info"]["run_name"] == "first"
        finally:
            server.send_signal(signal.SIGINT)
    assert server.returncode == 0
    assert [path.name for path in tmp_path.iterdir()] == ["mlflow.py"]


def test_an_interruption_that_falls_into_a_finaliser_still_stops_the_command(tmp_path):
    script = """
import signal, time
from scenelab.jobs.cli.output import logged_command

class Garbage:
    def __del__(self):
        signal.raise_signal(signal.SIGTERM)

with logged_command(None, "test"):
    Garbage()
    time.sleep(60)
"""
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, done.stderr.startswith("Interrupted.")) == (1, True)


def test_run_with_folds_ingests_and_cross_validates(tmp_path):
    write_scenes(tmp_path / "own", {"train": 6})
    settings = ["--recipe", "demo", "--set", "train.epochs=1"]
    done = scenelab("run", "--data", "own", "--folds", 2, "--name", "cv", *settings, "--json", cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout)["runs"] == ["cv-fold1", "cv-fold2"]
    again = scenelab("run", "--data", "own", "--folds", 2, "--name", "cv", "--json", cwd=tmp_path)
    assert json.loads(again.stdout)["mean_iou"] == json.loads(done.stdout)["mean_iou"], again.stderr


def test_a_dry_run_lists_a_studys_runs(workspace, trained, tmp_path):
    (tmp_path / "study.yaml").write_text("recipe: demo\ngrid: {model.context: [none, enn]}")
    options = ["--data", "scenes", "--seed", 1, "--dry-run", "--workspace", workspace.root, "--json"]
    done = scenelab("ablate", "study.yaml", *options, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert [run["seed"] for run in json.loads(done.stdout)["runs"]] == [1, 1]
