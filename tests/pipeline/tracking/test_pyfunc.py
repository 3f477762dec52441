import base64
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
import pandas
import pytest
from uploads import encoded

from scenelab import api
from scenelab.models.model import Model
from scenelab.pipeline.storage.workspace import Workspace
from scenelab.pipeline.tracking.connection import connect, tracking_uri
from scenelab.pipeline.tracking.downloads import download_model
from scenelab.pipeline.tracking.runs import Tracker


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
    assert "int16" in (folder / "MLmodel").read_text()
    assert (folder / "code/scenelab/models/nn/network.py").is_file()
    assert "scenelab" not in (folder / "requirements.txt").read_text()
    assert not list(folder.rglob("*.pkl"))


def test_mlflows_model_takes_files_in_base64_and_no_path(workspace, dataset, trained, tmp_path):
    from mlflow.exceptions import MlflowException
    from mlflow.pyfunc import load_model, scoring_server

    served = load_model(str(download_model(workspace, f"runs:/{trained.mlflow_run_id}/model").parents[1]))
    images, model = [dataset.images(["test"])[index].image for index in (0, 2)], Model.load(trained.model)

    def ask(inputs):
        answer = scoring_server.invocations(json.dumps({"inputs": inputs}), "application/json", served, None)
        return json.loads(answer.response)["predictions"]

    files = [base64.b64encode(encoded(image)).decode() for image in images]
    assert ask(files) == [model.predict(image).tolist() for image in images]
    assert np.array_equal(served.predict(np.asarray(images[0])[None]), [model.predict(images[0])])
    for form in (files[0], {"image": files[:1]}, [f"data:image/png;base64,{files[0]}"]):
        assert ask(form) == ask(files[:1])
    assert np.array_equal(served.predict(pandas.DataFrame({"image": files[:1]})), ask(files[:1]))
    images[0].save(tmp_path / "a.png")
    for wrong in ([str(tmp_path / "a.png")], [files[0][:40]], [[[[300, 0, 0]]]], [[[[0.5, 0, 0]]]], {"a": 1}):
        with pytest.raises(MlflowException, match="Fix: give"):
            ask(wrong)


def test_a_registered_model_is_fetched_once_by_any_of_its_names(team, monkeypatch):
    import mlflow.artifacts

    fetched = []
    download = mlflow.artifacts.download_artifacts
    monkeypatch.setattr(
        mlflow.artifacts,
        "download_artifacts",
        lambda uri, **more: fetched.append(uri) or download(uri, **more),
    )
    for name in ("models:/streets@champion", "models:/streets/1"):
        api.evaluate(name, "photos", split="val", **team.place)
    assert fetched == ["models:/streets/1"]
    before = api.load_model("models:/streets/latest", workspace=team.root).card
    assert team.retrain().champion == 2
    assert api.load_model("models:/streets/latest", workspace=team.root).card != before


def test_a_copied_workspace_finds_its_own_models(workspace, trained, tmp_path):
    copy = Workspace.at(
        shutil.copytree(workspace.root, tmp_path / "copy", ignore=shutil.ignore_patterns("runs"))
    )
    client = connect(copy)
    output = client.get_run(trained.mlflow_run_id).outputs.model_outputs[0]
    assert client.get_logged_model(output.model_id).artifact_location.startswith(copy.root.as_uri())
    client.log_text(Tracker.create(copy, "later").run_id, "text", "later.txt")
    assert [len(list(place.root.rglob("later.txt"))) for place in (workspace, copy)] == [0, 1]
