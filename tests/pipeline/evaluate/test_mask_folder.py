import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from scenes import CLASSES, relabel, write_scenes
from sklearn.metrics import confusion_matrix

from scenelab import api
from scenelab.models.errors import InputError
from scenelab.pipeline.context import Context
from scenelab.pipeline.data.datasets import Dataset
from scenelab.pipeline.evaluate.mask_folder import MaskFolder
from scenelab.pipeline.provenance.screening import screen
from scenelab.pipeline.storage.workspace import Workspace


def write_masks(folder, dataset, values=(0, 1, 2), name="{}.png"):
    """Random predictions for `test`. Returns them by id."""
    rng = np.random.default_rng(0)
    images = dataset.images(["test"])
    predictions = {}
    for sample in map(images.__getitem__, range(len(images))):
        predictions[sample.id] = rng.integers(0, len(values), sample.labels.shape)
        path = folder / name.format(sample.id)
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(np.array(values, np.uint8)[predictions[sample.id]]).save(path)
    return predictions


def read(workspace, folder, dataset):
    screening = screen(Context(workspace), [], dataset, "test")
    masks = MaskFolder.open(folder, dataset, screening, dataset.manifest.classes)
    images = dataset.images(["test"])
    return {images[index].id: masks.labels(images[index]) for index in screening.indices}


def test_the_confusion_is_scikit_learns(workspace, dataset, tmp_path):
    source = write_scenes(tmp_path / "source", {"train": 9, "val": 3, "test": 11})
    write_masks(tmp_path / "masks", dataset)
    truth, predicted = (
        np.concatenate([np.asarray(Image.open(path)).ravel() for path in sorted(folder.iterdir())])
        for folder in (source / "labels" / "test", tmp_path / "masks")
    )
    result = api.evaluate(tmp_path / "masks", "scenes", workspace=workspace, progress=False)
    assert result.confusion == confusion_matrix(truth, predicted, labels=[0, 1, 2]).tolist()
    assert result.calibration_error is None
    assert result.softmax_error is None
    assert "training photos behind a folder of masks are not known" in Path(result.report).read_text("utf-8")


def test_a_models_own_masks_compare_equal_to_it(workspace, dataset, trained, tmp_path):
    source = write_scenes(tmp_path / "source", {"train": 9, "val": 3, "test": 11})
    shared = {"workspace": workspace, "progress": False}
    api.predict("first", source / "images" / "test", tmp_path / "masks", overlays=True, **shared)
    masks, model = api.compare([tmp_path / "masks", "first"], **shared).variants
    assert masks.mean_iou == model.mean_iou
    assert model.difference["mean_iou"].high == 0
    assert api.compare([tmp_path / "masks"], "scenes", **shared).variants[0].mean_iou == model.mean_iou
    with pytest.raises(InputError, match="--data"):
        api.compare([tmp_path / "masks"], **shared)
    with pytest.raises(InputError, match="only for models"):
        api.evaluate(tmp_path / "masks", "scenes", flip=True, **shared)


@pytest.fixture(scope="module")
def from_one(tmp_path_factory):
    """A workspace, and a data set whose source counts its classes from 1."""
    root = tmp_path_factory.mktemp("from-one")
    source = write_scenes(root / "source", {"train": 4, "test": 4})
    relabel(source, [1, 2, 3])
    (source / "classes.txt").unlink()
    (source / "dataset.yaml").write_text("classes: {sky: 1, tree: 2, road: 3}\nvalidation: 0")
    workspace = Workspace.at(root / "workspace")
    api.ingest(source, name="from-one", workspace=workspace, progress=False)
    return workspace, Dataset.open(workspace, "from-one")


@pytest.mark.parametrize(
    ("values", "name", "description"),
    [
        ((0, 1, 2), "{}.png", None),
        ((1, 2, 3), "{}_pred.png", None),
        ((0, 1, 2), "test/{}.tif", None),
        ((2, 1, 0), "{}.png", "classes: [road, Tree, sky]"),
        (
            ((9, 9, 0), (0, 9, 0), (0, 0, 9)),
            "{}.png",
            'classes: {sky: "9 9 0", tree: "0 9 0", road: "0 0 9"}',
        ),
    ],
)
def test_names_and_values_as_tools_write_them(from_one, tmp_path, values, name, description):
    workspace, dataset = from_one
    predictions = write_masks(tmp_path, dataset, values, name)
    if description:
        (tmp_path / "dataset.yaml").write_text(description)
    np.testing.assert_equal(read(workspace, tmp_path, dataset), predictions)


def test_values_with_two_meanings_are_refused(from_one, tmp_path):
    workspace, dataset = from_one
    write_masks(tmp_path, dataset, (1, 2))
    with pytest.raises(InputError, match="could be class indices"):
        read(workspace, tmp_path, dataset)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (Path.unlink, "lacks a mask for 1 of the 11 images of test: '00'"),
        (lambda path: shutil.copy(path.with_stem("02"), path), "it is 19×29, and its image 32×24"),
        (lambda path: Image.new("L", (32, 24), 255).save(path), "void at 768 labelled pixels"),
        (lambda path: Image.new("L", (32, 24), len(CLASSES)).save(path), "the value 3 .* is no class"),
        (lambda path: path.write_text("no picture"), "00.png"),
        (
            lambda path: path.with_name("dataset.yaml").write_text("classes: [sky, sea]"),
            "no class named 'sea'",
        ),
    ],
)
def test_masks_that_cannot_be_scored_fairly_are_refused(workspace, dataset, tmp_path, spoil, message):
    write_masks(tmp_path, dataset)
    spoil(tmp_path / "00.png")
    with pytest.raises(InputError, match=message):
        read(workspace, tmp_path, dataset)
