import numpy as np
import pytest
from layouts import DRAWN, photo, save, write_pairs
from scenes import found, listed, named_labels

MAPS = {"cell": DRAWN, "Zoë (1).v2": 2 - DRAWN}


@pytest.mark.parametrize(
    ("image", "mask"),
    [
        ("{}.jpg", "{}_mask.png"),
        ("{}.jpg", "{}.png"),
        ("{}/image.png", "{}/mask.png"),
        ("seg_train/{0}/{0}.jpg", "seg_train/{0}/{0}_mask.png"),
        ("{}_sat.jpg", "{}-MASK.PNG"),
        ("image_{}.png", "mask_{}.png"),
        ("images/{}.jpg", "labels/{}.png"),
        ("images/{}.jpg", "images/{}_label.png"),
        ("{}.jpg", "masks/{}.jpg.png"),
        ("segmentation data/raw/{}.tif", "segmentation data/Ground Truth/{}_gt.tif"),
        ("original_images/{}.jpg", "label_images_semantic/{}.png"),
    ],
)
def test_images_find_their_masks(tmp_path, image, mask):
    write_pairs(tmp_path, MAPS, image, mask)
    save(tmp_path, "train.py", "")
    save(tmp_path, "dataset.yaml", "validation: 0")
    assert sorted(named_labels(tmp_path).values()) == sorted(
        labels.astype(str).tolist() for labels in MAPS.values()
    )
    assert {sample.split for sample in listed(tmp_path).samples} == {"train"}


@pytest.mark.parametrize(
    ("image", "mask"),
    [
        ("images/{}/a.jpg", "masks/{}/A.png"),
        ("{}/images/a.jpg", "{}/masks/a.png"),
        ("images/{}2017/train_station/a.jpg", "masks/{}2017/train_station/a.png"),
        ("{}/a.jpg", "{}annot/a.png"),
        ("{}_images/a.jpg", "{}Masks/a.png"),
    ],
)
def test_folders_name_the_splits(tmp_path, image, mask):
    write_pairs(tmp_path, {"Train": DRAWN, "valid": DRAWN, "test": DRAWN}, image, mask)
    save(tmp_path, "classes.txt", "a\nb\nc")
    assert sorted(sample.split for sample in listed(tmp_path).samples) == ["test", "train", "val"]


def test_equal_names_in_two_folders_stay_apart(tmp_path):
    write_pairs(tmp_path, {"tile 1": DRAWN, "tile 2": 2 - DRAWN}, "{}/images/a.jpg", "{}/masks/a.png")
    save(tmp_path, "tile 1/images/b.jpg", photo(3))
    save(tmp_path, "tile 2/masks/b.png", DRAWN)
    assert found(tmp_path)["unpaired files"].count == 2


def test_a_link_back_up_is_not_followed(tmp_path):
    write_pairs(tmp_path, MAPS, "images/{}.jpg", "masks/{}.png")
    (tmp_path / "images/all").symlink_to(tmp_path)
    assert len(listed(tmp_path).samples) == 2


def test_the_validation_split_stays_put_when_images_are_added(tmp_path):
    splits = []
    for count in (100, 200):
        write_pairs(tmp_path, dict.fromkeys(range(count), np.eye(2, dtype=np.uint8)), "{}.png", "{}_mask.png")
        splits.append({sample.id: sample.split for sample in listed(tmp_path).samples})
    assert splits[0].items() < splits[1].items()
    assert 25 < list(splits[1].values()).count("val") < 55
