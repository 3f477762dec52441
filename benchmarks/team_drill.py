"""A team's first week, with the manifests' own commands, settings and access policies.

python benchmarks/team_drill.py [FOLDER]

It submits `run`, loses a node, promotes, retrains, and serves the champion as the RayService does.
It needs PostgreSQL and SeaweedFS, which `make drills` installs. FOLDER is new, and keeps the servers' logs.
"""

import io
import json
import re
import shlex
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np
import pytest
import requests
import yaml
from botocore.exceptions import ClientError
from PIL import Image
from team_services import BUCKET, Team, manifest, team_services

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from scenes import write_scenes
from services import descendants, free_port, scenelab, start_scenelab, wait_until

from scenelab import api

# It learns too slowly to label well, so that its challenger wins.
FIRST = "model: {backbone: tiny, hidden: 8}\ndata: {crop: null, zoom: [1, 1], jitter: 0}\n"
FIRST += "train: {epochs: 30, batch_size: 4, optimizer: sgd, lr: 0.000001, validate_every: 30}\n"
FIRST += "execution: {checkpoint_minutes: 0, resize_minutes: 0.02}\n"
LATER = r"train/1[2-5]"  # the photos that arrive before the retraining
STARTED = time.monotonic()


def say(text: str) -> None:
    print(f"{time.monotonic() - STARTED:4.0f} s  {text}", flush=True)


def submit(team: Team, *words: Any) -> dict[str, Any]:
    done = scenelab("submit", "--json", "--", *words, cwd=team.files, **team.laptop)
    assert done.returncode == 0, done.stderr + done.stdout
    return json.loads(done.stdout)


def keys(team: Team, prefix: str) -> list[str]:
    listed = team.bucket.client().list_objects_v2(Bucket=BUCKET, Prefix=prefix)
    return [entry["Key"] for entry in listed.get("Contents", [])]


def check_doors(team: Team) -> None:
    url = f"{team.pods['MLFLOW_TRACKING_URI']}/api/2.0/mlflow/experiments/search?max_results=1"
    account = team.pods["MLFLOW_TRACKING_USERNAME"], team.pods["MLFLOW_TRACKING_PASSWORD"]
    service = manifest(team.files / "settings.yaml", "ConfigMap")["data"]["MLFLOW_TRACKING_URI"].split("/")[2]
    tries = [(service, account), (service, None), ("elsewhere:5000", account)]
    statuses = [requests.get(url, headers={"Host": host}, auth=auth).status_code for host, auth in tries]
    assert statuses == [200, 401, 403], statuses
    for caller, prefix in (("node-1", "photos"), ("node-1", "mlflow"), ("mlflow", "scenelab")):
        with pytest.raises(ClientError, match="AccessDenied"):
            team.bucket.client(caller).put_object(Bucket=BUCKET, Key=f"{prefix}/stray", Body=b"")
    say(f"MLflow answers to {service} with a password only, and the bucket enforces the policies")


def run_and_lose_a_node(team: Team) -> None:
    (team.files / "first.yaml").write_text(FIRST)
    words = shlex.split(manifest(team.files / "rayjob.yaml", "RayJob")["spec"]["entrypoint"])[1:]
    words += ["--recipe", "first.yaml", "--name", "first"]
    progress = team.files / "progress"
    with start_scenelab("submit", "--json", "--", *words, cwd=team.files, **team.laptop) as client:
        checkpoints = "scenelab/runs/first/checkpoints/"
        wait_until(lambda: keys(team, checkpoints) or client.poll() is not None, 1200, interval=0.3)
        assert len(team.nodes.training_workers()) == 2, progress.read_text()
        team.nodes.kill_newest()
        output = client.communicate()[0]
    assert client.returncode == 0, progress.read_text()
    assert "A worker was lost" in progress.read_text(), progress.read_text()
    assert len(json.loads(output)["train"]["losses"]) == 30
    team.nodes.add()
    say("The submitted run lost one of its two workers' nodes, and finished. A new node has joined")


def serve_the_champion(team: Team) -> str:
    """Sends the RayService's configuration to the dashboard, as KubeRay does. Returns the server's URL."""
    config = yaml.safe_load(manifest(team.files / "rayservice.yaml", "RayService")["spec"]["serveConfigV2"])
    port = free_port()
    config |= {"proxy_location": "HeadOnly", "http_options": {"host": "127.0.0.1", "port": port}}
    url = f"{team.nodes.dashboard}/api/serve/applications/"
    token = {"Authorization": f"Bearer {team.laptop['RAY_AUTH_TOKEN']}"}
    requests.put(url, json=config, headers=token).raise_for_status()

    def is_running() -> bool:
        (application,) = requests.get(url, headers=token).json()["applications"].values()
        assert application["status"] != "DEPLOY_FAILED", application
        return application["status"] == "RUNNING"

    wait_until(is_running, interval=1)
    return f"http://127.0.0.1:{port}"


def check_answers(team: Team, url: str, photo: Path, version: int, run: str) -> None:
    """Waits until the server answers with this version, whose labels must be those of the run's own model."""

    def answers() -> list[requests.Response]:
        found = [requests.post(f"{url}/labels", files={"image": photo.read_bytes()}) for _ in range(8)]
        assert all(answer.ok for answer in found)
        return (
            found if {a.headers["X-Model-Version"] for a in found} == {f"models:/streets/{version}"} else []
        )

    with tempfile.TemporaryDirectory() as copy:
        for key in keys(team, f"scenelab/runs/{run}/model/"):
            team.bucket.client().download_file(BUCKET, key, f"{copy}/{Path(key).name}")
        wanted = api.load_model(copy).predict(photo)
    for answer in wait_until(answers, 180, interval=1):
        assert np.array_equal(Image.open(io.BytesIO(answer.content)), wanted)
    say(f"The RayService's application answers with version {version}")


def main(folder: Path) -> None:
    source = write_scenes(folder / "photos", {"train": 16, "val": 24, "test": 4})
    photo = source / "images/test/00.png"
    with team_services(folder) as team:
        say("SeaweedFS, PostgreSQL, MLflow and three Ray nodes are up")
        check_doors(team)
        team.bucket.upload(source)
        for key in keys(team, "photos/"):
            if re.search(LATER, key):
                team.bucket.client().delete_object(Bucket=BUCKET, Key=key)
        run_and_lose_a_node(team)
        assert submit(team, "promote", "first", "--model", "streets")["champion"] == 1
        say("It is promoted by hand")

        team.bucket.upload(source)
        job = manifest(team.files / "retrain.yaml", "RayCronJob")["spec"]["jobTemplate"]
        retrained = submit(
            team, *shlex.split(job["entrypoint"])[1:], "--recipe", "demo", "--quiet-minutes", 0
        )
        assert (retrained["outcome"], retrained["champion"]) == ("promoted", 2), retrained
        assert any(key.endswith("model.safetensors") for key in keys(team, "mlflow/"))
        say(f"The retraining is promoted: {retrained['reason']}")

        url = serve_the_champion(team)
        check_answers(team, url, photo, 2, retrained["run"])
        (follower,) = descendants(team.nodes.process.pid, "ray::ServeReplica:streets:FollowedState")
        follower.kill()
        say("The process that follows the alias is killed, and then the champion is rolled back")
        check_answers(team, url, photo, 2, retrained["run"])
        assert submit(team, "rollback", "streets")["champion"] == 1
        check_answers(team, url, photo, 1, "first")
        assert "scenelab_request_seconds_count" in requests.get(f"{url}/metrics").text

        submit(team, "gc", "--keep", 0)
        submit(team, "verify")
        say(
            f"Requests to the bucket: {dict(sorted(Counter(r.caller for r in team.bucket.requests).items()))}"
        )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(sys.argv[1] if sys.argv[1:] else scratch).resolve())
