"""Python, predict's tables, the server and ONNX give the same verdicts."""

import csv
import shutil
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import onnxruntime
import pytest
import tifffile
from PIL import Image
from starlette.testclient import TestClient

from scenelab import api
from scenelab.models.inference.regions import numbered
from scenelab.models.inference.verdicts import region_scores
from scenelab.models.onnx.layers import traced_layers
from scenelab.models.onnx.network import to_onnx
from scenelab.pipeline.deploy.serve.answers import Served
from scenelab.pipeline.deploy.serve.app import build_app
from scenelab.pipeline.deploy.serve.limits import RequestLimits
from scenelab.pipeline.deploy.serve.traffic import Traffic
from scenelab.pipeline.predict import inputs


@pytest.fixture(scope="module")
def model(factory):
    return api.load_model(factory.model)


@pytest.fixture(scope="module")
def expected(factory, model):
    inspections = {photo: model.inspect(photo) for photo in factory.photos()}
    assert {found.verdict for found in inspections.values()} == {"flagged", "clear"}
    assert any(found.objects for found in inspections.values())
    return inspections


def rows_of(path):
    return list(csv.DictReader(path.read_text().splitlines()))


def mosaic_of(photos):
    images = np.stack([Image.open(photo).convert("RGB") for photo in photos])
    return np.vstack([np.hstack(row) for row in images.reshape(4, 6, 40, 40, 3)])


def post(model, photo):
    app = build_app(lambda: Served("1", model), RequestLimits(), ThreadPoolExecutor(1), Traffic(), None)
    return TestClient(app).post("/verdict", files={"image": photo.read_bytes()})


def test_predict_tabulates_them_also_when_it_resumes(factory, expected, tmp_path):
    api.predict("inspector", factory.photos()[:3], tmp_path, **factory.place)
    result = api.predict("inspector", factory.photos(), tmp_path, **factory.place)
    photos, objects = (rows_of(tmp_path / f"predicted-{name}.csv") for name in ("photos", "objects"))
    for row, (photo, found) in zip(photos, expected.items(), strict=True):
        assert row["verdict"] == result.verdicts[str(photo)].verdict == found.verdict
        assert float(row["score"]) == pytest.approx(found.score, abs=1e-5)
        listed = [
            (o["class"], int(o["pixels"]), float(o["score"])) for o in objects if o["photo"] == str(photo)
        ]
        listed.sort(key=lambda entry: -entry[2])
        assert listed == [(o.name, o.pixels, pytest.approx(o.score, abs=1e-5)) for o in found.objects]


def test_a_large_tiff_has_the_verdict_of_the_whole_photo(factory, expected, tmp_path, monkeypatch):
    folder = shutil.copytree(factory.model, tmp_path / "model")
    model = api.load_model(folder)
    model.card.tile_pixels = 100 * 100
    model.save(folder)
    mosaic = mosaic_of(expected)
    tifffile.imwrite(tmp_path / "large.tif", mosaic, tile=(32, 32))
    monkeypatch.setattr(inputs, "most_whole_pixels", lambda levels: 1000)
    (found,) = api.predict(
        folder, tmp_path / "large.tif", tmp_path / "out", **factory.place
    ).verdicts.values()
    whole = model.inspect(mosaic)
    assert (found.verdict, found.x, found.y, found.objects) == (whole.verdict, whole.x, whole.y, None)
    assert len(rows_of(tmp_path / "out/predicted-objects.csv")) == len(whole.objects)


def test_the_server_gives_them(model, expected):
    for photo in list(expected)[:6]:
        answer = post(model, photo).json()
        assert answer == expected[photo].model_dump(mode="json") | {"version": "1", "warnings": []}


def test_onnx_gives_them_also_in_tiles(model, expected):
    tiled = replace(model, card=model.card.model_copy(update={"tile_pixels": 100 * 100}))
    images = np.stack([Image.open(photo).convert("RGB") for photo in expected])
    mosaic = mosaic_of(expected)
    layers = traced_layers(model.network)
    for probabilities in (True, False):
        session = onnxruntime.InferenceSession(
            to_onnx(tiled, None, layers, probabilities).SerializeToString()
        )
        score, flagged = session.run(["score", "flagged"], {"image": images})
        assert score.tolist() == pytest.approx([found.score for found in expected.values()], abs=1e-5)
        assert flagged.tolist() == [found.verdict == "flagged" for found in expected.values()]
        (labels,), (scores,) = session.run(["labels", "pixel_scores"], {"image": mosaic[None]})
        of_objects = sorted(region_scores(numbered(labels - 1)[0], scores), reverse=True)
        assert of_objects == pytest.approx([one.score for one in tiled.inspect(mosaic).objects], abs=1e-5)


def test_other_views_give_no_verdict(factory, tmp_path, caplog):
    mirrored = api.load_model(factory.model, flip=True)
    with pytest.raises(api.InputError, match="single pass"):
        mirrored.inspect(factory.photos()[0])
    assert post(mirrored, factory.photos()[0]).status_code == 409
    api.predict("inspector", factory.photos()[0], tmp_path, flip=True, **factory.place)
    assert "verdict" not in rows_of(tmp_path / "predicted-photos.csv")[0]
    assert "no verdicts" in caplog.text


def test_a_new_threshold_renews_the_table(factory, tmp_path):
    folder = shutil.copytree(factory.model, tmp_path / "model")
    counts = []
    for rate in ("20%", "5%"):
        api.threshold(folder, miss_at_most=rate, **factory.place)
        api.predict(folder, factory.photos(), tmp_path / "out", **factory.place)
        counts.append(
            [row["verdict"] for row in rows_of(tmp_path / "out/predicted-photos.csv")].count("flagged")
        )
    assert counts[0] < counts[1]
