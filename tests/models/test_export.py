import json

import numpy as np
import onnx
import onnxruntime
import pytest
from untrained import make_model, make_photo

from scenelab.models.export.network import to_onnx

SETTINGS = {
    "resnet, dag8, discrete": {"backbone": "resnet18", "crf": "discrete"},
    "dag4, continuous, low rank": {
        "context": "dag4",
        "crf": "continuous",
        "potentials": {"rank": 2, "grid": 3, "dilation": 2},
    },
    "scaled, per predecessor, gaussian": {
        "scale": 0.7,
        "recurrence": "per_predecessor",
        "crf": "gaussian",
        "potentials": {"grid": 1},
    },
    "dinov2, skips": {"backbone": "dinov2-small", "upsampling": "skips", "coarse_scores": True},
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
    exported = to_onnx(model)
    onnx.checker.check_model(exported)
    session = onnxruntime.InferenceSession(exported.SerializeToString())
    assert json.loads(session.get_modelmeta().custom_metadata_map["classes"]) == model.classes
    for batch, size in ((1, (131, 70)), (3, (45, 203)), (1, (1, 2))):
        photos = [make_photo(*size, seed) for seed in range(batch)]
        labels, probabilities = session.run(None, {"image": np.stack(photos)})
        expected = [model.label(photo, with_confidence=True) for photo in photos]
        assert (labels == [one.labels for one in expected]).mean() >= 0.999
        np.testing.assert_allclose(probabilities.max(1), [one.confidence for one in expected], atol=1e-3)
