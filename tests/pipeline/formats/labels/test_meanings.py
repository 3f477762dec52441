"""What a mask's values mean: what the data states beats a guess, and a doubt is spoken."""

import io
import json

import numpy as np
import pytest
from layouts import COLOURS, DRAWN, names_of, photo, save, write_pairs
from PIL import Image, ImageFilter
from readings import ABC, deep_png, errors_of, tiff, warnings_of, write_named
from scenes import listed, named_labels

from scenelab.models.errors import InputError

NAMES = ["a", "b", "c"]
RIGHT = names_of({"x": DRAWN}, NAMES)
LARGE = np.kron(DRAWN, np.ones((10, 10), np.uint8))
VOC = "JPEGImages/{}.jpg", "SegmentationClass/{}.png"
PLAIN = "images/{}.jpg", "masks/{}.png"


def write(root, masks, places=PLAIN, **texts):
    for name, mask in masks.items():
        size = mask.size[::-1] if isinstance(mask, Image.Image) else getattr(mask, "shape", DRAWN.shape)[:2]
        save(root, places[0].format(name), photo(len(name), size))
        save(root, places[1].format(name), mask)
    for name, text in texts.items():
        save(root, name.replace("__", "."), text)
    return root


def paletted(indices, colours):
    picture = Image.fromarray(indices)
    picture.putpalette(np.array(colours, np.uint8).tobytes())
    return picture


CLASS_FILES = {
    "numbers first": ("classes.txt", "1 b\n2 c\n0 a"),
    "numbers last": ("classes.txt", "c: 2\na: 0\nb: 1"),
    "tabs and a header": ("labels.txt", "id\tname\n2\tc\n1\tb\n0\ta"),
    "commas": ("class_names.txt", "0,a\n1, b\n2,c"),
    "comments": ("classes.txt", "# our classes\na  # the rest\n#old\nb\nc"),
    "LabelMe's": ("labels.txt", "__ignore__\na\nb\nc"),
    "id2label": ("id2label.json", '{"2": "c", "0": "a", "1": "b"}'),
    "label2id": ("label2id.json", '{"c": 2, "a": 0, "b": 1}'),
    "a model's config": ("config.json", '{"depth": 3, "id2label": {"0": "a", "1": "b", "2": "c"}}'),
    "nnU-Net's": ("dataset.json", '{"labels": {"a": 0, "b": 1, "c": 2}}'),
    "data.yaml as a list": ("data.yaml", "nc: 3\nnames: [a, b, c]"),
    "data.yaml by number": ("data.yaml", "names:\n  1: b\n  0: a\n  2: c"),
}


@pytest.mark.parametrize(("name", "text"), CLASS_FILES.values(), ids=CLASS_FILES)
@pytest.mark.parametrize("places", [PLAIN, VOC, ("train/{}.png", "trainannot/{}.png")])
def test_a_class_file_names_the_values(tmp_path, name, text, places):
    save(write(tmp_path, {"x": DRAWN}, places), name, text)
    assert (listed(tmp_path).classes, named_labels(tmp_path), warnings_of(tmp_path)) == (NAMES, RIGHT, "")


@pytest.mark.parametrize(
    "names", [["zone 1", "zone 2", "zone 3"], ["ground", "2 wheeler", "tool #3"], ["bg", "tree 1", "tree 2"]]
)
def test_a_number_may_be_part_of_a_name(tmp_path, names):
    assert listed(write(tmp_path, {"x": DRAWN}, classes__txt="\n".join(names))).classes == names


def test_a_list_in_which_one_line_lacks_its_number_is_refused(tmp_path):
    with pytest.raises(InputError, match="'c' does not"):
        listed(write(tmp_path, {"x": DRAWN}, classes__txt="0 a\n1 b\nc"))


def test_each_folders_class_file_counts_for_that_folder(tmp_path):
    write(tmp_path / "train", {"x": DRAWN}, classes__txt=ABC)
    write(tmp_path / "valid", {"y": 2 - DRAWN}, id2label__json='{"2": "a", "1": "b", "0": "c"}')
    assert named_labels(tmp_path) == names_of({"x": DRAWN, "y": DRAWN}, NAMES)
    write(tmp_path / "test", {"z": DRAWN})
    with pytest.raises(InputError, match=r"test/masks: it has no class file"):
        listed(tmp_path)


def test_labelmes_single_exports_each_have_their_own_numbers(tmp_path):
    for name, labels, names in (("x", DRAWN, "b\nc"), ("y", DRAWN // 2, "c"), ("z", DRAWN // 2, "b")):
        save(tmp_path, f"{name}_json/img.png", photo(0))
        save(tmp_path, f"{name}_json/label_viz.png", photo(1))
        save(tmp_path, f"{name}_json/label.png", paletted(labels, COLOURS))
        save(tmp_path, f"{name}_json/label_names.txt", f"_background_\n{names}")
    assert [labels[4][5] for labels in named_labels(tmp_path).values()] == ["c", "c", "b"]
    assert warnings_of(tmp_path) == ""


@pytest.mark.parametrize(
    ("places", "benchmark"),
    [
        (("train/{}.png", "trainannot/{}.png"), "CamVid"),
        (("leftImg8bit/train/{}_leftImg8bit.png", "gtFine/train/{}_gtFine_labelTrainIds.png"), "Cityscapes"),
        (VOC, "VOC"),
    ],
)
def test_a_benchmarks_names_are_a_spoken_guess_that_a_class_file_beats(tmp_path, places, benchmark):
    assert benchmark in warnings_of(write(tmp_path, {"x": DRAWN}, places))
    save(tmp_path, "classes.txt", ABC)
    assert (named_labels(tmp_path), warnings_of(tmp_path)) == (RIGHT, "")


@pytest.mark.parametrize("places", [PLAIN, VOC])
@pytest.mark.parametrize("has_palette", [False, True])
def test_an_object_painted_as_255_never_becomes_void_in_silence(tmp_path, places, has_palette):
    mask = (DRAWN > 0) * np.uint8(255)
    write(tmp_path, {"x": paletted(mask, COLOURS) if has_palette else mask}, places, classes__txt="a\nb")
    assert "255 may be void or the object" in errors_of(tmp_path)
    save(tmp_path, "dataset.yaml", "classes: {a: 0, b: 255}")
    assert named_labels(tmp_path) == names_of({"x": mask // 255}, NAMES)


def test_nor_does_the_last_of_three_classes(tmp_path):
    write(tmp_path, {"x": np.uint8([0, 1, 255])[DRAWN]}, classes__txt=ABC)
    assert "`classes: {'a': 0, 'b': 1, 'c': 255}`" in warnings_of(tmp_path)


def test_indices_beat_a_palette_that_happens_to_fit(tmp_path):
    write(tmp_path, {"x": paletted(DRAWN, [(0, 0, 0), (0, 128, 0), (128, 0, 0)])}, VOC, classes__txt=ABC)
    assert named_labels(tmp_path) == RIGHT
    assert "the indices are read" in warnings_of(tmp_path)
    save(tmp_path, "dataset.yaml", 'classes: {a: "#000000", b: "#800000", c: "#008000"}')
    assert (named_labels(tmp_path), warnings_of(tmp_path)) == (names_of({"x": DRAWN}, "acb"), "")


def test_vocs_colours_count_where_each_mask_has_a_palette_of_its_own(tmp_path):
    colours = np.array([(0, 0, 0), (128, 0, 0), (0, 128, 0)])
    masks = {"x": paletted(DRAWN, colours), "yy": paletted(2 - DRAWN, colours[::-1])}
    assert named_labels(write(tmp_path, masks, VOC, classes__txt=ABC)) == names_of(
        dict.fromkeys(masks, DRAWN), NAMES
    )


def test_masks_of_indices_beside_a_table_of_colours(tmp_path):
    """Black is a class of the table, but a mask of zeros holds the first row's index like the others."""
    maps = {"x": DRAWN, "yy": 0 * DRAWN}
    write(tmp_path, maps, class_dict__csv="name,r,g,b\na,9,90,9\nb,0,0,0\nc,200,0,0")
    assert named_labels(tmp_path) == names_of(maps, NAMES)
    assert "rows are numbered from 0" in warnings_of(tmp_path)


@pytest.mark.parametrize("table", ["b,200,30,30\nc,0,120,255\na,0,0,0", "a,0,0,0\nc,0,120,255\nb,200,30,30"])
def test_a_tables_own_colours_in_a_palette_beat_its_row_numbers(tmp_path, table):
    write(tmp_path, {"x": paletted(DRAWN, COLOURS)}, class_dict__csv=f"name,r,g,b\n{table}")
    assert named_labels(tmp_path) == RIGHT


def test_16_bit_indices_are_no_shades_of_black(tmp_path):
    write(tmp_path, {"x": deep_png(DRAWN)}, dataset__yaml='classes: {a: "#000000", b: "#ff0000"}')
    assert "not listed" in errors_of(tmp_path)


@pytest.mark.parametrize("values", [DRAWN > 0, (DRAWN > 0) * np.uint8(1)])
def test_a_white_is_zero_mask_keeps_its_stored_values_and_says_so(tmp_path, values):
    write(tmp_path, {"x": tiff(values, photometric="miniswhite")}, classes__txt="a\nb")
    assert named_labels(tmp_path) == names_of({"x": values * 1}, NAMES)
    assert "WhiteIsZero" in warnings_of(tmp_path)


def test_stray_colours_become_void_with_a_warning_and_a_small_object_does_not(tmp_path):
    mask, table = COLOURS[LARGE], "name,r,g,b\na,0,0,0\nb,200,30,30\nc,0,120,255"
    mask[0, :9] = 255, 255, 0
    assert "(255, 255, 0). They become void" in warnings_of(
        write(tmp_path, {"x": mask}, class_dict__csv=table)
    )
    mask[:3, :3] = 255, 255, 0
    assert "(255, 255, 0) fills a solid region" in errors_of(write(tmp_path, {"x": mask}))


NEAREST = "classes: {a: 0, b: 127, c: 255}\nnearest: true"
GREYS = np.uint8([0, 127, 255])


def as_jpeg(values):
    Image.fromarray(values).save(file := io.BytesIO(), "JPEG", quality=75)
    return Image.open(file)


@pytest.mark.parametrize(
    "mask",
    [
        LARGE,
        np.uint8([0, 1, 255])[LARGE],
        np.uint8([0, 60, 255])[LARGE],
        np.eye(40, dtype=np.uint8),
        as_jpeg(np.uint8([0, 60, 255])[LARGE]),
    ],
    ids=["indices", "one index", "another grey", "a thin line", "another grey in a JPEG"],
)
def test_nearest_swallows_no_region(tmp_path, mask):
    write(tmp_path, {"x": GREYS[LARGE], "yy": mask}, dataset__yaml=NEAREST)
    assert "yy.png: the value" in errors_of(tmp_path)
    assert "x.png" not in errors_of(tmp_path)


@pytest.mark.parametrize(
    "change",
    [as_jpeg, lambda values: Image.fromarray(values).filter(ImageFilter.GaussianBlur(1.5))],
    ids=["once a JPEG", "blurred"],
)
def test_nearest_still_mends_edges(tmp_path, change):
    write(tmp_path, {"x": change(GREYS[LARGE])}, dataset__yaml=NEAREST)
    assert (np.array(named_labels(tmp_path)["x"]) == np.array(NAMES)[LARGE]).mean() > 0.99


def test_the_template_gives_each_values_pixels_and_images(tmp_path):
    stray = GREYS[DRAWN]
    stray[0, 0] = 130
    text = errors_of(write(tmp_path, {"x": GREYS[DRAWN], "yy": stray}))
    assert "class2: 130  # pixels: 1, images: 1" in text
    assert "class3: 255  # pixels: 24, images: 2" in text


def test_classes_that_differ_in_letter_case_are_pointed_out(tmp_path):
    write_named(tmp_path, "x")
    save(tmp_path, "classes.txt", "a\nCar\ncar")
    fix = warnings_of(tmp_path).split("`")[1]
    save(tmp_path, "dataset.yaml", fix)
    assert listed(tmp_path).classes == ["a", "Car"]


def test_a_second_class_file_that_disagrees_is_a_warning(tmp_path):
    write_pairs(tmp_path, {"x": DRAWN}, *PLAIN)
    save(tmp_path, "classes.txt", ABC)
    save(tmp_path, "id2label.json", json.dumps(dict(enumerate("abc"))))
    assert warnings_of(tmp_path) == ""
    save(tmp_path, "id2label.json", json.dumps(dict(enumerate("acb"))))
    assert "id2label.json: it looks like a class table" in warnings_of(tmp_path)
