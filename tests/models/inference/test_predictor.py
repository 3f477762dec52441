"""Every way to label a picture goes through the same tiles."""

import io
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnxruntime
import pytest
import rasterio
from PIL import Image
from rasters import make_field, write_geotiff
from starlette.testclient import TestClient
from untrained import make_levels, make_model, make_photo

from scenelab.models import photos
from scenelab.models.onnx.network import to_onnx
from scenelab.pipeline.context import Context
from scenelab.pipeline.deploy.serve.answers import Served
from scenelab.pipeline.deploy.serve.app import build_app
from scenelab.pipeline.deploy.serve.limits import RequestLimits
from scenelab.pipeline.deploy.serve.traffic import Traffic
from scenelab.pipeline.predict.stage import PredictOptions, predict
from scenelab.pipeline.storage.workspace import Workspace


def served_labels(model, photo):
    app = build_app(lambda: Served("1", model), RequestLimits(), ThreadPoolExecutor(1), Traffic(), None)
    answer = TestClient(app).post("/labels", files={"image": ("photo", photo.read_bytes())})
    return np.asarray(Image.open(io.BytesIO(answer.content)))


def commands_labels(folder, photo, out):
    """Returns the file's suffix too, which is a TIFF's only if the photo was read tile by tile."""
    result = predict(Context(Workspace.at(folder / "w")), folder / "model", [photo], out, PredictOptions())
    with rasterio.open(result.geotiffs[str(photo)]) as file:
        return result.outputs[str(photo)][-4:], file.read(1)


def test_the_command_the_model_the_server_and_onnx_agree_on_a_tiled_picture(tmp_path, monkeypatch):
    model = make_model(scale=0.5, levels=make_levels(4, 4095, no_data=0), hidden=4)
    model.network.context.output.weight.data *= 100  # its labels then change wherever a tile's edge moves
    model.card.tile_pixels = 64**2
    model.save(tmp_path / "model")
    values = make_field(150, 170)[0]
    values[:9] = 0
    photo = write_geotiff(tmp_path / "ortho.tif", values, nodata=0)
    expected = model.predict(photo)
    assert (expected != model.label(photo, tile_pixels=values.size).labels)[9:].mean() > 0.001

    np.testing.assert_equal(served_labels(model, photo), expected)
    np.testing.assert_equal(commands_labels(tmp_path, photo, tmp_path / "whole"), (".png", expected))
    monkeypatch.setattr(photos, "MOST_WHOLE_PIXELS", 100**2)
    np.testing.assert_equal(commands_labels(tmp_path, photo, tmp_path / "large"), (".tif", expected))
    session = onnxruntime.InferenceSession(to_onnx(model).SerializeToString())
    (exported,) = session.run(["labels"], {"image": values[None].astype(np.float32)})
    assert (exported[0] != expected).sum() <= 2  # ties, which another order of sums may break


@pytest.mark.parametrize("scale", [0.1, 1])
def test_no_tile_is_larger_than_a_photo_that_is_decoded_at_once(monkeypatch, scale):
    monkeypatch.setattr(photos, "MOST_PIXELS", 60**2)
    image = np.asarray(make_photo(100, 130))
    sizes = []

    def read(window):
        sizes.append(image[window][..., 0].size)
        return image[window]

    tiles = list(make_model(scale).predictor(scale).label_tiles(read, image.shape))
    assert max(sizes) <= 60**2
    assert sum(tile.labels.size for tile in tiles) == 100 * 130
