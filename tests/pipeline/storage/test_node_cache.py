import os

import numpy as np
import pytest
from scenes import stored, write_scenes

from scenelab.models.errors import InputError
from scenelab.pipeline.data.datasets import Images, Shard
from scenelab.pipeline.data.shard_files import classes_shown, count_pixels
from scenelab.pipeline.features.cache import ArrayCache
from scenelab.pipeline.storage import node_cache
from scenelab.pipeline.storage.buckets import BucketPath
from scenelab.pipeline.storage.folders import move_into
from scenelab.pipeline.storage.workspace import cache_folder


@pytest.fixture
def images(bucket, tmp_path):
    local = stored(write_scenes(tmp_path / "source", {"train": 3}), tmp_path / "shards")
    move_into(bucket.store / "shards", local.paths)
    return Images(bucket.store / "shards", [Shard(file=local.paths[0].name, images=3, height=1, width=1)])


def copies():
    return sorted((cache_folder() / "objects").iterdir())


def test_shards_and_features_are_fetched_once(images, bucket):
    features, photo, values = ArrayCache(bucket.store / "features"), images[0].picture, np.arange(6.0)
    features.write(photo, "x1", [values])
    features.read(photo, "x1")
    for path in (images.paths[0], features.path(photo, "x1")):
        path.unlink()
    assert len({images[index].id for index in range(3)}) == 3
    assert features.read(photo, "x1")[0].tolist() == values.tolist()
    assert not features.has(photo, "x1")  # so that they are stored again for the other nodes


def test_a_node_fetches_no_features_that_it_wrote_or_has_checked(images, bucket, monkeypatch):
    features, photo = ArrayCache(bucket.store / "features"), images[0].picture
    features.write(photo, "x1", [np.arange(6.0)])
    features.path(photo, "x2").write_bytes(features.path(photo, "x1").read_bytes())  # as another node would
    assert features.has(photo, "x2")
    monkeypatch.delattr(BucketPath, "read_unchanging")
    for variant in ("x1", "x2"):
        assert features.has(photo, variant)
        assert features.read(photo, variant)[0].tolist() == list(range(6))


def test_features_that_are_damaged_in_the_bucket_count_as_missing(images, bucket):
    features, photo = ArrayCache(bucket.store / "features"), images[0].picture
    features.path(photo, "x1").write_bytes(b"not Arrow")
    assert not features.has(photo, "x1")
    features.write(photo, "x1", [np.arange(6.0)])
    assert features.has(photo, "x1")


def test_counting_pixels_fetches_a_shard_once(images):
    counts = count_pixels(images.paths[0])
    images.paths[0].unlink()
    assert classes_shown(images.paths[0]).any(axis=0).tolist() == (counts > 0).tolist()


def test_a_damaged_copy_gives_way_to_the_bucket(images):
    expected = images[1].image
    (copy,) = copies()
    copy.write_bytes(copy.read_bytes()[:-20])
    assert images[1].image == expected
    assert not copies()


def test_a_full_cache_takes_no_more_until_its_copies_expire(bucket, monkeypatch):
    monkeypatch.setenv(node_cache.SIZE_VARIABLE, "3e-7")
    paths = [bucket.store / str(number) for number in range(5)]
    for number, path in enumerate(paths):
        path.write_bytes(bytes([number]) * 100)

    def read_all():
        return [node_cache.read_cached(path, lambda place: place.read_bytes()[0]) for path in paths]

    assert read_all() == read_all() == [0, 1, 2, 3, 4]
    assert sorted(copy.read_bytes()[0] for copy in copies()) == [0, 1, 2]
    for copy in copies():
        os.utime(copy, (0, 0))
    monkeypatch.setattr(node_cache, "SURVEY_SECONDS", 0)
    paths.reverse()
    read_all()
    assert sorted(copy.read_bytes()[0] for copy in copies()) == [2, 3, 4]


def test_a_size_that_is_no_number_is_explained(images, monkeypatch):
    monkeypatch.setenv(node_cache.SIZE_VARIABLE, "20 GB")
    with pytest.raises(InputError, match="SCENELAB_CACHE_GB: not a number"):
        images[0]
