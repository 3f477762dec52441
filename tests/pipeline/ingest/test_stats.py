import numpy as np
import pytest
from PIL import Image
from scenes import write_scenes

from scenelab.models.errors import InputError
from scenelab.models.nn.config import LossConfig
from scenelab.pipeline.context import Context
from scenelab.pipeline.data.class_counts import class_statistics
from scenelab.pipeline.data.datasets import Dataset
from scenelab.pipeline.ingest.stage import ingest


def test_counts_are_those_of_the_labels(workspace, dataset):
    images = dataset.images(["train", "val"])
    labels = np.concatenate([images[i].labels.ravel() for i in range(len(images))])
    statistics = class_statistics(
        Context(workspace), dataset, ["val", "train", "val"], LossConfig(eta=1, k=3)
    )
    assert [entry.pixels for entry in statistics.classes] == np.bincount(labels[labels >= 0]).tolist()
    assert [entry.weight for entry in statistics.classes] == [3, 3, 3]


def test_a_missing_split_lists_the_others(workspace, dataset):
    with pytest.raises(InputError, match="test, train, val"):
        class_statistics(Context(workspace), dataset, ["dev"])


def test_a_wholly_void_split_is_refused(workspace, tmp_path):
    Image.new("L", (32, 24), 255).save(write_scenes(tmp_path, {"train": 1}) / "labels/train/00.png")
    ingest(Context(workspace), tmp_path, "void")
    with pytest.raises(InputError, match="is void"):
        class_statistics(Context(workspace), Dataset.open(workspace, "void"))


def test_camvid_gives_the_papers_statistics(workspace, real_data):
    ingest(Context(workspace), real_data / "camvid", "camvid")
    statistics = class_statistics(Context(workspace), Dataset.open(workspace, "camvid"), ["train", "val"])
    assert statistics.eta == 0.1
    assert [entry.weight for entry in statistics.classes] == [1, 1, 4, 1, 2, 1, 2, 2, 2, 4, 4]
    assert [entry.pixels for entry in statistics.classes[:3]] == [12284387, 19281259, 721848]


def test_sift_flow_gives_the_papers_statistics(workspace, real_data):
    assert ingest(Context(workspace), real_data / "siftflow", "siftflow").splits == {
        "train": 2488,
        "test": 200,
    }
    dataset = Dataset.open(workspace, "siftflow")
    training = class_statistics(Context(workspace), dataset)
    assert (training.eta, sum(entry.rare for entry in training.classes)) == (0.05, 27)
    test = {
        entry.name: round(100 * entry.frequency, 1)
        for entry in class_statistics(Context(workspace), dataset, ["test"]).classes
    }
    assert [test[name] for name in ("sky", "building", "tree", "cow")] == [27.1, 20.2, 12.6, 0]
