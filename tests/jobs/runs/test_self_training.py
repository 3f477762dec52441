import shutil

import numpy as np
import pytest
from PIL import Image
from scenes import TINY, write_scenes
from untrained import make_photo

from scenelab import api
from scenelab.pipeline.context import Context
from scenelab.pipeline.data.datasets import Dataset
from scenelab.pipeline.labels.pseudo_labels import confident, probability_counts, thresholds
from scenelab.pipeline.labels.unlabelled_shards import store_unlabelled
from scenelab.pipeline.provenance.record import Provenance
from scenelab.pipeline.storage.workspace import Workspace

STORED = [*TINY, "train.freeze=encoder", "train.frozen_features=stored", "data.crop=16", "data.views=1"]


@pytest.fixture
def folder(tmp_path):
    source = write_scenes(tmp_path / "photos", {"train": 4, "val": 2, "test": 2})
    make_photo(64, 80).save(source / "images/test/00.png")
    Image.new("L", (80, 64)).save(source / "labels/test/00.png")
    more = write_scenes(tmp_path / "other", {"train": 5}, seed=1) / "images/train"
    shutil.copytree(more, tmp_path / "more")
    for name, path in {
        "a": source / "images/val/01.png",
        "b": source / "images/train/00.png",
        "c": more / "00.png",
    }.items():
        shutil.copy(path, tmp_path / f"more/{name}.png")
    make_photo(64, 80).resize((100, 80)).save(tmp_path / "more/d.jpg", quality=90)
    (tmp_path / "more/e.jpg").write_bytes(b"no photo")
    return tmp_path


def test_held_out_photos_and_their_near_duplicates_never_enter(folder):
    api.ingest(folder / "photos", workspace=(workspace := Workspace.at(folder / "ws")), progress=False)
    dataset = Dataset.open(workspace, "photos")
    stored = store_unlabelled(Context(workspace), dataset, str(folder / "more"), ["train"])
    assert sum(shard.images for shard in stored.shards) == 5
    assert stored.left_out == {
        "like a held-out photo": 2,
        "labelled already": 1,
        "repeated": 1,
        "unreadable": 1,
    }
    with pytest.raises(api.InputError, match=r"none of its photos can be added \(.*masks: 8"):
        store_unlabelled(Context(workspace), dataset, str(folder / "photos"), ["train"])


def test_the_second_model_trains_on_the_first_ones_confident_labels_and_the_command_resumes(folder):
    own = {
        "recipe": "demo",
        "settings": STORED,
        "unlabelled": folder / "more",
        "workspace": folder / "ws",
        "progress": False,
    }
    result = api.run(folder / "photos", "both", **own)
    workspace = Workspace.at(folder / "ws")
    extended, first = (
        Dataset.open(workspace, result.evaluate.dataset),
        api.load_model("both-first", workspace=folder / "ws"),
    )
    assert extended.sizes() == Dataset.open(workspace, "photos").sizes() | {"self-labelled": 5}
    images = extended.images(["self-labelled"])
    stored = np.concatenate([images[n].labels.ravel() for n in range(5)])
    predicted = np.concatenate([first.predict(images[n].image).ravel() for n in range(5)])
    assert 0.6 < (stored >= 0).mean() < 1
    assert (stored == predicted)[stored >= 0].mean() > 0.999
    assert list(api.load_model(result.train.model).card.recipe.data.train_splits) == [
        "train",
        "self-labelled",
    ]
    again = api.train("photos", "both", **own)
    assert (again.resumed_from_epoch, again.losses) == (3, result.train.losses)
    noted, alone = (
        Provenance.read(workspace.run(run) / "model/provenance.json") for run in ("both", "both-first")
    )
    assert (noted.data.pixels, len(noted.seen.looks)) == (alone.data.pixels, 4 + 5)
    with pytest.raises(api.InputError, match="other settings"):
        api.train("photos", "both-first", **own)
    assert not workspace.run("both-first-first").exists()
    assert api.verify(workspace=workspace, progress=False).is_sound


def test_a_class_of_which_the_model_is_never_sure_survives():
    labels = np.repeat(np.int16([0, 1]), [1000, 100])
    probability = np.concatenate([np.linspace(0.85, 1, 1000), np.linspace(0.4, 0.6, 100)])
    kept = confident(probability, labels, thresholds(probability_counts(probability, labels, 3)))
    assert np.bincount(kept[kept >= 0]) / [1000, 100] == pytest.approx([0.83, 0.83], abs=0.04)
