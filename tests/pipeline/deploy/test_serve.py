import io
import re
import threading
import time

import httpx2
import numpy as np
import psutil
import pytest
import tifffile
from PIL import Image
from scenes import TINY

from scenelab import api
from scenelab.pipeline.deploy.serve.stage import Follower
from scenelab.pipeline.storage.workspace import Workspace
from scenelab.pipeline.tracking.registry import Registry

CHAMPION = "models:/streets@champion"


def check_ray_serve(port, place):
    """It takes no second server at its route or on another port, and listens only on loopback."""
    for other, cause in (
        ({"port": port, "route": "/streets"}, "is there already"),
        ({"port": 1}, "already listens"),
    ):
        with pytest.raises(api.InputError, match=cause), api.serve("second", **other, **place):
            pass
    serving = [
        p for p in psutil.Process().children(recursive=True) if re.match("ray::(Serve|Proxy)", p.name())
    ]
    addresses = {c.laddr.ip for p in serving for c in p.net_connections() if c.status == psutil.CONN_LISTEN}
    assert (len(serving), {ip.removeprefix("::ffff:") for ip in addresses}) == (3, {"127.0.0.1"})


def test_no_request_fails_through_a_promotion_and_a_rollback(team, engine, port):
    photo, answers, ended = team.source / "images/val/00.png", [], threading.Event()
    api.train("photos", "second", recipe="demo", settings=TINY, **team.place)

    def ask(url):
        with httpx2.Client(trust_env=False, timeout=60) as client:
            while not ended.wait(0.02):
                try:
                    answers.append(client.post(f"{url}/labels", files={"image": photo.read_bytes()}))
                except httpx2.TransportError:
                    answers.append(httpx2.Response(599))

    def wait_for(version):
        deadline = time.monotonic() + 90
        while not answers or answers[-1].headers.get("x-model-version") != f"models:/streets/{version}":
            assert time.monotonic() < deadline
            time.sleep(0.05)

    place = team.place | {"engine": engine}
    with api.serve(CHAMPION, port=port, route="/streets/", replicas=1, **place) as server:
        assert (server.url, server.version) == (f"http://127.0.0.1:{port}/streets", "models:/streets/1")
        clients = [threading.Thread(target=ask, args=[server.url]) for _ in range(2)]
        try:
            for client in clients:
                client.start()
            wait_for(1)
            api.promote("second", "streets", **team.place)
            wait_for(2)
            api.rollback("streets", **team.place)
            wait_for(1)
        finally:
            ended.set()
            for client in clients:
                client.join()
        if engine == "ray":
            check_ray_serve(port, place)
        else:
            with (
                pytest.raises(api.InputError, match="another --port"),
                api.serve("second", port=port, **place),
            ):
                pass
        assert "/streets/openapi.json" in httpx2.get(f"{server.url}/docs", trust_env=False).text
        metrics = httpx2.get(f"{server.url}/metrics", trust_env=False).text
        assert f"scenelab_request_seconds_count {len(answers)}" in metrics
        too_much = httpx2.post(f"{server.url}/labels", files={"image": bytes(33_000_000)}, trust_env=False)
        assert too_much.status_code == 413
        assert httpx2.get(f"{server.url}/health", trust_env=False).json()["status"] == "ok"
        Registry(Workspace.at(team.root), "streets").client.delete_registered_model_alias(
            "streets", "champion"
        )
        deadline = time.monotonic() + 90
        while httpx2.get(f"{server.url}/health", trust_env=False).json()["status"] != "stale":
            assert time.monotonic() < deadline
            time.sleep(0.2)
    with pytest.raises(httpx2.ConnectError):
        httpx2.get(f"{server.url}/health", trust_env=False)
    assert {answer.status_code for answer in answers} == {200}
    given = {(answer.headers["x-model-version"], answer.content) for answer in answers}
    assert len(given) == len({content for _, content in given}) == 2
    for version, content in given:
        wanted = api.load_model(version, workspace=team.root).predict(photo)
        assert np.array_equal(Image.open(io.BytesIO(content)), wanted)


def test_a_damaged_champion_or_a_lost_alias_leaves_the_served_model_in_place(team, caplog):
    follower, changes = Follower(workspace := Workspace.at(team.root), CHAMPION), []
    weights = set(team.root.glob("mlflow-artifacts/**/*.safetensors"))
    api.train("photos", "second", recipe="demo", settings=TINY, **team.place)
    api.promote("second", "streets", **team.place)
    (new,) = set(team.root.glob("mlflow-artifacts/**/*.safetensors")) - weights
    sound = new.read_bytes()
    new.write_bytes(sound[:100])
    for _ in range(2):
        follower.look(lambda version, model: changes.append(version))
    assert (changes, caplog.text.count("Still serving models:/streets/1")) == ([], 1)
    new.write_bytes(sound)
    follower.look(lambda version, model: changes.append(version))
    Registry(workspace, "streets").client.delete_registered_model_alias("streets", "champion")
    follower.look(lambda version, model: changes.append(version))
    assert changes == [follower.version] == ["models:/streets/2"]


@pytest.mark.parametrize(
    "wrong", [{"port": 0}, {"host": ""}, {"route": "a b"}, {"max_queue": 0}, {"max_megabytes": float("nan")}]
)
def test_a_wrong_option_is_refused_before_any_work(wrong, tmp_path):
    with (
        pytest.raises(api.InputError, match=next(iter(wrong))),
        api.serve("none", **wrong, workspace=tmp_path),
    ):
        pass


def test_a_champion_of_other_bands_is_not_served_to_the_callers_of_an_rgb_model(team, caplog):
    follower, changes = Follower(Workspace.at(team.root), CHAMPION), []
    for path in list(team.source.glob("images/*/*")):
        values = np.asarray(Image.open(path))[..., [0, 1, 2, 0, 1]]
        tifffile.imwrite(path.with_suffix(".tif"), values, photometric="minisblack", planarconfig="contig")
        path.unlink()
    api.ingest(team.source, **team.place)
    api.train("photos", "five", recipe="demo", settings={"train.epochs": 1}, **team.place)
    api.promote("five", "streets", **team.place)
    follower.look(lambda version, model: changes.append(version))
    assert (changes, follower.version) == ([], "models:/streets/1")
    assert "models:/streets/2 takes other photos (the bands are" in caplog.text
