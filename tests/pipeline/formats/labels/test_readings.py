"""Readings that only all masks together can settle, and fixes that work as they are offered."""

import re

import numpy as np
import pytest
from layouts import COLOURS, DRAWN, names_of, save, write_pairs
from PIL import Image, ImageFilter
from readings import ABC, deep_png, errors_of, npy, tiff, warnings_of
from scenes import listed, named_labels

MAPS = {"x": DRAWN, "y": DRAWN.clip(max=1)}


def write(root, maps, encode=lambda labels: labels, names=ABC, suffix="png"):
    write_pairs(root, maps, "images/{}.jpg", f"masks/{{}}.{suffix}", encode)
    if names:
        save(root, "classes.txt", names)
    return root


def offers(text):
    """Each fix that a message offers, as the lines of a dataset.yaml."""
    lines = ("\n".join(re.findall("`(.*?)`", line)) for line in text.splitlines() if "`classes: {" in line)
    return list(dict.fromkeys(lines))


def tried(root, offer):
    save(root, "dataset.yaml", offer)
    assert "no label shows" not in warnings_of(root)
    return named_labels(root)


def test_masks_that_count_from_one(tmp_path):
    write(tmp_path, MAPS, lambda labels: labels + 1)
    assert named_labels(tmp_path) == names_of(MAPS, "abc")
    [offer] = offers(warnings_of(tmp_path))
    assert tried(tmp_path, offer) == names_of(MAPS, "abc")
    assert "count from 1" not in warnings_of(tmp_path)


def test_values_that_dataset_yaml_states_are_never_shifted(tmp_path):
    save(write(tmp_path, MAPS, lambda labels: labels + 1), "dataset.yaml", "classes: {a: 0, b: 1, c: 2}")
    [offer] = offers(errors_of(tmp_path))
    assert tried(tmp_path, offer) == names_of(MAPS, "abc")


def test_one_value_more_than_names_has_three_readings(tmp_path):
    found = [tried(tmp_path, offer) for offer in offers(errors_of(write(tmp_path, MAPS, names="a\nb")))]
    readings = ["a", "b", None], ["background", "a", "b"], [None, "a", "b"]
    assert found == [names_of(MAPS, names) for names in readings]


def test_values_with_gaps_are_offered_in_their_order(tmp_path):
    [offer] = offers(errors_of(write(tmp_path, MAPS, lambda labels: labels * 60)))
    assert tried(tmp_path, offer) == names_of(MAPS, "abc")


def test_no_fix_is_offered_that_would_leave_a_class_empty(tmp_path):
    text = errors_of(write(tmp_path, MAPS, lambda labels: labels + 2, names=ABC + "\nd"))
    assert "void" not in text
    assert "class2: 4" in text


def cells(numbers):
    labels = np.zeros((40, 48), np.uint16)
    for place, number in enumerate(numbers):
        top, left = 6 * (place // 8), 6 * (place % 8)
        labels[top : top + 4, left : left + 4] = number
    return labels


NUMBERINGS = {
    "anew in each mask": [range(1, 10), range(1, 15), range(1, 4)],
    "with one erased": [[1, 2, 3, 5, 6, 7, 8], range(1, 12)],
    "through all masks": [range(1, 30), range(30, 45)],
    "at random": [[255, 9, 700, 41, 3000, 88], [5, 60000, 13]],
}


@pytest.mark.parametrize("names", [None, "background\nobject", "object"])
@pytest.mark.parametrize("numbers", NUMBERINGS.values(), ids=NUMBERINGS)
def test_instance_numbers_do_not_become_classes(tmp_path, numbers, names):
    maps = {str(n): cells(own) for n, own in enumerate(numbers)}
    text = errors_of(write(tmp_path, maps, deep_png, names))
    assert "instance masks" in text
    right = names_of({name: labels.clip(max=1) for name, labels in maps.items()}, ["background", "object"])
    assert tried(tmp_path, offers(text)[-1]) == right


def test_instances_that_are_painted_in_colours(tmp_path):
    colours = np.random.default_rng(0).integers(9, 255, (20, 3), np.uint8) * (np.arange(20) > 0)[:, None]
    maps = {"x": cells(range(1, 9)), "y": cells(range(9, 20))}
    [offer] = offers(errors_of(write(tmp_path, maps, lambda labels: colours[labels], None)))
    assert (np.array(tried(tmp_path, offer)["y"]) == "object").sum() == 11 * 16


@pytest.mark.parametrize("values", [np.arange(300), np.arange(0, 900, 3), np.arange(0, 180, 2)])
def test_hundreds_of_exact_classes_need_no_names(tmp_path, values):
    rng = np.random.default_rng(0)
    maps = {name: np.kron(rng.permutation(values).reshape(15, -1), np.ones((3, 3), int)) for name in "xy"}
    write(tmp_path, maps, deep_png, None)
    assert listed(tmp_path).classes == list(map(str, values))
    assert named_labels(tmp_path) == {name: labels.astype(str).tolist() for name, labels in maps.items()}


def test_smoothed_edges_are_not_taken_for_many_classes(tmp_path):
    disc = (np.hypot(*np.mgrid[-40:40, -40:40]) < 25) * np.uint8(200)
    write(tmp_path, {"x": disc}, lambda m: Image.fromarray(m).filter(ImageFilter.GaussianBlur(2)), None)
    assert "nearest: true" in errors_of(tmp_path)


def in_channel(channel, others=lambda labels: 0 * labels):
    return lambda labels: np.dstack([labels if n == channel else others(labels) for n in range(3)])


@pytest.mark.parametrize("channel", range(3))
def test_an_index_in_one_channel(tmp_path, channel):
    write(tmp_path, MAPS, in_channel(channel), None)
    assert named_labels(tmp_path) == names_of(MAPS, "012")
    save(tmp_path, "classes.txt", ABC + "\nrare")
    assert named_labels(tmp_path) == names_of(MAPS, "abc")
    assert f"its {['red', 'green', 'blue'][channel]} channel" in warnings_of(tmp_path)


def test_the_other_channels_may_number_the_objects(tmp_path):
    write(tmp_path, MAPS, in_channel(0, lambda labels: labels * 37))
    assert named_labels(tmp_path) == names_of(MAPS, "abc")


@pytest.mark.parametrize("colours", [COLOURS, np.uint8([[0, 0, 0], [128, 0, 0], [255, 0, 0]])])
def test_painted_colours_are_no_channel(tmp_path, colours):
    assert "it holds colours" in errors_of(write(tmp_path, MAPS, lambda labels: colours[labels]))


@pytest.mark.parametrize("count", [2, 3, 4, 6])
@pytest.mark.parametrize("has_background_plane", [True, False])
@pytest.mark.parametrize(
    ("suffix", "encode"),
    [
        ("npy", npy),
        ("npy", lambda planes: npy(np.moveaxis(planes, 2, 0).astype(np.float32))),
        (
            "tif",
            lambda planes: tiff(planes.astype(np.uint8), photometric="minisblack", planarconfig="contig"),
        ),
    ],
    ids=["bool", "planes first", "TIFF"],
)
def test_one_hot_masks(tmp_path, count, has_background_plane, suffix, encode):
    names = "abcdefg"[: count + (not has_background_plane)]
    labels = np.random.default_rng(count).integers(0, len(names), DRAWN.shape)
    maps = {"x": labels, "y": labels.clip(max=1), "z": 0 * labels}
    planes = np.eye(len(names), dtype=bool)[:, -count:]
    write(tmp_path, maps, lambda labels: encode(planes[labels]), "\n".join(names), suffix)
    assert named_labels(tmp_path) == names_of(maps, names)
    assert "one-hot" in warnings_of(tmp_path)


def test_red_green_and_blue_may_be_planes_or_paint(tmp_path):
    [offer] = offers(errors_of(write(tmp_path, MAPS, lambda labels: 255 * np.eye(3, dtype=np.uint8)[labels])))
    assert tried(tmp_path, offer) == names_of(MAPS, "abc")


def test_planes_that_overlap_are_refused(tmp_path):
    write(tmp_path, MAPS, lambda labels: npy(labels[..., None] >= np.arange(5)), suffix="npy")
    assert "more bands" in errors_of(tmp_path)
