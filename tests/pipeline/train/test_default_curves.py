"""`quick` and `default`, with DINOv2-small, stored features, Muon and the CRF's phase, keep their losses.

A refactoring must leave them as they are. Record them again only when training is meant to change.
"""

import pytest
from scenes import write_scenes

from scenelab import api

SETTINGS = {
    "model.backbone": "dinov2-small",
    "data.scale": 2,
    "data.turns": True,
    "train.frozen_features": "stored",
    "train.effort": 0.015,
    "train.precision": "float32",
}
RECORDED = {
    "quick": [2.654415, 1.568034, 1.071183, 0.836019, 0.615556, 1.315234],
    "default": [2.722553, 1.950795, 1.06032, 0.758676, 0.662539, 1.609211],
}


@pytest.fixture(scope="module")
def scenes(tmp_path_factory):
    """A workspace, in which both recipes share their features."""
    folder = tmp_path_factory.mktemp("curves")
    api.ingest(write_scenes(folder / "scenes", {"train": 8}), workspace=folder / "workspace")
    return folder / "workspace"


@pytest.mark.parametrize("recipe", RECORDED)
def test_the_loss_curve_is_the_recorded_one(recipe, scenes):
    result = api.train("scenes", recipe, recipe=recipe, settings=SETTINGS, workspace=scenes)
    assert result.losses == pytest.approx(RECORDED[recipe], rel=2e-3)  # CPUs round differently
