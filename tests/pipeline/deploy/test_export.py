import numpy as np
import onnx
import pytest

from scenelab import api
from scenelab.models.levels import Levels
from scenelab.models.model import Model
from scenelab.models.onnx import int8, layers, network
from scenelab.pipeline.deploy.export import stage
from scenelab.pipeline.deploy.export.trial import Trial


@pytest.fixture(scope="module")
def traced(trained):
    return layers.traced_layers(Model.load(trained.model).network)


@pytest.fixture
def export(workspace, trained, traced, monkeypatch, tmp_path):
    """Of the run `first`, which is traced only once."""
    monkeypatch.setattr(layers, "traced_layers", lambda network: traced)
    monkeypatch.setattr(stage, "MOSAIC", (90, 240))
    monkeypatch.setattr(stage, "MOST_SCORES", 16 * 90 * 240)

    def own(model="first", **options):
        return api.export(
            model, tmp_path / "new folder/model.onnx", **{"workspace": workspace} | options, progress=False
        )

    return own


def test_it_is_tried_on_real_photos_and_a_large_one(export, workspace, tmp_path):
    result, content = export(), (tmp_path / "new folder/model.onnx").read_bytes()
    assert result.agreement == {"32×24": 1, "19×29": 1, "240×90": pytest.approx(1, abs=1e-3)}
    scored = api.evaluate("first", "scenes", split="val", workspace=workspace, progress=False)
    assert result.validation.mean_iou == result.validation.predict_mean_iou == scored.mean_iou
    assert (result.bytes, result.latency.size, result.synthetic) == (len(content), "32×24", False)
    assert b"site-packages" not in content
    assert export(size="40 x 30").agreement == {"40×30": 1}


def test_a_file_is_not_replaced_by_one_that_tiles_otherwise_than_predict(
    export, trained, tmp_path, monkeypatch
):
    model = Model.load(trained.model)
    model.card.tile_pixels = 1000
    model.save(tmp_path / "model")
    monkeypatch.setattr(stage, "MOSAIC", (9, 24))  # so the picture has to grow
    assert "54×20" in export(tmp_path / "model", probabilities=False).agreement
    written = (tmp_path / "new folder/model.onnx").read_bytes()
    monkeypatch.setattr(network, "in_tiles", lambda g, image, scores_of, *_: scores_of(g, image))
    with pytest.raises(api.ExplainedError, match="agrees on only"):
        export(tmp_path / "model")
    assert [path.read_bytes() for path in (tmp_path / "new folder").iterdir()] == [written]


def test_no_data_and_other_pixel_sizes_are_tried_too(export, trained, tmp_path):
    model = Model.load(trained.model)
    model.card.levels = Levels(pixel_size=1.0)
    model.save(tmp_path / "model")
    tried = {"32×24 with no-data": 1, "32×24 with pixels of 0.7 m": 1, "32×24 with pixels of 1.3 m": 1}
    assert export(tmp_path / "model").agreement.items() >= tried.items()


def test_of_a_large_photo_only_the_middle_is_tried(export, monkeypatch):
    monkeypatch.setattr(stage, "MOST_SCORES", 16 * 12 * 16)
    assert "16×12" in export().agreement


def test_without_its_data_a_model_is_tried_on_synthetic_pictures_and_not_rounded(export, trained, tmp_path):
    result = export(trained.model, workspace=tmp_path)
    assert (result.synthetic, result.validation, len(result.agreement)) == (True, None, 3)
    with pytest.raises(api.InputError, match="give --data"):
        export(trained.model, workspace=tmp_path, int8=True)


def test_eight_bits_are_refused_past_the_allowed_loss(export, tmp_path, monkeypatch):
    monkeypatch.setattr(int8, "LEAST_WEIGHTS", 10**6)
    with pytest.raises(api.InputError, match="no layer of this network is large enough"):
        export(int8=True)
    monkeypatch.setattr(int8, "LEAST_WEIGHTS", 100)
    result, path = export(int8=True, max_loss=0.05), tmp_path / "new folder/model.onnx"
    assert min(result.agreement.values()) > 0.9
    assert "DequantizeLinear" in str(onnx.load(path).graph.node)
    path.unlink()
    monkeypatch.setattr(Trial, "_onnx", lambda _, image: np.zeros(image.shape[:2], np.int16))
    with pytest.raises(api.ExplainedError, match=r"accept that with --max-loss 0\.\d+"):
        export(int8=True)
    assert not path.exists()


@pytest.mark.parametrize("wrong", [{"size": "480"}, {"size": "0x10"}, {"max_loss": 1}])
def test_a_wrong_option_is_refused(wrong, tmp_path):
    with pytest.raises(api.InputError, match=next(iter(wrong))):
        api.export("none", tmp_path / "a.onnx", **wrong, workspace=tmp_path)
