"""The routes, without Ray."""

import asyncio
import io
import resource
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import httpx2
import numpy as np
import psutil
import pytest
from PIL import ExifTags, Image
from prometheus_client.parser import text_string_to_metric_families
from starlette.testclient import TestClient
from untrained import make_levels, make_model, make_photo
from uploads import bad_uploads, encoded, tiff

from scenelab.pipeline.deploy.serve.answers import Served
from scenelab.pipeline.deploy.serve.app import build_app
from scenelab.pipeline.deploy.serve.limits import RequestLimits
from scenelab.pipeline.deploy.serve.shared_state import SharedState
from scenelab.pipeline.deploy.serve.traffic import Traffic

PHOTO = encoded(make_photo(50, 70))


def app_of(served=None, **limits):
    """It serves the last of a list, which may grow."""
    models = served or [Served("straße/1", make_model())]
    traffic = Traffic()
    state = SharedState("", b"")
    state.report("another replica", Traffic(Counter({("old", 200): 2}), Counter({0: 2}), 0.01))

    async def of_all():
        return state.report("this", traffic)

    return build_app(lambda: models[-1], RequestLimits(**limits), ThreadPoolExecutor(1), traffic, of_all)


def send(client, route, content=PHOTO):
    return client.post(route, files={"image": ("photo", content)})


def test_each_answer_has_the_labels_of_predict_and_names_the_model(tmp_path):
    model, exif, client = make_model(), Image.Exif(), TestClient(app_of())
    exif[ExifTags.Base.Orientation] = 6
    (path := tmp_path / "turned.jpg").write_bytes(encoded(make_photo(50, 70), "JPEG", exif=exif))
    answers = [send(client, route, path.read_bytes()) for route in ("/labels", "/overlay", "/areas")]
    labels, overlay = (Image.open(io.BytesIO(answer.content)) for answer in answers[:2])
    assert np.array_equal(labels, wanted := model.predict(path))
    assert labels.getpalette()[:9] == [level for colour in model.card.palette for level in colour]
    assert (overlay.mode, overlay.size) == ("RGB", (50, 70))
    assert [(c["name"], c["pixels"]) for c in answers[2].json()["classes"]] == [
        (name, (wanted == index).sum()) for index, name in enumerate(model.classes)
    ]
    others = [client.get(route) for route in ("/health", "/model", "/docs", "/nowhere")]
    assert {answer.headers["x-model-version"] for answer in answers + others} == {"stra%C3%9Fe/1"}
    assert others[1].json()["classes"] == model.classes
    assert {"/labels", "/overlay", "/areas"} <= set(client.get("/openapi.json").json()["paths"])


def test_a_tiff_brings_its_bands_and_its_pixel_size():
    model = make_model(levels=make_levels(4, 4095, pixel_size=1e-6))
    client, values = TestClient(app_of([Served("a", model)])), np.full((20, 30, 4), 900, np.uint16)

    def upload(microns):
        return tiff(
            values,
            photometric="minisblack",
            planarconfig="contig",
            resolution=(1e4 / microns,) * 2,
            resolutionunit=3,
        )

    areas = send(client, "/areas", upload(2)).json()["classes"]
    assert sum(c["square_metres"] for c in areas) / 1e-12 == pytest.approx(600 * 4)
    assert "it has 3 bands, and the model takes 4" in send(client, "/labels").json()["detail"]
    values = np.zeros((400, 400, 4), np.uint16)
    small = TestClient(app_of([Served("a", model)], max_megapixels=1))
    assert [send(small, "/labels", upload(microns)).status_code for microns in (4, 0.01)] == [413, 400]


def test_the_areas_of_oblong_pixels_are_true():
    sizes = {"PhysicalSizeX": 2, "PhysicalSizeY": 5}
    upload = tiff(np.zeros((20, 30, 3), np.uint8), photometric="rgb", ome=True, metadata=sizes)
    areas = send(TestClient(app_of([Served("a", make_model())])), "/areas", upload).json()["classes"]
    assert sum(c["square_metres"] for c in areas) / 1e-12 == pytest.approx(600 * 2 * 5)


def test_pixels_without_data_get_no_class():
    values = np.full((20, 30, 4), 900, np.uint16)
    values[:5] = 9999
    upload = tiff(
        values, photometric="minisblack", planarconfig="contig", extratags=[(42113, "s", 0, "9999")]
    )
    client = TestClient(app_of([Served("a", make_model(levels=make_levels(4, 4095)))]))
    labels = np.asarray(Image.open(io.BytesIO(send(client, "/labels", upload).content)))
    assert np.array_equal(labels == 255, values[..., 0] == 9999)
    assert send(client, "/overlay", upload).status_code == 200


def test_health_tells_when_the_server_cannot_follow_its_alias():
    answer = TestClient(app_of([Served("a", make_model(), is_stale=True)])).get("/health")
    assert (answer.status_code, answer.json()) == (200, {"status": "stale", "version": "a"})


@contextmanager
def little_memory():
    soft, hard = resource.getrlimit(resource.RLIMIT_DATA)
    resource.setrlimit(resource.RLIMIT_DATA, (psutil.Process().memory_info().data + (200 << 20), hard))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_DATA, (soft, hard))


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
def test_bad_uploads_are_refused_in_little_memory_and_time():
    client, uploads = TestClient(app_of()), bad_uploads()
    assert send(client, "/labels").status_code == 200
    with little_memory():
        started = time.process_time()
        found = {name: send(client, "/labels", content).status_code for name, (content, _) in uploads.items()}
        assert time.process_time() - started < 20
    assert found == {name: status for name, (_, status) in uploads.items()}
    for wrong in ({"content": PHOTO}, {"files": {"photo": PHOTO}}, {"data": {"image": "/etc/passwd"}}):
        answer = client.post("/labels", **wrong)
        assert (answer.status_code, "curl -F image=@" in answer.text) == (400, True)
    assert send(client, "/labels").status_code == 200


def run(app, scenario):
    async def with_client():
        async with httpx2.AsyncClient(
            transport=httpx2.ASGITransport(app), base_url="http://server"
        ) as client:
            return await asyncio.wait_for(scenario(client), 60)

    return asyncio.run(with_client())


@pytest.mark.parametrize(
    ("stated", "pause", "status", "chunks"),
    [({"content-length": "99999999"}, 0, 413, 0), ({}, 0, 413, 11), ({}, 9, 408, 1)],
)
def test_a_body_is_read_no_further_than_its_limits(stated, pause, status, chunks):
    sent = []

    async def endless():
        yield b'--b\r\nContent-Disposition: form-data; name="image"; filename="a"\r\n\r\n'
        while True:
            sent.append(1)
            yield bytes(100_000)
            await asyncio.sleep(pause)

    headers = {"content-type": "multipart/form-data; boundary=b"} | stated
    app = app_of(max_megabytes=1.05, upload_seconds=0.1 if pause else 60)
    answer = run(app, lambda client: client.post("/labels", content=endless(), headers=headers))
    assert (answer.status_code, len(sent)) == (status, chunks)


def test_a_full_queue_refuses_at_once_and_a_request_keeps_the_model_that_it_met():
    first, entered, release = make_model(), threading.Event(), threading.Event()
    predict, served = first.predict, [Served("1", first)]
    first.predict = lambda picture: entered.set() or (release.wait(60) and predict(picture))

    async def scenario(client):
        slow = asyncio.ensure_future(send(client, "/areas"))
        await asyncio.to_thread(entered.wait)
        served.append(Served("2", make_model(classes=2)))
        meanwhile = [await send(client, "/areas"), await client.get("/health")]
        release.set()
        return *meanwhile, await slow, await send(client, "/areas"), await client.get("/metrics")

    refused, health, slow, later, metrics = run(app_of(served, max_queue=1), scenario)
    assert (refused.status_code, refused.headers["retry-after"], health.status_code) == (503, "1", 200)
    assert [(a.headers["x-model-version"], len(a.json()["classes"])) for a in (slow, later)] == [
        ("1", 3),
        ("2", 2),
    ]
    answers, seconds = text_string_to_metric_families(metrics.text)
    counts = {(s.labels["version"], s.labels["status"]): s.value for s in answers.samples}
    assert counts == {("old", "200"): 2, ("1", "200"): 1, ("2", "200"): 1, ("2", "503"): 1}
    assert {s.name: s.value for s in seconds.samples}["scenelab_request_seconds_count"] == 4
