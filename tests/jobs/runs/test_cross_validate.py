import numpy as np
import pytest
from rasters import write_fields

from scenelab import api
from scenelab.pipeline.data.datasets import Dataset
from scenelab.pipeline.storage.workspace import Workspace


def test_each_group_is_tested_once_and_never_trained_on_then(tmp_path):
    source = write_fields(tmp_path / "fields", {"train": 3, "val": 2}, "tile: 40", height=40, width=80)
    workspace, tested = Workspace.at(tmp_path / "ws"), []
    place = {"workspace": workspace, "progress": False}
    api.ingest(source, **place)
    result = api.cross_validate(
        "fields", 2, "cv", recipe="demo", settings=["train.epochs=1"], **place
    ).model_dump()
    for fold in result["folds"]:
        dataset = Dataset.open(workspace, fold["dataset"])
        groups = {split: set(own.values()) for split, own in dataset.manifest.groups.items()}
        assert (len(groups["train"] | groups["test"]), groups["train"] & groups["test"]) == (5, set())
        tested += [sample.id for sample in map(dataset.images(["test"]).__getitem__, range(fold["images"]))]
    assert len(set(tested)) == len(tested) == 10
    scores = [fold["classes"][1]["dice"] for fold in result["folds"]]
    assert result["dice"]["crop"] == pytest.approx([np.mean(scores), np.std(scores, ddof=1)])
    assert result["runs"] == ["cv-fold1", "cv-fold2"]
    assert Dataset.open(workspace, "fields").sizes() == {"train": 6, "val": 4}
    with pytest.raises(api.InputError, match="at most 5"):
        api.cross_validate("fields", 6, recipe="demo", **place)
    with pytest.raises(api.InputError, match=r"cv-fold1 was trained on \d+ of the photos that the folds"):
        api.cross_validate("fields", 2, recipe="demo", settings=["train.teacher=cv-fold1"], **place)
