"""The range of deep photos belongs to the data set, and older versions open as they were."""

import io
import json

import numpy as np
import pytest
from layouts import DRAWN, photo, save
from PIL import Image
from readings import ABC, by_id, ingested, planar, tiff, warnings_of

from scenelab.models.levels import Levels
from scenelab.models.model import Model
from scenelab.pipeline.data.datasets import Dataset
from scenelab.pipeline.storage.workspace import Workspace


def write(root, **photos):
    for name, content in photos.items():
        save(root, f"images/train/{name}.tif", content)
        save(root, f"labels/train/{name}.png", DRAWN)
    save(root, "classes.txt", ABC)
    return root


def shown(dataset, name):
    return np.asarray(by_id(dataset)[name][1].image)


def test_one_stored_level_looks_alike_in_all_photos(tmp_path):
    dim, bright = (tiff(np.int16([200, 220, peak])[DRAWN]) for peak in (250, 4000))
    dataset = ingested(source := write(tmp_path / "source", dim=dim, bright=bright))
    assert (dataset.manifest.levels.deep, dataset.manifest.format_version) == ((0, 4095), 4)
    assert shown(dataset, "dim")[0, 0, 0] == shown(dataset, "bright")[0, 0, 0] == 12
    assert "dim.tif: its levels, 200 to 250, hardly show in the range 0 to 4095" in warnings_of(source)
    save(source, "dataset.yaml", "levels: [0, 255]")
    stated = ingested(source)
    assert shown(stated, "dim")[0, 0, 0] == 200
    assert stated.manifest.version != dataset.manifest.version


def test_a_model_sees_other_data_in_its_own_range(tmp_path):
    images = ingested(write(tmp_path / "source", a=tiff(np.uint16([0, 400, 1000])[DRAWN]))).images(["train"])
    assert np.max(images[0].image) == 249
    models = Levels(deep=(0, 4095)), Levels(), None
    assert [np.max(images.seen_with(levels)[0].image) for levels in models] == [62, 4, 4]


@pytest.mark.parametrize(
    "content",
    [planar(photo(0), photometric="minisblack", compression="zlib"), tiff(photo(0)[..., 0] * np.uint16(16))],
    ids=["planes tagged as grey", "12 bits"],
)
def test_a_version_without_levels_opens_as_it_did_and_is_not_carried_forward(tmp_path, content):
    source = write(tmp_path / "source", a=content)
    dataset = ingested(source)
    old = dataset.manifest.model_dump(exclude={"levels", "validation"}) | {
        "format_version": 1,
        "version": "0",
    }
    (dataset.folder / "versions/0.json").write_text(json.dumps(old))
    before = shown(Dataset.open(Workspace.at(dataset.folder.parents[1]), "data@0"), "a")
    by_pillow = np.asarray(Image.open(io.BytesIO(content)))
    assert np.array_equal(before[..., 1], by_pillow >> 8 if by_pillow.itemsize == 2 else by_pillow)
    assert dataset.manifest.format_version >= 2
    assert np.abs(shown(dataset, "a")[..., 0] - photo(0)[..., 0].astype(int)).max() <= 1
    assert not np.array_equal(before, shown(dataset, "a"))


def test_a_model_stores_its_data_sets_levels(dataset, trained):
    assert 200 < Model.load(trained.model).card.levels.dim == dataset.manifest.levels.dim
