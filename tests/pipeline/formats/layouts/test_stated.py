"""Layouts that dataset.yaml states, and the lines that are proposed where none fits."""

import numpy as np
import pytest
from layouts import DRAWN, names_of, photo, save, write_pairs
from PIL import Image
from readings import ABC, errors_of, npy, splits_of, texture, warnings_of, write_named
from scenes import listed, named_labels

from scenelab.models.errors import InputError
from scenelab.pipeline.context import Context
from scenelab.pipeline.ingest.check import check

PER_CLASS = 'photos: "{id}.png"\nmasks: "{id}_{class}.png"\n'


def test_patterns_give_splits_and_groups(tmp_path):
    for split, names in (("Training", [f"p{n}_{m}" for n in range(12) for m in "ab"]), ("test", ["q_a"])):
        write_named(tmp_path, names, split + "/rgb/{}.tif", "all/{}_seg.png")
    save(tmp_path, "dataset.yaml", 'photos: "{split}/rgb/{group}_{id}.*"\nmasks: "**/{group}_{id}_seg.png"')
    sides = {(sample.group, sample.split) for sample in listed(tmp_path).samples}
    assert len(sides) == 13
    assert {split for _, split in sides} == {"train", "val", "test"}


def test_one_binary_mask_for_each_class(tmp_path):
    for name in ("eye_1", "eye_2"):
        save(tmp_path, f"{name}.png", photo(0))
        save(tmp_path, f"{name}_disc.png", (DRAWN > 0) * np.uint8(255))
    save(tmp_path, "eye_1_cup.png", (DRAWN == 2) * np.uint8(1))
    save(tmp_path, "dataset.yaml", PER_CLASS)
    names = ["background", "disc", "cup"]
    assert named_labels(tmp_path) == names_of({"eye_1": DRAWN, "eye_2": DRAWN.clip(max=1)}, names)
    assert "on_top: later" in warnings_of(tmp_path)
    assert "counts as absent" in warnings_of(tmp_path)
    save(tmp_path, "dataset.yaml", PER_CLASS + "classes: [background, cup, disc]\non_top: later")
    assert named_labels(tmp_path)["eye_1"] == names_of({"a": DRAWN.clip(max=1)}, names)["a"]
    save(tmp_path, "eye_1_cup.png", DRAWN * 100)
    assert "holds the values 0, 100, 200" in errors_of(tmp_path)


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ('photos: "img/{id}.jpg"\nmasks: "masks/{id}.png"', r"no file fits the pattern img/.*images/a\.jpg"),
        ('photos: "images/{id}.jpg"', "both `photos` and `masks`"),
        ('photos: "images/*.jpg"\nmasks: "masks/*.png"', "has no {id}"),
        ('photos: "images/{a}.jpg"\nmasks: "masks/{b}.png"', "share no placeholder"),
        ("photos: {split}/{id}.jpg\nmasks: masks/{id}.png", "in quotes"),
        ("table: gone.csv", r"gone\.csv is not there"),
        ("table: classes.txt", "photo,mask"),
        ("levels: [9, 1]", "black and white"),
        ("exif: yes", "applied or ignored"),
    ],
)
def test_a_wrong_line_is_explained(tmp_path, lines, message):
    save(write_named(tmp_path, "a"), "dataset.yaml", lines)
    with pytest.raises(InputError, match=f"(?s){message}"):
        listed(tmp_path)


def write_table(root, rows):
    write_named(root, "abc", "x/{}.jpg", "y/{}-1.png")
    save(root, "lists/pairs.csv", "\ufeffPhoto;Mask;Split;Group\r\n" + "\r\n".join(rows))
    save(root, "dataset.yaml", "table: lists/pairs.csv")
    return root


def test_a_table_gives_pairs_and_splits(tmp_path):
    rows = ["x\\a.jpg;y\\a-1.png;Train;1", "../x/b.jpg;y/B-1.png;validation;2", "x/c.jpg;y/c-1.png;test;3"]
    assert splits_of(write_table(tmp_path, rows)) == {"a": "train", "b": "val", "c": "test"}
    assert warnings_of(tmp_path) == ""


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("x/b.jpg;y/b-1.png;test;1", "its group '1'"),
        ("x/b.jpg;y/gone.png;test;2", "the mask of the row"),
        ("../../outside.jpg;y/b-1.png;test;2", "the photo of the row"),
        ("x/b.jpg;y/b-1.png;;2", "has no split"),
        ("x/a.jpg;y/b-1.png;train;1", "two rows"),
    ],
)
def test_a_bad_row_is_an_error(tmp_path, row, message):
    save(tmp_path, "outside.jpg", photo(0))
    assert message in errors_of(write_table(tmp_path / "source", ["x/a.jpg;y/a-1.png;train;1", row]))


def test_patterns_from_outside_reach_past_a_wrapping_folder(tmp_path):
    write_named(tmp_path / "source/export", "a", "x/{}.jpg", "y/{}.png")
    save(tmp_path, "own.yaml", 'photos: "x/{id}.jpg"\nmasks: "y/{id}.png"')
    assert list(named_labels(tmp_path / "source", dataset_yaml=tmp_path / "own.yaml")) == ["a"]


LARGE = np.kron(DRAWN, np.ones((6, 6), np.uint8))


def write_scenes(root, image, mask, encode=lambda labels: labels):
    for number, split in enumerate(["train", "train", "test", "test"]):
        save(root, image.format(split=split, n=number), texture(number))
        save(root, mask.format(split=split, n=number), encode(np.roll(LARGE, number)))
    save(root, "classes.txt", ABC)


def assert_scenes_pair(root):
    samples = listed(root).samples
    assert len(samples) == 4
    for sample in samples:
        number = int(sample.image.stem[-1])
        assert np.array_equal(sample.read_label(sample.label), np.roll(LARGE, number))


@pytest.mark.parametrize(
    ("image", "mask"),
    [
        ("rgb/{n}.png", "semantic/{n}.png"),
        ("{split}/fotos/a{n}.png", "{split}/klassen/b{n}.png"),
        ("scan_{n}.tif", "outline_{n}.tif"),
    ],
)
def test_masks_are_told_by_their_content_where_no_name_tells(tmp_path, image, mask):
    write_scenes(tmp_path, image, mask)
    assert_scenes_pair(tmp_path)


def as_text(labels):
    return "\n".join(" ".join(map(str, row)) for row in labels)


@pytest.mark.parametrize(
    ("mask", "encode"), [("{split}/y/{n}.regions.txt", as_text), ("{split}/y/{n}.png", lambda labels: labels)]
)
def test_the_proposed_lines_can_be_pasted(tmp_path, mask, encode):
    write_scenes(tmp_path, "{split}/x/{n}.png", mask, encode)
    write_scenes(tmp_path, "{split}/z_depth/{n}.png", mask, encode)
    with pytest.raises(InputError, match="seem to fit") as caught:
        listed(tmp_path)
    save(tmp_path, "dataset.yaml", caught.value.fix.partition("\n")[2])
    assert 'photos: "{split}/x/{id}.png"' in caught.value.fix
    assert_scenes_pair(tmp_path)
    assert splits_of(tmp_path)["3"] == "test"


def test_a_table_is_proposed_where_one_pairs_the_files(tmp_path):
    write_pairs(tmp_path, {"a": DRAWN}, "{}.jpg", "z.npy", npy)
    save(tmp_path, "pairs.csv", "image,mask\na.jpg,z.npy")
    with pytest.raises(InputError, match=r'table: "pairs\.csv"'):
        listed(tmp_path)


def test_labelmes_voc_export_is_read_from_its_pictures(tmp_path):
    write_named(tmp_path, "a", "JPEGImages/{}.jpg", "SegmentationClassPNG/{}.png")
    save(tmp_path, "SegmentationClass/a.npy", npy(DRAWN))
    save(tmp_path, "SegmentationClassVisualization/a.jpg", photo(0))
    assert (named_labels(tmp_path), warnings_of(tmp_path)) == (names_of({"a": DRAWN}, "abc"), "")


def test_real_micrographs_are_read_with_four_lines(real_data, tmp_path):
    save(
        tmp_path,
        "axons.yaml",
        'photos: "{group}/micr/{id}.png"\nmasks:\n'
        '  myelin: "derivatives/labels/{group}/micr/{id}_seg-myelin-manual.png"\n'
        '  axon: "derivatives/labels/{group}/micr/{id}_seg-axon-manual.png"\n',
    )
    listing = listed(real_data / "axon-sem", dataset_yaml=tmp_path / "axons.yaml")
    assert (listing.classes, len(listing.samples)) == (["background", "myelin", "axon"], 10)
    assert len({(sample.group, sample.split) for sample in listing.samples}) == 8
    for sample in listing.samples[:3]:
        both = Image.open(str(sample.label).replace("seg-myelin", "seg-axonmyelin")).convert("L")
        assert (sample.read_label(sample.label) == (np.asarray(both) / 127).round()).mean() > 0.9999


def test_real_aerial_tiles_pair_by_themselves(real_data, workspace):
    result = check(Context(workspace), real_data / "naip")
    assert (result.errors, result.unused, result.pairing) == ([], [], ["tile_{id} with mask_{id}"])
    assert result.splits == {"train": 129, "val": 43, "test": 43}
    assert (result.bands, result.pixel_size) == (4, 0.6)


def test_a_table_as_a_mac_and_a_spreadsheet_save_it(tmp_path):
    write_named(tmp_path, "éb")
    rows = "images/e\u0301.jpg,masks/e\u0301.png,train,12.0\nimages/b.jpg,masks/b.png,trian,"
    save(tmp_path, "pairs.csv", f"photo,mask,split,group\n{rows}")
    save(tmp_path, "dataset.yaml", "table: pairs.csv")
    assert [sample.group for sample in listed(tmp_path).samples] == ["12", None]
    assert "the split 'trian'" in warnings_of(tmp_path)
    assert "without a group" in warnings_of(tmp_path)
