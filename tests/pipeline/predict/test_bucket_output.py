import os
import shutil

import pytest

from scenelab.models.errors import InputError
from scenelab.pipeline.predict.bucket_output import open_output
from scenelab.pipeline.storage.buckets import BucketPath
from scenelab.pipeline.storage.folders import files_below

THEIRS = {"a photo+1.jpg": b"photo", "notes/é%20#.txt": b"note"}


@pytest.fixture
def out(bucket):
    """A folder that holds the user's own objects."""
    folder = bucket.store.with_name(f"{bucket.store.name}-out")
    for name, content in THEIRS.items():
        (folder / name).write_bytes(content)
    folder.storage.create_dir(str(folder.key / "empty"))
    return folder


def contents(folder):
    return {"/".join(file.parts): file.path.read_bytes() for file in files_below(folder)}


def test_only_what_the_command_wrote_or_removed_changes(bucket, out):
    (out / "old.png").write_bytes(b"superseded")
    with open_output(bucket, str(out)) as opened:
        (opened.folder / "old.png").unlink()
        (opened.folder / "new.png").write_bytes(b"labels")
        (out / "notes/é%20#.txt").write_bytes(b"edited")
    assert contents(out) == THEIRS | {"new.png": b"labels", "notes/é%20#.txt": b"edited"}


def test_a_cache_that_is_emptied_meanwhile_costs_no_object(bucket, out):
    def label():
        with open_output(bucket, str(out)) as opened:
            shutil.rmtree(bucket.root)
            opened.folder.mkdir(parents=True)
            (opened.folder / "a photo+1.jpg").write_bytes(b"labels, under a name that seemed free")

    with pytest.raises(InputError, match="was deleted") as raised:
        label()
    assert raised.value.subject == str(out)
    assert contents(out) == THEIRS


def test_a_listing_that_fails_costs_no_object(bucket, out, monkeypatch):
    with open_output(bucket, str(out)):
        monkeypatch.setattr(os, "walk", lambda folder: [])  # as when too many files are open
    assert contents(out) == THEIRS


def test_a_folder_that_takes_no_objects_is_refused_before_the_work(bucket, out, monkeypatch):
    def deny(path, content):
        raise OSError("AWS Error ACCESS_DENIED")

    monkeypatch.setattr(BucketPath, "write_bytes", deny)
    with pytest.raises(InputError, match="cannot be written to"), open_output(bucket, str(out)):
        pytest.fail("the labels would be lost")
