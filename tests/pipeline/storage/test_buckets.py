import hashlib
import shutil
from concurrent.futures import ThreadPoolExecutor

import boto3
import numpy as np
import pytest
from scenes import stored, write_scenes
from untrained import make_model, make_photo

from scenelab.models.errors import InputError
from scenelab.models.model import Model
from scenelab.pipeline.data.datasets import Images, Shard
from scenelab.pipeline.fetch.sources import open_files
from scenelab.pipeline.storage.buckets import BucketPath
from scenelab.pipeline.storage.folders import move_into
from scenelab.pipeline.storage.workspace import Workspace
from scenelab.pipeline.tracking.model_lookup import find_model


def test_a_missing_bucket_is_explained(bucket):
    with pytest.raises(InputError, match=r"^s3://gone/a: cannot be reached \(there is no such bucket"):
        Workspace.at("s3://gone/a")


def test_shards_read_from_a_bucket_as_from_a_folder(bucket, tmp_path):
    local = stored(write_scenes(tmp_path / "source", {"train": 3}), tmp_path / "shards")
    expected, shards = local[2], [Shard(file=local.paths[0].name, images=3, height=1, width=1)]
    move_into(bucket.store / "shards", local.paths)
    found = Images(bucket.store / "shards", shards)[2]
    assert (found.id, found.image, found.labels.tolist()) == (
        expected.id,
        expected.image,
        expected.labels.tolist(),
    )
    with pytest.raises(InputError, match="missing or damaged"):
        Images(bucket.store / "elsewhere", shards)[0]


def test_threads_read_one_shard_in_a_bucket_at_once(bucket, tmp_path):
    local = stored(write_scenes(tmp_path / "source", {"train": 3}), tmp_path / "shards")
    move_into(bucket.store / "shards", local.paths)
    images = Images(bucket.store / "shards", [Shard(file=local.paths[0].name, images=3, height=1, width=1)])
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(lambda n: images[n % 3].id, range(201))) == ["00", "01", "02"] * 67


def test_a_model_in_a_bucket_is_found_by_its_run_and_by_its_uri(bucket, tmp_path):
    model, photo = make_model(), make_photo(20, 30)
    model.save(bucket.root / "runs/a/model")
    bucket.publish(bucket.root / "runs/a/model")
    shutil.rmtree(bucket.root)
    for workspace, reference in ((bucket, "a"), (Workspace.at(tmp_path / "other"), f"{bucket.store}/runs/a")):
        assert np.array_equal(
            Model.load(find_model(workspace, reference)).predict(photo), model.predict(photo)
        )


def test_a_kept_download_fetches_only_what_has_changed(bucket):
    source = bucket.store / "source"

    def fetched():
        with open_files(bucket, str(source), keep_download=True) as opened:
            return {
                path.name: (path.read_bytes(), path.stat().st_ctime_ns) for path in opened.folder.rglob("*.*")
            }

    for name in ("same.txt", "changed.txt", "old/removed.txt"):
        (source / name).write_bytes(b"1")
    before = fetched()
    (source / "changed.txt").write_bytes(b"22")
    (source / "old/removed.txt").unlink()
    after = fetched()
    assert (set(after), after["same.txt"]) == ({"same.txt", "changed.txt"}, before["same.txt"])
    assert after["changed.txt"][0] == b"22"
    (mine := next(bucket.root.glob("downloads/*/source")) / "mine.txt").write_text("mine")
    assert (set(fetched()), mine.read_text()) == (set(after), "mine")


def test_a_bucket_path_shows_no_options():
    assert str(BucketPath.parse("s3://b/my%20work/?endpoint_override=host") / "runs") == "s3://b/my work/runs"


@pytest.mark.parametrize("later", [b"", b"new", b"new" * 400_000], ids=["empty", "shorter", "longer"])
def test_an_object_that_is_replaced_while_it_is_read_comes_back_whole(bucket, monkeypatch, later):
    path, storage = bucket.store / "card", bucket.store.storage
    path.write_bytes(b"old" * 200_000)
    replacements = [later]

    class Racing:
        def __getattr__(self, name):
            return getattr(storage, name)

        def open_input_file(self, key):
            opened = storage.open_input_file(key)
            if replacements:
                path.write_bytes(replacements.pop())
            return opened

    monkeypatch.setattr(BucketPath, "storage", Racing())
    assert path.read_bytes() == later


def test_a_small_file_is_not_uploaded_in_parts(bucket):
    (file := bucket.store / "small").write_bytes(b"content")
    tag = boto3.client("s3").head_object(Bucket=file.key.parts[0], Key="/".join(file.key.parts[1:]))["ETag"]
    assert tag.strip('"') == hashlib.md5(b"content").hexdigest()  # in parts, it would end with their number
