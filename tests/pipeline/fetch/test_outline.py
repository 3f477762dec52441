"""A source whose pictures stay in the bucket. Threads stand in for Ray, as test_cluster.py has nodes."""

import shutil
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pytest
from fuzzing import SOURCES
from PIL import Image
from rasters import write_fields
from scenes import write_scenes

from scenelab.jobs.tidy.collect import collect
from scenelab.models.errors import InputError
from scenelab.pipeline.compute import connection
from scenelab.pipeline.compute.local_executor import threaded_map
from scenelab.pipeline.compute.ray_executor import RayExecutor
from scenelab.pipeline.compute.resources import Resources
from scenelab.pipeline.context import Context
from scenelab.pipeline.data.datasets import Dataset
from scenelab.pipeline.data.prediction_files import read_labels
from scenelab.pipeline.fetch import outline, sources
from scenelab.pipeline.ingest.check import check
from scenelab.pipeline.ingest.options import SourceOptions
from scenelab.pipeline.ingest.stage import ingest
from scenelab.pipeline.predict.inputs import find_photos
from scenelab.pipeline.predict.stage import PredictOptions, predict
from scenelab.pipeline.storage.buckets import BucketPath
from scenelab.pipeline.storage.folders import files_below
from scenelab.pipeline.storage.workspace import Workspace

FOLDERS = {name: write for name, write in SOURCES.items() if name not in ("zip", "Parquet", "recipe")}


@pytest.fixture
def cluster(bucket, monkeypatch):
    """A context that takes itself for a cluster's."""
    for module in (connection, sources):
        monkeypatch.setattr(module, "has_cluster", lambda: True)
    monkeypatch.setattr(RayExecutor, "map", lambda self, function, items: threaded_map(function, items))
    monkeypatch.setattr(
        RayExecutor,
        "map_with_model",
        lambda _, model, task, items: (task(model, item) for item in items),
    )
    return Context(bucket, Resources("ray"))


@pytest.fixture
def fetched_by_driver(monkeypatch):
    """The names of the files that come into the outline."""
    names, fetch = [], outline.fetch

    def noting(objects):
        names.extend(path.name for path in objects)
        fetch(objects)

    monkeypatch.setattr(outline, "fetch", noting)
    return names


def uploaded(folder, context):
    target = context.workspace.store.parent / f"{context.workspace.store.name}-in" / folder.name
    for path in filter(Path.is_file, folder.rglob("*")):
        (target / path.relative_to(folder).as_posix()).write_bytes(path.read_bytes())
    return target


def local(tmp_path):
    return Context(Workspace.at(tmp_path / "local"), Resources("local"))


@pytest.mark.parametrize("name", FOLDERS)
def test_every_layout_gives_the_manifest_that_its_folder_gives(cluster, tmp_path, name):
    FOLDERS[name](folder := tmp_path / "source")
    ingest(local(tmp_path), folder, "a")
    ingest(cluster, str(uploaded(folder, cluster)), "a")
    ours, theirs = (Dataset.open(context.workspace, "a").manifest for context in (local(tmp_path), cluster))
    assert ours == theirs


@pytest.mark.parametrize("write", [lambda root: write_scenes(root, {"train": 20}), write_fields])
def test_the_driver_fetches_only_a_few_examples_and_leaves_nothing_staged(
    cluster, fetched_by_driver, tmp_path, write
):
    write(folder := tmp_path / "source")
    result = ingest(cluster, str(uploaded(folder, cluster)), "a")
    assert result.version == ingest(local(tmp_path), folder, "a").version
    assert sum(name.endswith((".png", ".jpg", ".tif")) for name in fetched_by_driver) <= len(result.classes)
    dataset = Dataset.open(cluster.workspace, "a")
    shards = {shard.file for split in dataset.manifest.splits.values() for shard in split}
    assert {file.parts for file in files_below(dataset.folder) if file.parts[-1].endswith(".parquet")} == {
        ("shards", name) for name in shards
    }


def test_a_bad_file_is_named_by_its_address_and_nothing_is_stored(cluster, tmp_path):
    folder = write_scenes(tmp_path / "source", {"train": 4})
    bad = min(folder.glob("**/images/**/*.*"))
    bad.write_bytes(b"no picture")
    source = uploaded(folder, cluster)
    address = str(source / bad.relative_to(folder).as_posix())
    with pytest.raises(InputError, match="cannot be decoded") as raised:
        ingest(cluster, str(source), "a")
    assert raised.value.subject == address
    assert not [file for file in files_below(cluster.workspace.dataset("a")) if file.size]
    assert address in check(cluster, str(source)).model_dump_json()


@pytest.mark.parametrize("key", ["n" * 300 + ".txt", "n" * 300 + ".png"], ids=["note", "picture"])
def test_a_key_that_is_no_files_name_is_named_by_its_address(cluster, tmp_path, key):
    source = uploaded(write_scenes(tmp_path / "source", {"train": 1}), cluster)
    (source / key).write_bytes(b"content")
    with pytest.raises(InputError, match="cannot be stored as a file") as raised:
        ingest(cluster, str(source), "a")
    assert raised.value.subject == str(source / key)


def test_an_outage_is_not_taken_for_a_bad_file(cluster, tmp_path, monkeypatch):
    source = uploaded(write_scenes(tmp_path / "source", {"train": 4}), cluster)
    failing, read = files_below(source)[-1].path, BucketPath.read_bytes

    def read_or_fail(path):
        if path == failing:
            raise OSError("AWS Error NETWORK_CONNECTION")
        return read(path)

    monkeypatch.setattr(BucketPath, "read_bytes", read_or_fail)
    with pytest.raises(InputError, match="the download failed"):
        ingest(cluster, str(source), "a", SourceOptions(skip_bad=True))


def test_gc_removes_what_a_killed_ingest_had_staged(bucket, tmp_path):
    ingest(Context(bucket), write_scenes(tmp_path / "source", {"train": 4}), "a")
    shard = Dataset.open(bucket, "a").images(["train"]).paths[0]
    staged = bucket.dataset("a") / "staging" / (32 * "0") / shard.name
    staged.write_bytes(shard.read_bytes())
    collect(bucket)
    assert (staged.exists(), shard.exists()) == (False, True)


def test_predict_reads_from_a_bucket_and_writes_to_it_and_resumes(
    cluster, fetched_by_driver, trained, tmp_path
):
    scenes = write_scenes(tmp_path / "scenes", {"train": 3})
    photos = shutil.copytree(min(scenes.glob("**/images/**/*.*")).parent, tmp_path / "photos")
    options = PredictOptions(overlays=True, objects=True)
    expected = predict(local(tmp_path), trained.model, [photos], tmp_path / "out", options)

    source = uploaded(photos, cluster)
    out = source.with_name("labels")
    result = predict(cluster, trained.model, [str(source)], str(out), options)
    assert not fetched_by_driver
    assert (result.out, result.objects) == (str(out), expected.objects)
    assert [file.parts for file in files_below(out)] == [file.parts for file in files_below(tmp_path / "out")]
    for ours, theirs in zip(expected.outputs.values(), result.outputs.values(), strict=True):
        (tmp_path / "copy.png").write_bytes(BucketPath.parse(theirs).read_bytes())
        np.testing.assert_array_equal(read_labels(tmp_path / "copy.png"), read_labels(Path(ours)))

    first, second, _ = (file.path for file in files_below(source))
    first.write_bytes(second.read_bytes())
    assert predict(cluster, trained.model, [str(source)], str(out), options).already_done == 2
    assert not fetched_by_driver


RPC_TERMS = [
    f"{axis}_{term}" for axis in ("LINE", "SAMP", "LAT", "LONG", "HEIGHT") for term in ("OFF", "SCALE")
]
RPC_TERMS += [
    f"{a}_{part}_COEFF_{n}" for a in ("LINE", "SAMP") for part in ("NUM", "DEN") for n in range(1, 21)
]


@pytest.mark.parametrize(
    ("ending", "text"),
    [(".TFW", "2\n0\n0\n-2\n100\n200\n"), ("_rpc.txt", "".join(f"{term}: 1\n" for term in RPC_TERMS))],
    ids=["world file", "RPCs"],
)
def test_a_task_gets_the_file_that_puts_its_photo_on_the_map(cluster, tmp_path, ending, text):
    (folder := tmp_path / "photos").mkdir()
    Image.new("RGB", (8, 8)).save(folder / "a.tif")
    (folder / f"a{ending}").write_text(text)
    with ExitStack() as stack:
        found = find_photos(cluster.workspace, [str(uploaded(folder, cluster))], stack, cluster.resources)
    assert found.outline
    assert [photo.has_geotiff for photo in found.photos] == [True]
