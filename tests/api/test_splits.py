import pickle

import numpy as np
import pytest
import torch
from layouts import save
from PIL import Image
from readings import tiff
from scenes import CLASSES, COLOURS, write_scenes
from torch.utils.data import DataLoader, Dataset

from scenelab import api

STILL = {"data.crop": 12, "data.jitter": 0, "data.scale": 1, "data.zoom": [1, 1]}


@pytest.fixture(scope="module")
def train(workspace, dataset):
    return api.open_dataset("scenes", workspace=workspace.root).splits["train"]


def test_samples_are_the_sources_photos_and_labels(tmp_path):
    source = write_scenes(tmp_path / "source", {"train": 4, "val": 2})
    result = api.ingest(source, "own", workspace=tmp_path / "w", progress=False)
    opened = api.open_dataset("own", workspace=tmp_path / "w")
    assert (opened.reference, opened.classes) == (f"own@{result.version}", CLASSES)
    assert {name: len(split) for name, split in opened.splits.items()} == {"train": 4, "val": 2}
    for name, split in opened.splits.items():
        for sample in split:
            assert np.array_equal(sample.image, Image.open(source / "images" / name / f"{sample.id}.png"))
            mask = np.asarray(Image.open(source / "labels" / name / f"{sample.id}.png"), int)
            assert np.array_equal(sample.labels, np.where(mask == 255, -1, mask))
    with pytest.raises(api.InputError, match="choose from own"):
        api.open_dataset("other", workspace=tmp_path / "w")


def test_a_split_is_a_sequence(train):
    assert (train[-1].id, [sample.id for sample in train[1:6:2]]) == ("08", ["01", "03", "05"])
    with pytest.raises(IndexError):
        train[9]


def test_a_data_loader_gives_crops_whose_labels_fit_their_pixels(train):
    crops = train.augmented("demo", STILL)
    assert isinstance(crops, Dataset)
    batch = next(iter(DataLoader(crops, batch_size=9)))
    assert (batch.image.shape, batch.labels.dtype) == ((9, 12, 12, 3), torch.int64)
    labelled = batch.labels >= 0
    assert np.abs(batch.image[labelled].numpy() - COLOURS[batch.labels[labelled]]).mean() < 10


def test_crops_follow_pytorchs_seed_and_differ_between_epochs(train):
    loader = DataLoader(train.augmented("default", {"data.crop": 12}), batch_size=9, num_workers=1)
    torch.manual_seed(0)
    first, second = (next(iter(loader)).image for _ in range(2))
    torch.manual_seed(0)
    assert torch.equal(next(iter(loader)).image, first)
    assert not torch.equal(first, second)


def test_the_users_own_augmentation_is_applied_also_after_pickling(train, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    code = "class Level(torch.nn.Module):\n def forward(self, images, labels): return images * 0 + 7, labels"
    save(tmp_path, "level_photos.py", f"import torch\n{code}\n")
    crops = train.augmented("demo", STILL | {"data.augmentation": "level_photos:Level"})
    assert (crops[0].image == 7).all()
    assert (pickle.loads(pickle.dumps(crops))[0].image == 7).all()


def test_further_bands_come_with_the_shown_ones(tmp_path):
    values = np.random.default_rng(0).integers(0, 256, (20, 20, 5), np.uint8)
    save(tmp_path, "source/images/a.tif", tiff(values, photometric="minisblack", planarconfig="contig"))
    save(tmp_path, "source/masks/a.png", np.eye(20, dtype=np.uint8))
    save(tmp_path, "source/dataset.yaml", "classes: [land, dyke]\nbands: [red, green, blue, nir, swir]")
    api.ingest(tmp_path / "source", workspace=tmp_path / "w", progress=False)
    split = api.open_dataset("source", workspace=tmp_path / "w").splits["train"]
    assert np.array_equal(split[0].bands, values)
    assert np.array_equal(split[0].image, values[..., :3])
    assert split.augmented("demo", STILL)[0].bands.shape == (12, 12, 5)


def test_a_ray_dataset_has_every_sample(ray_address, train):
    rows = sorted(train.to_ray().take_all(), key=lambda row: row["id"])
    assert [row["id"] for row in rows] == [sample.id for sample in train]
    for row, sample in zip(rows, train, strict=True):
        assert np.array_equal(row["image"], sample.image)
        assert np.array_equal(row["labels"], sample.labels)
