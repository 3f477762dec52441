import json
import shutil

import numpy as np
import pytest
from PIL import Image
from scenes import CLASSES, write_scenes

from scenelab.models.errors import InputError
from scenelab.pipeline.compute import choice, local_executor, this_computer
from scenelab.pipeline.context import Context
from scenelab.pipeline.data.datasets import Dataset
from scenelab.pipeline.ingest.options import SourceOptions
from scenelab.pipeline.ingest.stage import ingest
from scenelab.pipeline.storage.workspace import Workspace


@pytest.fixture
def place(tmp_path):
    return Workspace.at(tmp_path / "workspace")


@pytest.fixture
def source(tmp_path):
    return write_scenes(tmp_path / "source", {"train": 5, "test": 2})


def written(folder):
    return {path: path.stat().st_mtime_ns for path in folder.rglob("*") if path.is_file()}


def test_images_and_labels_come_back_exactly(place, source):
    result = ingest(Context(place), source, "a")
    assert (result.classes, result.splits) == (CLASSES, {"train": 5, "test": 2})
    sample = Dataset.open(place, "a").images(["train"])[3]
    assert np.array_equal(sample.image, Image.open(source / "images/train/03.png"))
    assert np.array_equal(sample.labels.astype(np.uint8), Image.open(source / "labels/train/03.png"))


def test_the_same_content_is_the_same_version_and_is_not_written_again(place, source, tmp_path):
    first, before = ingest(Context(place), source, "a"), written(place.root)
    assert ingest(Context(place), shutil.copytree(source, tmp_path / "elsewhere"), "a") == first
    assert written(place.root) == before


def test_processes_give_the_version_and_the_errors_that_threads_give(place, source, monkeypatch):
    version = ingest(Context(place), source, "a").version
    monkeypatch.setattr(choice, "IMAGES_FOR_PROCESSES", 1)
    monkeypatch.setattr(this_computer, "usable_threads", lambda: 2)
    monkeypatch.setattr(local_executor, "threaded_map", None)
    (source / "images/train/broken.png").write_text("no picture")
    shutil.copy(source / "labels/train/00.png", source / "labels/train/broken.png")
    result = ingest(Context(place), source, "b", SourceOptions(skip_bad=True))
    assert (result.version, [case.file for case in result.skipped]) == (version, ["images/train/broken.png"])


def test_one_changed_pixel_is_a_new_version_that_shares_the_other_shards(place, source):
    first, before = ingest(Context(place), source, "a"), written(place.dataset("a") / "shards")
    label = Image.open(source / "labels/test/00.png")
    label.putpixel((0, 0), 2)
    label.save(source / "labels/test/00.png")
    assert ingest(Context(place), source, "a").version != first.version
    assert len(written(place.dataset("a") / "shards").items() - before.items()) == 1
    assert [
        Dataset.open(place, name).images(["test"])[0].labels[0, 0] for name in (f"a@{first.version}", "a")
    ] == [0, 2]


def test_only_new_or_changed_files_are_decoded_and_removed_ones_leave(place, source, tmp_path, caplog):
    caplog.set_level("INFO", "scenelab")
    ingest(Context(place), source, "a")
    for kind in ("images", "labels"):
        (source / kind / "train/00.png").rename(source / kind / "train/new.png")
    Image.open(source / "labels/train/01.png").point(lambda value: 255).save(source / "labels/train/01.png")
    result = ingest(Context(place), shutil.make_archive(tmp_path / "packed", "zip", source), "a")
    assert "New or changed images: 2. Unchanged: 5" in caplog.text
    assert result.version == ingest(Context(place), source, "afresh").version
    shards = [
        {p.name: p.read_bytes() for p in Dataset.open(place, n).images(["train"]).paths}
        for n in ("a", "afresh")
    ]
    assert shards[0] == shards[1]


def test_a_changed_description_reads_unchanged_files_anew(place, source):
    ingest(Context(place), source, "a")
    for merged, expected in (("sky", 0), (CLASSES[2], 1)):
        (source / "dataset.yaml").write_text(json.dumps({"merge": {merged: [CLASSES[1]]}}))
        ingest(Context(place), source, "a")
        assert Dataset.open(place, "a").images(["train"])[0].labels[11, 0] == expected


def test_bad_files_are_all_counted_and_nothing_is_left(place, source):
    for name in ("train/01", "train/03"):
        (source / f"images/{name}.png").write_bytes(b"no picture")
    with pytest.raises(InputError, match=r"(?s)01\.png: cannot be decoded.*03\.png"):
        ingest(Context(place), source, "a")
    assert not list(place.root.iterdir())


def test_skip_bad_stores_the_rest_and_lists_what_it_left_out(place, source):
    (source / "images/train/01.png").write_bytes(b"no picture")
    (source / "labels/test/00.png").unlink()
    assert ingest(Context(place), source, "a", SourceOptions(skip_bad=True)).splits == {"train": 4, "test": 1}
    skipped = Dataset.open(place, "a").manifest.skipped
    assert {entry.file for entry in skipped} == {"images/train/01.png", "images/test/00.png"}


def test_skip_bad_does_not_settle_what_values_mean(place, source):
    for path in source.glob("labels/*/*"):
        Image.open(path).point(lambda value: 255 * (value > 0)).save(path)
    with pytest.raises(InputError, match="255 may be void or the object"):
        ingest(Context(place), source, "a", SourceOptions(skip_bad=True))


def test_an_archive_gives_its_folders_version(place, source, tmp_path):
    archive = shutil.make_archive(tmp_path / "packed", "zip", tmp_path, "source")
    assert ingest(Context(place), archive, "a") == ingest(Context(place), source, "a")
    assert [path.name for path in place.root.iterdir()] == ["datasets"]


def test_a_damaged_shard_is_named_and_ingest_repairs_it(place, source):
    ingest(Context(place), source, "a")
    (shard,) = Dataset.open(place, "a").images(["test"]).paths
    shard.write_bytes(shard.read_bytes()[:50])
    with pytest.raises(InputError, match=shard.name):
        Dataset.open(place, "a").images(["test"])
    ingest(Context(place), source, "a")
    assert Dataset.open(place, "a").images(["test"])[1].id == "01"


def test_a_newer_manifest_is_refused(place, source):
    version = ingest(Context(place), source, "a").version
    (place.dataset("a") / f"versions/{version}.json").write_text(json.dumps({"format_version": 99}))
    with pytest.raises(InputError, match="data set has format version 99"):
        Dataset.open(place, "a")


def test_a_name_cannot_leave_the_workspace(place, source):
    with pytest.raises(InputError, match="cannot have this name"):
        ingest(Context(place), source, "../a")
