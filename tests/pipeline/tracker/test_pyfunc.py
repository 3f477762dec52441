import json
import os
import shutil
import signal
import subprocess
import sys
import time
import urllib.request
from pathlib import Path

import numpy as np

from scenelab.models import Model
from scenelab.pipeline.tracker.connection import connect, tracking_uri
from scenelab.pipeline.tracker.runs import Tracker, download_model
from scenelab.pipeline.workspace import Workspace


def test_the_served_model_answers_with_predicts_labels(workspace, dataset, trained, port, tmp_path):
    image, programs = dataset.images(["test"])[2].image, Path(sys.executable).parent
    model = f"runs:/{trained.mlflow_run_id}/model"
    server = subprocess.Popen(
        [programs / "mlflow", "models", "serve", "-m", model, "--env-manager", "local", "--port", str(port)],
        env=os.environ
        | {
            "MLFLOW_TRACKING_URI": tracking_uri(workspace),
            "PATH": f"{programs}:{os.environ['PATH']}",
        },
        cwd=tmp_path,
        start_new_session=True,
    )
    request = urllib.request.Request(
        f"http://127.0.0.1:{port}/invocations",
        json.dumps({"inputs": [np.asarray(image).tolist()]}).encode(),
        {"Content-Type": "application/json"},
    )
    direct, answer, deadline = (
        urllib.request.build_opener(urllib.request.ProxyHandler({})),
        None,
        time.time() + 180,
    )
    try:
        while answer is None:
            try:
                answer = json.load(direct.open(request))
            except urllib.error.URLError as error:
                if (
                    isinstance(error, urllib.error.HTTPError)
                    or server.poll() is not None
                    or time.time() > deadline
                ):
                    raise
                time.sleep(0.5)
    finally:
        os.killpg(server.pid, signal.SIGTERM)
        server.wait()
    assert answer["predictions"] == [Model.load(trained.model).predict(image).tolist()]


def test_the_logged_model_has_a_signature_its_own_code_and_no_pickle(workspace, trained):
    folder = download_model(workspace, f"runs:/{trained.mlflow_run_id}/model").parents[1]
    assert "uint8" in (folder / "MLmodel").read_text()
    assert (folder / "code/scenelab/models/network.py").is_file()
    assert "scenelab" not in (folder / "requirements.txt").read_text()
    assert not list(folder.rglob("*.pkl"))


def test_a_copied_workspace_finds_its_own_models(workspace, trained, tmp_path):
    copy = Workspace.at(
        shutil.copytree(workspace.root, tmp_path / "copy", ignore=shutil.ignore_patterns("runs"))
    )
    client = connect(copy)
    output = client.get_run(trained.mlflow_run_id).outputs.model_outputs[0]
    assert client.get_logged_model(output.model_id).artifact_location.startswith(copy.root.as_uri())
    client.log_text(Tracker.create(copy, "later").run_id, "text", "later.txt")
    assert [len(list(place.root.rglob("later.txt"))) for place in (workspace, copy)] == [0, 1]
