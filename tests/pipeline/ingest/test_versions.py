"""A version covers all that its data means, and its manifest is written once."""

import json
import shutil

import numpy as np
import pytest
from layouts import DRAWN, photo, save
from PIL import Image
from rasters import write_fields
from readings import ABC, ingested, texture, tiff
from scenes import write_scenes
from untrained import make_model

from scenelab import api
from scenelab.models.levels import Levels
from scenelab.pipeline.context import Context
from scenelab.pipeline.data.datasets import Dataset
from scenelab.pipeline.data.shard_files import read_ids
from scenelab.pipeline.ingest import validation_split
from scenelab.pipeline.ingest.stage import ingest
from scenelab.pipeline.storage.workspace import Workspace

# What 0ae3026 called the data of `one_photo`.
RELEASED, RELEASED_DEEP = "8ec1e0e1e842", "e6f5ed14db50"


def manifest_path(dataset):
    return dataset.folder / f"versions/{dataset.manifest.version}.json"


def one_photo(root, is_deep=False):
    save(root, "labels/train/a.png", DRAWN)
    save(root, "classes.txt", ABC)
    save(root, "images/train/a.tif", tiff(photo(0)[..., 0] * np.uint16(16)))
    if not is_deep:
        Image.fromarray(photo(0)).save(root / "images/train/a.tif")
    return root


def as_released(dataset, version, **levels):
    """Replaces its manifest by that of an earlier release, and returns its path."""
    content = json.loads(manifest_path(dataset).read_text())
    content.pop("checksum", None)
    content["version"] = version
    known = ("deep", "dim", "full_depth", "bands", "pixel_size")
    content["levels"] = {key: content["levels"][key] for key in known} | levels
    stored = content["levels"]
    content["format_version"] = (
        3 if stored["full_depth"] or stored["pixel_size"] else 2 if stored["deep"] else 1
    )
    manifest_path(dataset).unlink()
    (dataset.folder / "latest.json").write_text(json.dumps({"format_version": 1, "version": version}))
    (path := dataset.folder / f"versions/{version}.json").write_text(json.dumps(content))
    return path


def assert_new_version(source, change):
    first = ingested(source)
    content = manifest_path(first).read_bytes()
    change()
    second = ingested(source)
    assert second.manifest.version != first.manifest.version
    assert manifest_path(first).read_bytes() == content
    return first.manifest, second.manifest


def test_a_corrected_pixel_size_is_a_new_version_and_says_so(tmp_path, caplog):
    caplog.set_level("INFO", "scenelab")
    source = one_photo(tmp_path / "source")
    save(source, "dataset.yaml", "pixel_size: 5 um")
    first, second = assert_new_version(source, lambda: save(source, "dataset.yaml", "pixel_size: 0.5 um"))
    assert (first.levels.pixel_size, second.levels.pixel_size) == (5e-6, 5e-7)
    assert "changed: levels.pixel_size" in caplog.text
    save(source, "dataset.yaml", "pixel_size: 5 um")
    assert ingested(source).manifest.version == first.version


def test_other_names_of_the_bands_are_a_new_version(tmp_path):
    source = write_fields(tmp_path / "source", yaml="bands: [a, b, c, d]")
    assert_new_version(source, lambda: write_fields(source, yaml="bands: [a, b, d, c]"))


def test_other_groups_are_a_new_version(tmp_path):
    source = one_photo(tmp_path / "source")
    row = "photo,mask,group\nimages/train/a.tif,labels/train/a.png,"
    save(source, "dataset.yaml", "table: list.csv")
    save(source, "list.csv", row + "north")
    assert_new_version(source, lambda: save(source, "list.csv", row + "south"))


def test_another_style_of_masks_is_a_new_version(tmp_path):
    source = one_photo(tmp_path / "source")
    mask = source / "labels/train/a.png"
    assert_new_version(source, lambda: mask.rename(mask.with_name("a_mask.png")))


def test_a_corrected_pixel_size_trains_again(tmp_path):
    source = write_scenes(tmp_path / "source", {"train": 4, "val": 2})
    options = {"workspace": tmp_path / "ws", "recipe": "demo", "settings": {"train.epochs": 1}}
    runs = []
    for size in ("5 um", "0.5 um"):
        save(source, "dataset.yaml", f"pixel_size: {size}")
        runs.append(api.run(source, **options).train.model)
    assert [api.load_model(run, workspace=tmp_path / "ws").card.pixel_size for run in runs] == [5e-6, 5e-7]


def test_a_released_version_is_kept_as_it_is_until_its_meaning_changes(tmp_path):
    source = one_photo(tmp_path / "source")
    path = as_released(ingested(source), RELEASED)
    content = path.read_bytes()
    assert ingested(source).manifest.version == RELEASED
    assert_new_version(source, lambda: save(source, "dataset.yaml", "pixel_size: 1 um"))
    assert path.read_bytes() == content


@pytest.mark.parametrize("is_released", [False, True])
@pytest.mark.parametrize("damage", [('"images": 1', '"images": 3'), ("{", "")])
def test_ingest_repairs_a_damaged_manifest(tmp_path, is_released, damage):
    dataset = ingested(source := one_photo(tmp_path / "source"))
    path = as_released(dataset, RELEASED) if is_released else manifest_path(dataset)
    path.write_text(path.read_text().replace(*damage))
    repaired = ingested(source)
    assert (repaired.manifest.version, repaired.sizes()) == (path.stem, {"train": 1})


@pytest.mark.parametrize("is_readable", [False, True])
@pytest.mark.parametrize("trained_at", [5e-6, 5e-7])
def test_a_released_version_means_what_its_model_was_trained_on(tmp_path, is_readable, trained_at):
    save(source := one_photo(tmp_path / "source"), "dataset.yaml", "pixel_size: 0.5 um")
    path = as_released(dataset := ingested(source), RELEASED)  # which that release may have rewritten
    model = make_model(levels=Levels(dim=dataset.manifest.levels.dim, pixel_size=trained_at))
    model.card.dataset, model.card.dataset_version = dataset.name, RELEASED
    model.save(dataset.folder.parents[1] / "runs/first/model")
    if not is_readable:
        path.write_text("")
    assert (ingested(source).manifest.version == RELEASED) == (trained_at == 5e-7)


def test_a_retraining_notices_a_corrected_pixel_size(team):
    save(team.source, "dataset.yaml", "pixel_size: 5 um")
    first = team.retrain(1, accept_data=True)
    api.promote(first.run, "streets", **team.place)
    save(team.source, "dataset.yaml", "pixel_size: 0.5 um")
    corrected = team.retrain(1)
    assert corrected.outcome == "held"
    assert "the pixel size is 0.5 µm, and was 5 µm" in corrected.reason


@pytest.mark.parametrize(
    ("between", "place"),
    [(range(7), "workspace"), (range(100, 110), "bucket")],
    ids=["half an upload", "another source"],
)
def test_images_keep_their_split_through_a_version_that_lacks_them(tmp_path, between, place, request):
    workspace = request.getfixturevalue(place)

    def validation_images(numbers):
        shutil.rmtree(source := tmp_path / "source", ignore_errors=True)
        save(source, "classes.txt", ABC)
        for number in numbers:
            save(source, f"{number}.png", texture(number, (24, 32)))
            save(source, f"{number}_mask.png", np.eye(24, 32, dtype=np.uint8) * (number % 3))
        ingest(Context(workspace), source, "data")
        dataset = Dataset.open(workspace, "data")
        shards = dataset.manifest.splits.get("val", [])
        return {int(id) for shard in shards for id in read_ids(dataset.folder / "shards" / shard.file)}

    first = validation_images(range(15))
    validation_images(between)
    assert validation_images(range(40)) & set(range(15)) == first


def test_adding_images_reads_the_shards_of_an_older_version_only_once(tmp_path, monkeypatch):
    read = []
    monkeypatch.setattr(validation_split, "read_ids", lambda path: read.append(path.name) or read_ids(path))
    save(source := tmp_path / "source", "classes.txt", ABC)
    shards = []
    for count in (5, 6, 7, 8):
        for number in range(count):
            save(source, f"{number}.png", texture(number, (24, 32)))
            save(source, f"{number}_mask.png", np.eye(24, 32, dtype=np.uint8))
        read.clear()
        splits = ingested(source).manifest.splits
        shards.append({shard.file for split in splits.values() for shard in split})
    assert shards[0] - shards[2]
    assert set(read) == shards[2]


def test_a_rounded_version_stays_rounded_and_is_followed_by_one_of_full_depth(tmp_path, caplog):
    source = one_photo(tmp_path / "source", is_deep=True)
    as_released(ingested(source), RELEASED_DEEP, full_depth=False)
    again = ingested(source)
    assert again.images(["train"])[0].picture.is_deep
    assert f"Version {RELEASED_DEEP} rounded these photos to 8 bits" in caplog.text
    rounded = Dataset.open(Workspace.at(again.folder.parents[1]), f"data@{RELEASED_DEEP}")
    assert not rounded.images(["train"])[0].picture.is_deep
