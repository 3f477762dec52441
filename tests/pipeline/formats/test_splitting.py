import json

import layouts
import pytest
from layouts import DRAWN, photo, save
from readings import errors_of, splits_of, warnings_of, write_named
from scenes import listed

from scenelab.models.errors import InputError

RIGHT = {"a 1": "train", "b": "train", "c": "val", "d": "test"}
BY_SPLIT = {"train": ["a 1", "b"], "val": ["c"], "test": ["d"]}


@pytest.mark.parametrize(
    ("file", "line"),
    [
        ("{}.txt", "{}"),
        ("{}_list.txt", "images/{0}.jpg masks/{0}.png"),
        ("splits/{}.txt", "{}.jpg"),
        ("lists/{}set.lst", ".\\images\\{}.JPG\r"),
        ("{}.csv", '"images/{0}.jpg","masks/{0}.png"'),
        ("{}.txt", "/home/test/data/images/{0}.jpg\t/home/test/data/masks/{0}.png"),
        ("{}.txt", "masks/{}.png"),
    ],
)
def test_lists_give_the_splits(tmp_path, file, line):
    write_named(tmp_path, RIGHT)
    for split, names in BY_SPLIT.items():
        save(tmp_path, file.format(split), "\n".join(map(line.format, names)))
    assert (splits_of(tmp_path), warnings_of(tmp_path)) == (RIGHT, "")


@pytest.mark.parametrize(
    ("file", "text"),
    [
        ("splits.json", json.dumps(BY_SPLIT)),
        ("metadata.csv", "image_id;split\n" + "\n".join(map(";".join, RIGHT.items()))),
        ("dataset.yaml", "splits: {val: c.jpg, test: 'd*'}"),
    ],
)
def test_so_does_one_file_for_all(tmp_path, file, text):
    save(write_named(tmp_path, RIGHT), file, text)
    assert splits_of(tmp_path) == RIGHT


@pytest.mark.parametrize("line", ["{}.jpg", "/JPEGImages/{0}.jpg /SegmentationClass/{0}.png"])
def test_vocs_lists_may_hold_suffixes_and_paths(tmp_path, line):
    write_named(tmp_path, RIGHT, "JPEGImages/{}.jpg", "SegmentationClass/{}.png")
    for split, names in BY_SPLIT.items():
        save(tmp_path, f"ImageSets/Segmentation/{split}.txt", "\n".join(map(line.format, names)))
    assert (splits_of(tmp_path), warnings_of(tmp_path)) == (RIGHT, "")


@pytest.mark.parametrize("line", ["gone", "valid/images/c.jpg", "other/c.jpg"])
def test_a_line_that_names_no_image_is_an_error(tmp_path, line):
    save(write_named(tmp_path, RIGHT), "test.txt", f"d\n{line}")
    assert f"test.txt: it lists {line}," in errors_of(tmp_path)


def test_a_list_may_be_a_spreadsheet_with_a_title(tmp_path):
    save(write_named(tmp_path, RIGHT), "test.csv", "Held back\n\nnote;image\nc;d.jpg")
    assert splits_of(tmp_path) == dict.fromkeys(RIGHT, "train") | {"d": "test"}


def test_an_image_that_the_train_list_lacks_is_not_trained_on(tmp_path):
    save(write_named(tmp_path, RIGHT), "train.txt", "a 1\nb")
    assert list(splits_of(tmp_path)) == ["a 1", "b"]
    assert "left out (images: 2)" in warnings_of(tmp_path)


def test_folds_ask_which_to_use(tmp_path):
    write_named(tmp_path, "ab")
    for fold, (train, val) in enumerate(["ab", "ba"]):
        save(tmp_path, f"fold{fold}/train.txt", train)
        save(tmp_path, f"fold{fold}/val.txt", val)
    with pytest.raises(InputError, match="splits:"):
        listed(tmp_path)
    save(tmp_path, "dataset.yaml", "splits: {val: fold1/val.txt}")
    assert splits_of(tmp_path) == {"a": "val", "b": "train"}
    save(tmp_path, "dataset.yaml", "splits: {val: fold2/val.txt}")
    with pytest.raises(InputError, match=r"fold2/val\.txt, for val, is no list"):
        listed(tmp_path)


@pytest.mark.parametrize(
    ("train", "test"),
    [
        ("trainset/images", "testset/images"),
        ("images/train", "images/testset"),
        ("imagesTr", "imagesTs"),
        ("TrainDataset/images", "TestDataset/images"),
        ("skin_training_data/images", "skin_test_data/images"),
        ("train/images", "holdout/images"),
        ("tr/images", "ts/images"),
        ("images/trn", "images/tst"),
        ("tr_images", "te_images"),
        ("entrenamiento/images", "prueba/images"),
    ],
)
def test_a_test_folder_is_not_trained_on(tmp_path, train, test):
    for name, folder in (("a", train), ("b", test)):
        write_named(tmp_path, name, folder + "/{}.jpg", folder.replace("images", "labels") + "/{}.png")
    assert (splits_of(tmp_path), warnings_of(tmp_path)) == ({"a": "train", "b": "test"}, "")


@pytest.mark.parametrize(("place", "split"), [("test_site", "test"), ("Val Gardena", "val")])
def test_a_place_is_no_split_until_that_is_stated(tmp_path, place, split):
    for name, folder in (("a", "north"), ("b", place)):
        write_named(tmp_path, name, folder + "/images/{}.jpg", folder + "/masks/{}.png")
    assert set(splits_of(tmp_path).values()) == {"train"}
    save(tmp_path, "dataset.yaml", warnings_of(tmp_path).split("`")[1])
    assert (splits_of(tmp_path), warnings_of(tmp_path)) == ({"a": "train", "b": split}, "")


@pytest.mark.parametrize(
    "folders", [("seen", "unseen"), ("A", "B", "C"), ("opetus", "testaus"), ("tr", "de")]
)
def test_a_few_folders_of_unknown_names_never_all_train_in_silence(tmp_path, folders):
    for number, folder in enumerate(folders):
        names = [f"{folder}{n}" for n in range(4 - number)]
        write_named(tmp_path, names, folder + "/images/{}.jpg", folder + "/masks/{}.png")
    _, as_test, _, as_train, _ = warnings_of(tmp_path).split("`")
    for line, split in ((as_test, "test"), (as_train, "train")):
        save(tmp_path, "dataset.yaml", f"{line}\nvalidation: 0")
        assert (splits_of(tmp_path)[names[0]], warnings_of(tmp_path)) == (split, "")


@pytest.mark.parametrize("folders", [("day1", "day2"), ("ca", "ny", "tr", "tx")])
def test_numbered_folders_and_many_folders_are_no_splits(tmp_path, folders):
    for folder in folders:
        write_named(tmp_path, [f"{folder}a", f"{folder}b"], folder + "/{}.jpg", folder + "/{}_mask.png")
    assert (set(splits_of(tmp_path).values()), warnings_of(tmp_path)) == ({"train"}, "")


def test_short_names_of_splits_in_the_files_names(tmp_path):
    assert splits_of(write_named(tmp_path, ["tr_1", "ts_1"])) == {"tr_1": "train", "ts_1": "test"}


def test_splits_in_the_files_names(tmp_path):
    write_named(tmp_path, ["train_1", "testA_1", "testB_1"])
    assert list(splits_of(tmp_path).values()) == ["test", "test", "train"]
    assert "the names of 2 images speak of test" in warnings_of(write_named(tmp_path, ["other"]))


def test_a_data_yaml_beside_masks_gives_its_splits_too(tmp_path):
    for name, folder in (("a", "one"), ("b", "two")):
        write_named(tmp_path, name, folder + "/images/{}.jpg", folder + "/masks/{}.png")
    (tmp_path / "classes.txt").unlink()
    save(tmp_path, "data.yaml", "names: [a, b, c]\ntrain: ../one/images\ntest: ../two/images")
    assert splits_of(tmp_path) == {"a": "train", "b": "test"}
    save(tmp_path, "data.yaml", "names: [a, b, c]\ntest: three/images")
    with pytest.raises(InputError, match="three/images, for test"):
        listed(tmp_path)


def write_yolo(root, settings):
    for split in ("train", "val"):
        save(root, f"images/{split}/{split}.jpg", photo(len(split)))
        save(root, f"labels/{split}/{split}.txt", "0 0 0 .5 0 .5 .5")
    save(root, "data.yaml", f"names: [cat]\ntrain: images/train\n{settings}")
    return root


@pytest.mark.parametrize("entry", ["valid/images", "/home/me/set/valid/images", "elsewhere/images"])
def test_a_wrong_path_in_yolos_settings_is_an_error_and_no_fallback(tmp_path, entry):
    assert "not there. did you mean `val: images/val`" in errors_of(write_yolo(tmp_path, f"val: {entry}"))


def test_a_missing_image_in_yolos_list_is_an_error(tmp_path):
    save(write_yolo(tmp_path, "val: held.txt"), "held.txt", "./images/val/val.jpg\n./images/val/gone.jpg")
    assert "it lists ./images/val/gone.jpg" in errors_of(tmp_path)


def test_yolo_paths_that_lack_a_folder_are_told_which(tmp_path):
    for split in ("train", "valid"):
        save(tmp_path, f"set/{split}/images/a.jpg", photo(len(split)))
        save(tmp_path, f"set/{split}/labels/a.txt", "0 0 0 .5 0 .5 .5")
    save(tmp_path, "data.yaml", "names: [cat]\ntrain: train/images\nval: valid/images")
    assert "`val: set/valid/images`" in errors_of(tmp_path)
    save(tmp_path, "data.yaml", "names: [cat]\npath: set\ntrain: train/images\nval: valid/images")
    assert [sample.split for sample in listed(tmp_path).samples] == ["train", "val"]


def test_a_coco_export_in_testset_is_the_test_split(tmp_path):
    layouts.coco(tmp_path)
    (tmp_path / "train").rename(tmp_path / "testset")
    layouts.coco(tmp_path)
    assert sorted(sample.split for sample in listed(tmp_path).samples) == ["test", "train"]
    assert listed(tmp_path).samples[0].read_label(tmp_path).tolist() == DRAWN.tolist()


@pytest.mark.parametrize("train", ["train", "tr"])
def test_a_coco_export_in_ts_is_the_test_split_and_one_in_another_folder_is_named(tmp_path, train):
    for name in ("ts", "unseen", train):
        layouts.coco(tmp_path)
        (tmp_path / "train").rename(tmp_path / name)
    listing = listed(tmp_path)
    assert sorted(sample.split for sample in listing.samples) == ["test", "train"]
    assert ["unseen" in problem.subject for problem in listing.problems if "left out" in problem.cause] == [
        True
    ]


def test_one_coco_file_may_list_the_images_of_several_splits(tmp_path):
    images = [{"id": name, "file_name": f"{name}/{name}.jpg"} for name in ("train", "test")]
    save(tmp_path, "coco.json", json.dumps({"images": images, "annotations": [], "categories": []}))
    for image in images:
        save(tmp_path / "images", image["file_name"], photo(0))
    assert splits_of(tmp_path) == {"train": "train", "test": "test"}
