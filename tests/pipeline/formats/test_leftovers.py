"""Pairing that is not one to one: photos without labels, further masks, copies and files of bands."""

import json

import numpy as np
import pytest
from layouts import COLOURS, DRAWN, names_of, photo, save, with_palette, write_pairs
from readings import ABC, by_id, errors_of, ingested, texture, tiff, warnings_of, write_named
from scenes import listed, named_labels

from scenelab.models.errors import InputError
from scenelab.models.images.georeference import read_place
from scenelab.models.images.rasters import decode_raster

LARGE = np.kron(DRAWN, np.ones((6, 6), np.uint8))
WHITE = np.uint8(255)


def paste_the_proposal(root):
    with pytest.raises(InputError, match="seem to fit") as caught:
        listed(root)
    lines = [line for line in caught.value.fix.splitlines() if line.startswith("  ")]
    save(root, "dataset.yaml", "\n".join(lines))
    return caught.value.fix


@pytest.mark.parametrize(
    ("image", "mask", "unlabelled"),
    [
        ("imagesTr/{}_0000.png", "labelsTr/{}.png", "imagesTs/{}_0000.png"),
        ("images/train/{}.jpg", "labels/train/{}.png", "images/test/{}.jpg"),
        ("train/images/{}.jpg", "train/masks/{}.png", "stage1_test/images/{}.jpg"),
        ("images/{}.jpg", "masks/{}.png", "unlabeled/{}.jpg"),
        ("images/train_{}.jpg", "masks/train_{}.png", "images/test_{}.jpg"),
    ],
)
def test_a_folder_of_photos_without_labels_is_left_out(tmp_path, image, mask, unlabelled):
    write_named(tmp_path, ["n_1", "n_2", "n_3"], image, mask)
    for number in range(3, 9):
        save(tmp_path, unlabelled.format(f"n_{number}"), photo(number))
    assert list(named_labels(tmp_path).values()) == [names_of({"x": DRAWN}, "abc")["x"]] * 3
    assert "has no labels (such files: 6)" in warnings_of(tmp_path)


def test_a_photo_without_a_label_among_labelled_ones_stays_an_error(tmp_path):
    write_named(tmp_path, "ab", "train/images/{}.jpg", "train/masks/{}.png")
    write_named(tmp_path, "c", "test/images/{}.jpg", "test/masks/{}.png")
    save(tmp_path, "test/images/d.jpg", photo(0))
    save(tmp_path, "val/masks/e.png", DRAWN)
    assert "d.jpg: there is no label" in errors_of(tmp_path)
    assert "e.png: there is no image" in errors_of(tmp_path)


@pytest.mark.parametrize(
    ("image", "mask", "further"),
    [
        ("{}.png", "{}_mask.png", "{}_mask_1.png"),
        ("images/{}.jpg", "gt/{}_gt.png", "gt/{}_gt2.png"),
        ("images/{}.jpg", "masks/{}.png", "masks/{} (2).png"),
    ],
)
def test_further_masks_of_a_photo_are_joined(tmp_path, image, mask, further):
    write_pairs(tmp_path, {"case (1)": DRAWN, "case (2)": DRAWN % 2}, image, mask)
    save(tmp_path, further.format("case (2)"), DRAWN // 2 * 2)
    save(tmp_path, "classes.txt", ABC)
    assert named_labels(tmp_path) == names_of({"case (1)": DRAWN, "case (2)": DRAWN}, "abc")
    assert warnings_of(tmp_path) == ""
    save(tmp_path, further.format("case (2)"), np.roll(DRAWN, 1))
    assert "the same objects" in errors_of(tmp_path)


def test_the_mask_of_a_missing_photo_is_not_joined_to_another(tmp_path):
    write_named(tmp_path, ["cat", "dog", "dog_2"])
    save(tmp_path, "masks/cat_2.png", 2 * (DRAWN == 0).astype(np.uint8))
    assert "cat_2.png: there is no image of the same name. It may be a second mask" in errors_of(tmp_path)


COPIES = {
    "painted": ("label/{}_pseudo.png", COLOURS[LARGE]),
    "with a palette": ("label/colour_{}.png", with_palette(LARGE)),
    "cut out": ("label/{}_foreground.png", np.asarray(texture(0)) * (LARGE > 0)[..., None]),
    "cut out beside the photo": ("{}_cutout.png", np.asarray(texture(0)) * (LARGE > 0)[..., None]),
    "beside the photo": ("{}_color_mask.png", COLOURS[LARGE]),
    "in another folder": ("label_colored/{}.png", COLOURS[LARGE]),
}


@pytest.mark.parametrize(("place", "copy"), COPIES.values(), ids=COPIES)
def test_copies_of_the_masks_are_left_out(tmp_path, place, copy):
    maps = {f"part{number}": LARGE for number in range(4)}
    write_pairs(tmp_path, maps, "{}.jpg", "label/{}.png")
    for name in maps:
        save(tmp_path, place.format(name), copy)
    save(tmp_path, "classes.txt", ABC)
    assert named_labels(tmp_path) == names_of(maps, "abc")
    assert "another form of its photo's mask (such files: 4)" in warnings_of(tmp_path)


def test_another_annotators_mask_is_no_copy(tmp_path):
    save(write_named(tmp_path, "ab"), "masks/a_second.png", np.roll(DRAWN, 1))
    assert "a second mask of a.jpg" in errors_of(tmp_path)


def grey(seed):
    return np.asarray(texture(seed).convert("L"))


@pytest.mark.parametrize(
    ("place", "bands"),
    [
        ("imagesTr/case_{}_{}.png", ["0000", "0001"]),
        ("x/{1}/{1}_case_{0}.tif", ["red", "nir", "blue", "green"]),
    ],
)
def test_a_file_for_each_channel(tmp_path, place, bands):
    root = tmp_path / "source"
    for case in range(4):
        save(root, f"labelsTr/case_{case}.png", LARGE)
        for number, band in enumerate(bands):
            save(root, place.format(case, band), grey(9 * case + number))
    save(root, "classes.txt", ABC)
    assert "channels" in paste_the_proposal(root)
    sample = listed(root).samples[0]
    raster = decode_raster(sample.read_image(sample.image))
    order = [bands.index(name) for name in raster.band_names] or range(len(bands))
    assert np.array_equal(raster.values(), np.dstack([grey(number) for number in order]))
    assert "not used" not in warnings_of(root)
    assert len(by_id(ingested(root))) == 4
    (root / place.format(3, bands[1])).unlink()
    assert f"its band {bands[1]} has no file" in errors_of(root)


def test_files_of_bands_keep_their_place_and_take_the_stated_order(tmp_path):
    tags = [(33550, "d", 3, (10, 10, 0)), (33922, "d", 6, (0, 0, 0, 500, 900, 0)), (42113, "s", 0, "7")]
    for number, band in enumerate(["B8", "B11"]):
        save(tmp_path, f"a_{band}.tif", tiff(grey(number).astype(np.uint16), extratags=tags))
    save(tmp_path, "a_gt.tif", LARGE)
    save(tmp_path, "dataset.yaml", 'photos: "{id}_{band}.tif"\nmasks: "{id}_gt.tif"\nbands: [b11, b8]')
    [sample] = listed(tmp_path).samples
    encoded = sample.read_image(sample.image)
    assert np.array_equal(decode_raster(encoded).values(), np.dstack([grey(1), grey(0)]))
    assert decode_raster(encoded).no_data == 7
    assert read_place(encoded).corners()[0] == (500, 900)


def test_a_channel_beside_a_paired_photo_is_not_dropped(tmp_path):
    save(write_named(tmp_path, "ab"), "images/a_nir.png", grey(0))
    assert "a channel of a.jpg" in errors_of(tmp_path)


@pytest.mark.parametrize(
    ("image", "mask"),
    [("MT_{}/Imgs/exp{}.jpg", "MT_{}/Imgs/exp{}.png"), ("images/{}/{}.png", "masks/{}/{}_mask.png")],
)
def test_folders_may_name_the_classes_of_binary_masks(tmp_path, image, mask):
    for name in ("Crack", "Fray", "Free"):
        for number in range(2):
            save(tmp_path, image.format(name, number), texture(number))
            save(tmp_path, mask.format(name, number), (LARGE > 0) * WHITE * (name != "Free"))
    assert "object: 255" in errors_of(tmp_path)
    assert "{class}" in paste_the_proposal(tmp_path)
    assert listed(tmp_path).classes == ["background", "Crack", "Fray"]
    shown = {id.partition("/")[0]: labels[30][30] for id, labels in named_labels(tmp_path).items()}
    assert shown == {"Crack": "Crack", "Fray": "Fray", "Free": "background"}
    assert "counts as absent" not in warnings_of(tmp_path)


def test_classes_from_folders_keep_the_further_masks(tmp_path):
    for name in ("benign", "malignant"):
        maps = {f"{name}/{name} ({number})": (LARGE == 1) * WHITE for number in range(3)}
        write_pairs(tmp_path, maps, "{}.png", "{}_mask.png")
    save(tmp_path, "benign/benign (2)_mask_1.png", (LARGE == 2) * WHITE)
    paste_the_proposal(tmp_path)
    right = names_of({"x": LARGE.clip(max=1)}, ["background", "benign"])["x"]
    assert named_labels(tmp_path)["benign/benign (2)"] == right


def test_numbered_folders_are_no_classes(tmp_path):
    for site in range(3):
        write_pairs(tmp_path / f"site{site}", {"a": (DRAWN > 0) * WHITE}, "{}.jpg", "{}.png")
    assert "{class}" not in errors_of(tmp_path)


def test_a_mask_for_each_object(tmp_path):
    for name in ("a", "b"):
        save(tmp_path, f"{name}/images/{name}.png", photo(0))
        for index in (1, 2):
            save(tmp_path, f"{name}/masks/{index}f3.png", (index == DRAWN) * WHITE)
    lines = {"photos": "{id}/images/*.png", "masks": {"nucleus": "{id}/masks/{object}.png"}}
    save(tmp_path, "dataset.yaml", json.dumps(lines))
    assert named_labels(tmp_path) == names_of(
        dict.fromkeys("ab", DRAWN.clip(max=1)), ["background", "nucleus"]
    )
