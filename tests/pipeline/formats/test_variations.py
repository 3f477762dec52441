"""Less usual spellings of class lists, splits, sizes and pixel formats. All labels are synthetic."""

import json

import numpy as np
import pytest
from layouts import DRAWN, photo, save
from PIL import Image, ImageFilter
from readings import ABC, deep_png, splits_of, tiff, warnings_of, write_named
from scenes import listed

from scenelab.models.errors import InputError
from scenelab.models.images.rasters import decode_raster
from scenelab.pipeline.formats.labels.name_lists import read_names

INDICES = (np.arange(24 * 32).reshape(24, 32) // 256).astype(np.uint8)


def one_pair(root, mask, name="masks/a.png", size=(24, 32)):
    save(root, "images/a.png", np.full((*size, 3), 90, np.uint8))
    save(root, name, mask)


def labels_of(root):
    return {sample.image.stem: sample.read_label(sample.label) for sample in listed(root).samples}


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("// mine\na\nb // wet", {0: "a", 1: "b"}),
        ("; mine\n#2 classes\na\nb", {0: "a", 1: "b"}),
        ("Classes:\na\nb", {0: "a", 1: "b"}),
        ("7 -> a\n3 -> b", {3: "b", 7: "a"}),
        ("7|a\n3|b", {3: "b", 7: "a"}),
        ("[7] a\n[3] b", {3: "b", 7: "a"}),
        ("7 a 255 0 0\n3 b 0 0 255", {3: "b", 7: "a"}),
        ("0 a\n2 b\n1 b", {0: "a", 1: "b", 2: "b"}),
        ("2 wheeler\n3 wheeler", {0: "2 wheeler", 1: "3 wheeler"}),
        ("field\nType 1\nRoute 66", {0: "field", 1: "Type 1", 2: "Route 66"}),
        ("name\nC#\nlane #1", {0: "name", 1: "C#", 2: "lane #1"}),
    ],
)
def test_class_lists(tmp_path, text, names):
    save(tmp_path, "classes.txt", text)
    assert read_names(tmp_path / "classes.txt") == names


@pytest.mark.parametrize(
    ("folders", "splits", "doubted"),
    [
        (["2020train", "2020test"], ["train", "test"], None),
        (["train", "test(1)", "validate"], ["train", "test", "val"], None),
        (["train_val/train", "train_val/val", "test"], ["train", "val", "test"], None),
        (["train", "unseen"], ["train", "train"], "unseen"),
        (["test_01", "run_02"], ["test", "train"], "test_01"),
    ],
)
def test_folders_are_splits_or_get_a_warning(tmp_path, folders, splits, doubted):
    for name, folder in zip("abc", folders, strict=False):
        write_named(tmp_path, name, f"{folder}/images/{{}}.jpg", f"{folder}/masks/{{}}.png")
    assert splits_of(tmp_path) == dict(zip("abc", splits, strict=False))
    warnings = warnings_of(tmp_path)
    assert f'"{doubted}"' in warnings if doubted else "splits:" not in warnings


def test_a_list_on_one_line(tmp_path):
    save(write_named(tmp_path, "abc"), "val.txt", "a, b")
    assert splits_of(tmp_path) == {"a": "val", "b": "val", "c": "train"}


@pytest.mark.parametrize(
    ("name", "text", "likeness"),
    [
        ("metadata.json", '{"train": ["a", "b"], "test": ["c"]}', "a split list"),
        ("meta.csv", "id,is_valid\na,True\nb,False\nc,False", "a split list"),
        ("train_test_split.txt", "a 1\nb 1\nc 0", "a split list"),
        ("val", "a", "a split list"),
        ("streets.yaml", "names: [x, y, z]", "a class table"),
        ("pairs.csv", "photo,mask,group\nimages/a.jpg,masks/a.png,1", "a table of groups"),
        ("README.txt", "test a b c", None),
        ("classifier.json", "{}", None),
    ],
)
def test_unused_files_are_judged_by_their_content(tmp_path, name, text, likeness):
    save(write_named(tmp_path, "abc"), name, text)
    warnings = warnings_of(tmp_path)
    assert f"{name}: it looks like {likeness}" in warnings if likeness else name not in warnings


def test_split_and_group_in_the_pattern_of_masks(tmp_path):
    write_named(tmp_path, "a", mask="masks/train/p1/{}.png")
    write_named(tmp_path, "b", mask="masks/test/p2/{}.png")
    save(tmp_path, "dataset.yaml", 'photos: "images/{id}.jpg"\nmasks: "masks/{split}/{group}/{id}.png"')
    assert [(s.split, s.group) for s in listed(tmp_path).samples] == [("train", "p1"), ("test", "p2")]


def test_a_tables_other_columns(tmp_path):
    rows = (f"images/{n}.jpg,masks/{n}.png,{split},p" for n, split in (("a", "train"), ("b", "test")))
    save(write_named(tmp_path, "ab"), "pairs.csv", "\n".join(["photo,mask,subset,patient", *rows]))
    save(tmp_path, "dataset.yaml", "table: pairs.csv")
    assert splits_of(tmp_path) == {"a": "train", "b": "test"}
    assert "call it `group`" in warnings_of(tmp_path)


def test_a_column_of_patients_gives_the_groups(tmp_path):
    rows = (f"images/{n}.jpg,masks/{n}.png,{patient}" for n, patient in zip("abc", "PPQ", strict=True))
    save(write_named(tmp_path, "abc"), "pairs.csv", "\n".join(["photo,mask,patient", *rows]))
    save(tmp_path, "dataset.yaml", "table: pairs.csv")
    assert [sample.group for sample in listed(tmp_path).samples] == ["p", "p", "q"]


@pytest.mark.parametrize(
    ("image", "masks", "proposed"),
    [
        ("images/{}.png", ["masks/{}_road.png", "masks/{}_car.png"], "masks/{id}_{class}.png"),
        ("case{}/scan.jpg", ["case{}/liver.png"], "{folder}/liver.png"),
        ("images/{}.png", ["labels/{}.txt"], "labels/{id}.txt"),  # its rows would pass for YOLO's polygons
    ],
)
def test_the_proposed_lines_read_the_source(tmp_path, image, masks, proposed):
    inside = np.arange(12 * 11).reshape(12, 11) < 40
    save(tmp_path, "classes.txt", "a\nb")
    for name in "1234":
        save(tmp_path, image.format(name), np.random.default_rng(0).integers(0, 256, (12, 11, 3), np.uint8))
        for mask in masks:
            text = "\n".join(" ".join(map(str, row)) for row in inside * 1)
            save(tmp_path, mask.format(name), text if mask.endswith(".txt") else inside.astype(np.uint8))
    with pytest.raises(InputError) as caught:
        listed(tmp_path)
    assert f'masks: "{proposed}"' in caught.value.fix
    save(tmp_path, "dataset.yaml", caught.value.fix.partition("\n")[2])
    assert all(((labels > 0) == inside).all() for labels in labels_of(tmp_path).values())


def test_each_yolo_folder_has_its_own_class_list(tmp_path):
    for split, names in (("train", "road\ncar"), ("val", "car\nroad")):
        save(tmp_path, f"{split}/images/{split[0]}.jpg", photo(1))
        save(tmp_path, f"{split}/labels/{split[0]}.txt", "0 0.1 0.1 0.9 0.1 0.9 0.9")
        save(tmp_path, f"{split}/labels/classes.txt", names)
    assert listed(tmp_path).classes == ["background", "road", "car"]
    assert {name: labels.max() for name, labels in labels_of(tmp_path).items()} == {"t": 1, "v": 2}


def test_coco_with_an_unknown_size_and_an_unused_bg(tmp_path):
    save(tmp_path, "images/a.png", np.full((24, 32, 3), 90, np.uint8))
    content = {
        "images": [{"id": 1, "file_name": "a.png", "width": -1, "height": ""}],
        "categories": [{"id": 0, "name": "BG"}, {"id": 1, "name": "road"}],
        "annotations": [{"image_id": 1, "category_id": 1, "segmentation": [[2, 2, 12, 2, 12, 12, 2, 12]]}],
    }
    save(tmp_path, "annotations.json", json.dumps(content))
    assert listed(tmp_path).classes == ["background", "road"]
    assert np.bincount(labels_of(tmp_path)["a"].ravel()).tolist() == [668, 100]


def test_own_data_with_vocs_file_names_and_a_list_of_missing_images(tmp_path):
    save(tmp_path, "JPEGImages/000001.jpg", photo(1))
    save(tmp_path, "SegmentationClass/000001.png", DRAWN)
    save(tmp_path, "ImageSets/Segmentation/train.txt", "000001")
    save(tmp_path, "ImageSets/Segmentation/test.txt", "000002")
    warnings = warnings_of(tmp_path)
    assert "class names of Pascal VOC" in warnings
    assert "test.txt: it is left out" in warnings


def test_bands_saved_with_a_page_for_each_row():
    values = np.random.default_rng(0).integers(0, 4096, (24, 32, 5), np.uint16)
    raster = decode_raster(tiff(values, photometric="minisblack"))
    assert np.array_equal(np.dstack([raster.content, raster.further]), values)


def test_minus_one_is_void_with_a_warning(tmp_path):
    values = INDICES.astype(np.int8) - 1
    one_pair(tmp_path, tiff(values), "masks/a.tif")
    save(tmp_path, "classes.txt", ABC)
    assert np.array_equal(labels_of(tmp_path)["a"], values)
    assert "void: [-1]" in warnings_of(tmp_path)


def test_colours_shifted_to_16_bits(tmp_path):
    one_pair(tmp_path, deep_png(np.array([[0, 0, 0], [255, 0, 0], [0, 128, 255]])[INDICES] * 256))
    save(tmp_path, "class_dict.csv", "name,r,g,b\na,0,0,0\nb,255,0,0\nc,0,128,255")
    assert np.array_equal(labels_of(tmp_path)["a"], INDICES)


@pytest.mark.parametrize(("rows", "value", "blur"), [(2, 60, 0), (16, 100, 1), (0, 0, 1)])
def test_nearest_warns_of_a_thin_object_and_of_a_near_region(tmp_path, rows, value, blur):
    mask = np.zeros((64, 32), np.uint8)
    mask[:10], mask[20:30], mask[40 : 40 + rows] = 255, 127, value
    one_pair(
        tmp_path, np.asarray(Image.fromarray(mask).filter(ImageFilter.GaussianBlur(blur))), size=(64, 32)
    )
    save(tmp_path, "dataset.yaml", "classes: {a: 0, b: 127, c: 255}\nnearest: true")
    assert (f"the value {value} fills" in warnings_of(tmp_path)) == bool(rows)
