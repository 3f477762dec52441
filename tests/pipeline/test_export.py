import numpy as np
import pytest
from untrained import make_model

from scenelab.models import Model
from scenelab.models.errors import ExplainedError
from scenelab.models.inference import Labelling
from scenelab.pipeline.export import export
from scenelab.pipeline.workspace import Workspace


def test_a_file_is_replaced_only_by_one_that_agrees(tmp_path, monkeypatch):
    make_model().save(tmp_path / "model")
    place, out = Workspace.at(tmp_path), tmp_path / "new folder/model.onnx"
    assert min(export(place, tmp_path / "model", out).agreement.values()) >= 0.999
    written = out.read_bytes()
    assert b"site-packages" not in written
    monkeypatch.setattr(Model, "label", lambda _, image, **__: Labelling(np.ones(image.shape[:2]), None))
    with pytest.raises(ExplainedError, match="agrees on only"):
        export(place, tmp_path / "model", out)
    assert [path.read_bytes() for path in out.parent.iterdir()] == [written]
