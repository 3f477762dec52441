import json
import math
from dataclasses import replace

import numpy as np
import onnx
import onnxruntime
import pytest
from rasters import make_field, write_geotiff
from untrained import make_levels, make_model, make_photo

from scenelab.models.inference import tiling
from scenelab.models.onnx import tiles
from scenelab.models.onnx.layers import traced_layers
from scenelab.models.onnx.network import to_onnx

SETTINGS = {
    "resnet, dag8, discrete": {"backbone": "resnet18", "crf": "discrete"},
    "dag4, continuous, low rank, on cells": {
        "context": "dag4",
        "crf": "continuous",
        "potentials": {"rank": 2, "grid": 3, "dilation": 2, "cell": 3, "fine_window": 3},
    },
    "scaled, per predecessor, gaussian": {
        "scale": 0.7,
        "recurrence": "per_predecessor",
        "crf": "gaussian",
        "potentials": {"grid": 1},
    },
    "light skips": {
        "context": "conv",
        "upsampling": "skips",
        "detail_backbone": "light",
        "subpixel": True,
        "subpixel_levels": "all",
        "coarse_scores": True,
    },
    "dinov2, guided, tokens of 12": {
        "backbone": "dinov2-small",
        "token": 12,
        "upsampling": "guided",
        "detail_backbone": "plain",
        "sweeps": True,
        "crf": "discrete",
        "potentials": {"cell": 4, "bilateral_dilation": 3},
    },
    "timm details": {"upsampling": "skips", "finest": 2, "coarse_scores": True},
    "plain details, subpixel, sweeps": {
        "sweeps": True,
        "upsampling": "skips",
        "finest": 2,
        "detail_backbone": "plain",
        "subpixel": True,
    },
    "cnn65, enn, dense": {"backbone": "cnn65", "context": "enn", "deconvolution": "dense"},
}


@pytest.mark.parametrize("settings", SETTINGS.values(), ids=SETTINGS)
def test_onnx_agrees_with_pytorch_at_any_size_and_batch(settings):
    model = make_model(**settings)
    model.card.tile_pixels = 9200  # which cuts the widest picture in two
    exported = to_onnx(model)
    onnx.checker.check_model(exported)
    session = onnxruntime.InferenceSession(exported.SerializeToString())
    assert json.loads(session.get_modelmeta().custom_metadata_map["classes"]) == model.classes
    for batch, size in ((1, (131, 70)), (3, (45, 213)), (1, (1, 2))):
        photos = [make_photo(*size, seed) for seed in range(batch)]
        labels, probabilities = session.run(None, {"image": np.stack(photos)})
        expected = [model.label(photo, with_confidence=True) for photo in photos]
        assert (labels == [one.labels for one in expected]).mean() >= 0.999
        np.testing.assert_allclose(probabilities.max(1), [one.confidence for one in expected], atol=1e-3)


@pytest.fixture(scope="module")
def far_sighted():
    """Its labels change wherever a tile's edge moves."""
    model = make_model(scale=0.5, levels=make_levels(4, 4095), hidden=4)
    model.network.context.output.weight.data *= 100
    return model, traced_layers(model.network)


def session_of(model, layers, size=None):
    return onnxruntime.InferenceSession(to_onnx(model, size, layers).SerializeToString())


@pytest.mark.parametrize("most", [400, 5000, 70_000])
def test_the_graph_cuts_the_tiles_of_predict_and_blanks_what_it_blanks(far_sighted, most):
    (model, layers), rng = far_sighted, np.random.default_rng(most)
    model.card.tile_pixels, side = most, math.isqrt(most)
    session = session_of(model, layers)
    for size in [
        (side, side),
        (side + 1, side + 1),
        (3, most // 2),
        *rng.integers(side // 2, 3 * side, (3, 2)),
    ]:
        image = rng.uniform(0, 4095, (*size, 4)).astype(np.float32)
        image[0, :3], image[1, 0, 2], image[2, 1, 0] = -9999, np.nan, -9999
        (probabilities,) = session.run(["probabilities"], {"image": image[None]})
        expected = model.label(image, with_confidence=True)
        np.testing.assert_allclose(probabilities[0].max(0), expected.probability, atol=1e-5)
    untiled = model.label(image, with_confidence=True, tile_pixels=image.size)
    assert np.abs(untiled.probability - expected.probability).max() > 1e-3


@pytest.mark.parametrize(("most", "loops"), [(2000, 0), (900, 1)])
def test_a_fixed_size_gives_the_same_labels(far_sighted, most, loops):
    (model, layers), image = far_sighted, np.random.default_rng(0).uniform(0, 4095, (40, 50, 4))
    model.card.tile_pixels = most
    session = session_of(model, layers, (40, 50))
    assert session.get_inputs()[0].shape == [1, 40, 50, 4]
    assert sum(node.op_type == "Loop" for node in to_onnx(model, (40, 50), layers).graph.node) == loops
    (labels,) = session.run(["labels"], {"image": image[None].astype(np.float32)})
    assert (labels == model.predict(image.astype(np.float32))).mean() > 0.999


def on_a_map(far_sighted, **levels):
    """The model with a pixel size of 0.5 m, and its session."""
    model, layers = far_sighted
    levels = make_levels(4, 4095, pixel_size=0.5, **levels)
    model = replace(model, card=model.card.model_copy(update={"levels": levels, "tile_pixels": None}))
    return model, session_of(model, layers)


def test_the_graph_knows_the_no_data_value_of_the_training_or_takes_another(far_sighted, tmp_path):
    model, session = on_a_map(far_sighted, no_data=65535)
    for no_data, inputs in ((65535, {}), (9999, {"no_data": np.array(9999, np.float32)})):
        values = make_field()[0]
        values[:, :30] = no_data
        (labels,) = session.run(["labels"], {"image": values[None].astype(np.float32), **inputs})
        assert (labels[0] == model.predict(write_geotiff(tmp_path / "a.tif", values, nodata=no_data))).all()
        assert np.array_equal(labels[0] == 255, values[..., 0] == no_data)


def test_the_graph_resamples_and_tiles_as_predict_at_any_pixel_size(far_sighted, tmp_path, monkeypatch):
    for module in (tiling, tiles):
        monkeypatch.setattr(module, "MEMORY", 3e6, raising=False)
    (model, session), values = on_a_map(far_sighted), make_field(101, 150)[0]
    image = {"image": values[None].astype(np.float32)}
    assert [given.name for given in session.get_inputs()] == ["image"]
    for size in (0.3, 0.52, 0.77, 1.0, 2.1):
        (probabilities,) = session.run(["probabilities"], image | {"pixel_size": np.array(size)})
        expected = model.label(write_geotiff(tmp_path / "a.tif", values, size), with_confidence=True)
        np.testing.assert_allclose(probabilities[0].max(0), expected.probability, atol=1e-4)
    with pytest.raises(Exception, match="pixel_size is in metres"):
        session.run(["labels"], image | {"pixel_size": np.array(50.0)})
