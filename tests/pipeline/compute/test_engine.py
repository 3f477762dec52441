import errno
from pathlib import Path

import pytest
from scenes import write_scenes

from scenelab.models.errors import InputError
from scenelab.pipeline.compute import engine as engines
from scenelab.pipeline.compute.engine import are_many_files, are_many_images, choose_engine
from scenelab.pipeline.compute.resources import Resources
from scenelab.pipeline.compute.task_pool import task_pool
from scenelab.pipeline.context import Context
from scenelab.pipeline.data.datasets import Dataset
from scenelab.pipeline.data.photo_index import photos_of
from scenelab.pipeline.data.shard_files import count_pixels
from scenelab.pipeline.ingest.stage import ingest
from scenelab.pipeline.ingest.stats import class_statistics
from scenelab.pipeline.storage.workspace import Workspace


@pytest.mark.parametrize(
    ("requested", "workers", "is_large", "address", "chosen"),
    [
        ("auto", None, False, "", "local"),
        ("auto", 1, False, "local", "local"),
        ("auto", 2, False, "", "ray"),
        ("auto", 1, True, "", "ray"),
        ("auto", 1, False, "127.0.0.1:1", "ray"),
        ("ray", 1, False, "", "ray"),
        ("local", 1, True, "127.0.0.1:1", "local"),
    ],
)
def test_ray_is_for_several_workers_a_cluster_and_large_data(
    monkeypatch, requested, workers, is_large, address, chosen
):
    monkeypatch.setenv("RAY_ADDRESS", address)
    assert choose_engine(requested, workers, lambda: is_large) == chosen


@pytest.mark.parametrize(("limit", "value"), [("LARGE_IMAGES", 8), ("LARGE_BYTES", 5000)])
def test_data_is_large_by_its_images_or_by_its_bytes(dataset, monkeypatch, tmp_path, limit, value):
    images, files = dataset.images(["train"]), list(write_scenes(tmp_path, {"train": 9}).rglob("images/*/*"))
    assert (are_many_images(images), are_many_files(files)) == (False, False)
    monkeypatch.setattr(engines, limit, value)
    assert (are_many_images(images), are_many_files(files)) == (True, True)


def test_both_engines_store_the_same_version_and_find_the_same_in_it(ray_address, tmp_path):
    source, found = write_scenes(tmp_path / "source", {"train": 70, "val": 6}), []
    for engine in ("local", "ray"):
        ingest(Context(place := Workspace.at(tmp_path / engine), Resources(engine=engine)), source, "a")
        dataset = Dataset.open(place, "a")
        photos = photos_of(dataset, ["train", "val"], engine)
        found.append((dataset.manifest, class_statistics(dataset, engine=engine), photos))
    assert found[0] == found[1]


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="it needs a device that is always full")
def test_a_tasks_full_disk_is_raised_as_itself(engine):
    with pytest.raises(OSError, match=r"^\[Errno") as raised:
        task_pool(engine)(lambda text: Path("/dev/full").write_text(text), ["a"])
    assert (type(raised.value), raised.value.errno) == (OSError, errno.ENOSPC)


def test_a_tasks_damaged_shard_is_raised_as_itself(engine, tmp_path):
    (tmp_path / "cut.parquet").write_bytes(b"PAR1")
    with pytest.raises(InputError, match=r"cut\.parquet: this shard is missing or damaged") as raised:
        task_pool(engine)(count_pixels, [tmp_path / "cut.parquet"])
    assert type(raised.value) is InputError
