import zlib
from collections import Counter

import numpy as np
import pytest
from layouts import save
from PIL import Image
from rasters import make_field, write_geotiff
from readings import by_id, ingested, texture, tiff

from scenelab.pipeline.context import Context
from scenelab.pipeline.data.folds import fold_versions
from scenelab.pipeline.data.shard_files import read_ids
from scenelab.pipeline.ingest import sharding
from scenelab.pipeline.ingest.check import check
from scenelab.pipeline.storage.workspace import Workspace

SIZE = 24, 32


def write(root, classes, photos=None, suffix="png"):
    """An image for each name, which shows the background and its class."""
    for name, index in classes.items():
        photo = photos[name] if photos else texture(zlib.crc32(name.encode()), SIZE)
        save(root, f"{name}.{suffix}", photo)
        save(root, f"{name}_mask.png", np.eye(*SIZE, dtype=np.uint8) * index)
    save(root, "classes.txt", "sound\n<crack>\ndent")
    return root


def placed(dataset):
    shards = [(split, shard) for split, shards in dataset.manifest.splits.items() for shard in shards]
    return {id: split for split, shard in shards for id in read_ids(dataset.folder / "shards" / shard.file)}


def held_out(source, classes):
    """The number of each class's images in val."""
    return Counter(classes[id] for id, split in placed(ingested(source)).items() if split == "val")


def folds_of(source, count):
    dataset = ingested(source)
    versions = fold_versions(Context(Workspace.at(source.parent / "source-workspace")), dataset, count)
    return [
        [id.rpartition("/")[2] for id, split in placed(version).items() if split == "test"]
        for version in versions
    ]


def map_tiles(root, corners, name="tile{}", system=32633):
    """Tiles whose pixels measure 1 m, by their top left corners."""
    keys = (34735, "H", 12, (1, 1, 0, 2, 1024, 0, 1, 1, 3072, 0, 1, system))
    photos = {}
    for number, (x, y) in enumerate(corners):
        tags = [(33550, "d", 3, (1, 1, 0)), (33922, "d", 6, (0, 0, 0, 4e5 + x, 5e6 - y, 0)), keys]
        pixels = np.asarray(texture(zlib.crc32(name.format(number).encode()), SIZE))
        photos[name.format(number)] = tiff(pixels, extratags=tags)
    return write(root, dict.fromkeys(photos, 1), photos, "tif")


@pytest.mark.parametrize("prefix", ["a", "b"])
def test_each_class_gives_its_share_to_val_and_to_each_fold(tmp_path, prefix):
    classes = {f"{prefix}{n}": n % 3 for n in range(45)}
    assert held_out(source := write(tmp_path / "source", classes), classes) == {0: 3, 1: 3, 2: 3}
    assert [Counter(map(classes.get, fold)) for fold in folds_of(source, 5)] == [{0: 3, 1: 3, 2: 3}] * 5


def test_a_class_of_two_images_is_on_both_sides_and_a_class_of_one_trains(tmp_path, caplog):
    for prefix in "abc":
        classes = {f"{prefix}{n}": index for n, index in enumerate([1, 1, 2, *[0] * 12])}
        assert held_out(write(tmp_path / prefix, classes), classes) == {0: 2, 1: 1}
    assert "no image in val shows 'dent', so scores on val say nothing about it." in caplog.text


@pytest.mark.parametrize(("images", "held"), [(1, 0), (2, 1), (5, 1), (8, 2)])
def test_a_few_images_get_a_validation_split(tmp_path, images, held):
    classes = dict.fromkeys(map(str, range(images)), 1)
    assert held_out(write(tmp_path / "source", classes), classes).total() == held


def test_images_keep_their_split_while_the_data_grows_one_by_one(tmp_path):
    before = placed(ingested(source := write(tmp_path / "source", dict.fromkeys("abcde", 0))))
    for number in range(10):
        after = placed(ingested(write(source, {f"new{number}": 1})))
        assert before.items() < after.items()
        before = after
    assert Counter(after.values()) == {"train": 12, "val": 3}
    assert Counter(after[f"new{number}"] for number in range(10)) == {"train": 8, "val": 2}


def test_only_the_images_that_change_their_split_are_decoded_twice(tmp_path, monkeypatch):
    decoded, decode = [], sharding.decode_sample
    monkeypatch.setattr(sharding, "decode_sample", lambda s, bad: decoded.append(s.id) or decode(s, bad))
    classes = {f"t{n}": 1 for n in range(10)}  # by their names, none would be held out
    stored = by_id(ingested(write(tmp_path / "source", classes)))
    assert len(decoded) == 10 + 2
    for id, (_, image) in stored.items():
        assert image.image.tobytes() == Image.open(tmp_path / f"source/{id}.png").tobytes()


def test_roboflows_copies_are_a_group(tmp_path):
    names = [f"street{n}_jpg.rf.{zlib.crc32(bytes([n, copy])):032x}" for n in range(5) for copy in range(3)]
    splits = placed(ingested(source := write(tmp_path / "source", dict.fromkeys(names, 1))))
    sides = Counter(split for _, split in {(id[:7], split) for id, split in splits.items()})
    assert sides == {"train": 4, "val": 1}
    assert [len({id[:7] for id in fold}) for fold in folds_of(source, 5)] == [1] * 5


def test_copies_and_tiles_that_the_user_has_parted_are_a_warning(workspace, tmp_path):
    write(tmp_path, {f"train/a_jpg.rf.{'0' * 32}": 1, f"val/a_jpg.rf.{'1' * 32}": 1})
    map_tiles(map_tiles(tmp_path, [(0, 0)], "train/west"), [(30, 0), (0, 24)], "val/{}")
    result = check(Context(workspace), tmp_path)
    causes = [case.cause for f in result.warnings for case in f.cases if "in two splits" in f.kind]
    assert (result.errors, len(causes)) == ([], 2)
    assert "its Roboflow copy" in causes[0]
    assert f"its overlapping tile {tmp_path / 'train/west.tif'}" in causes[1]


def test_overlapping_tiles_are_a_group(tmp_path):
    for site in range(5):
        source = map_tiles(tmp_path / "source", [(16 * n, 100 * site) for n in range(4)], f"{site}-{{}}")
    sides = Counter(split for _, split in {(id[0], split) for id, split in placed(ingested(source)).items()})
    assert sides == {"train": 4, "val": 1}
    assert [len({id[0] for id in fold}) for fold in folds_of(source, 5)] == [1] * 5


@pytest.mark.parametrize("step", [0, 32], ids=["with one copied place", "that only touch"])
def test_other_tiles_are_no_group(tmp_path, step):
    dataset = ingested(map_tiles(tmp_path / "source", [(step * n, 0) for n in range(10)]))
    assert (dataset.sizes(), dataset.manifest.groups) == ({"train": 8, "val": 2}, {})


def test_tiles_of_several_sizes_with_one_copied_place_are_no_group(tmp_path):
    for number in range(10):
        values, labels = make_field(width=64 if number % 4 else 40, seed=number)
        write_geotiff(tmp_path / f"source/{number}.tif", values)
        write_geotiff(tmp_path / f"source/{number}_mask.tif", labels)
    save(tmp_path, "source/classes.txt", "soil\ncrop")
    dataset = ingested(tmp_path / "source")
    assert (dataset.sizes(), dataset.manifest.groups) == ({"train": 8, "val": 2}, {})


def test_one_sheet_of_overlapping_tiles_is_parted_by_a_strip_that_is_not_used(tmp_path):
    source = map_tiles(tmp_path / "source", [(16 * x, 12 * y) for x in range(11) for y in range(2)])
    first = ingested(source)
    splits = placed(first)
    assert [splits[f"tile{n}"] for n in range(22)] == ["train"] * 16 + ["overlap-buffer"] * 2 + ["val"] * 4
    assert ingested(source).manifest == first.manifest
    assert sorted(map(len, folds_of(source, 2))) == [4, 16]


def test_check_shows_each_classs_images_by_split(workspace, tmp_path):
    result = check(Context(workspace), write(tmp_path, {"train/a": 1, "train/b": 1, "val/c": 1, "val/d": 2}))
    assert [entry["splits"] for entry in result.model_dump()["classes"]] == [
        {"train": 2, "val": 2},
        {"train": 2, "val": 1},
        {"train": 0, "val": 1},
    ]
    assert ["<crack>", "2", "1"] in [line.split() for line in str(result).splitlines()]
    assert "no image in train shows 'dent', so no model can learn it." in str(result)
    page = workspace.root.joinpath(result.page).read_text(encoding="utf-8")
    assert (page.count("<b>none</b>"), ">in val<" in page, "<crack>" in page) == (1, True, False)
