import base64
import io
import json
import shutil

import layouts
import numpy as np
import pytest
from layouts import DRAWN, MASK_LAYOUTS, SHAPE_LAYOUTS, labelme_file, names_of, photo, random_maps, save
from PIL import Image
from scenes import found, listed, named_labels

from scenelab.models.errors import InputError


@pytest.mark.parametrize("write", MASK_LAYOUTS)
@pytest.mark.parametrize("seed", range(4))
def test_random_label_maps_come_back_exactly(tmp_path, write, seed):
    maps = random_maps(seed)
    names = write(tmp_path / "unpacked", maps)
    assert named_labels(tmp_path) == names_of(maps, names)


@pytest.mark.parametrize("write", SHAPE_LAYOUTS)
def test_shapes_are_drawn_with_the_small_one_on_top(tmp_path, write):
    write(tmp_path)
    assert named_labels(tmp_path) == names_of({"a": DRAWN})


def mutated(content, rng):
    place = rng.integers(len(content) + 1)
    junk = [b"", b"-", b"9" * 12, b"\0", b"\xff", b'"', b"[", b"null", b"\\ud800", b"\n", b":", rng.bytes(3)]
    if rng.random() < 0.25:
        return content[:place]
    return content[:place] + junk[rng.integers(len(junk))] + content[place + rng.integers(4) :]


@pytest.mark.parametrize("write", MASK_LAYOUTS + SHAPE_LAYOUTS)
def test_damaged_files_give_a_result_or_an_explained_error(tmp_path, write):
    write(tmp_path, *[random_maps(0, 1)] * (write in MASK_LAYOUTS))
    rng, refused = np.random.default_rng(0), 0
    for path in sorted(path for path in tmp_path.rglob("*") if path.is_file()):
        whole = path.read_bytes()
        for _ in range(40):
            path.write_bytes(mutated(whole, rng))
            try:
                refused += any(finding.is_error for finding in found(tmp_path).values())
            except InputError:
                refused += 1
        path.write_bytes(whole)
    assert refused > 20


def test_two_layouts_in_one_folder_ask_for_the_format(tmp_path):
    layouts.labelme(tmp_path)
    save(tmp_path, "a_mask.png", DRAWN)
    with pytest.raises(InputError, match=r"(?s)labelme and masks.*--format"):
        listed(tmp_path)
    assert listed(tmp_path, format="masks").classes == ["0", "1", "2"]


def test_vocs_lists_give_the_splits_and_must_agree_with_the_files(tmp_path):
    layouts.voc(tmp_path, dict.fromkeys("abc", DRAWN))
    lists = tmp_path / "VOCdevkit/VOC2012/ImageSets/Segmentation"
    for name, content in (("train", "a\r\n"), ("val", "b\nc"), ("test", "for detection only")):
        save(lists, f"{name}.txt", content)
    assert [sample.split for sample in listed(tmp_path).samples] == ["train", "val", "val"]
    save(lists, "trainval.txt", "a")
    save(lists, "val.txt", "b\ngone")
    assert found(tmp_path)["unpaired files"].count == 2


def test_cityscapes_withheld_test_labels_are_left_out(tmp_path):
    layouts.cityscapes(tmp_path, {"a": DRAWN})
    save(tmp_path, "leftImg8bit/test/bonn/b_leftImg8bit.png", photo(1))
    save(tmp_path, "gtFine/test/bonn/b_gtFine_labelIds.png", DRAWN)
    assert [sample.id for sample in listed(tmp_path).samples] == ["a"]
    assert "withheld" in found(tmp_path)["assumptions"].text()


def encoded(picture):
    file = io.BytesIO()
    Image.fromarray(picture).save(file, "PNG")
    return base64.b64encode(file.getvalue()).decode()


@pytest.mark.parametrize(
    ("shape", "inside", "outside"),
    [
        ({"shape_type": "rectangle", "points": [[9, 6], [3, 2]]}, (2, 9), (7, 9)),
        ({"shape_type": "circle", "points": [[8, 6], [8, 9]]}, (6, 5), (3, 5)),
        ({"shape_type": "line", "points": [[0, 0], [15, 0]]}, (4, 8), (7, 8)),
        ({"shape_type": "point", "points": [[0, 0]]}, (0, 4), (5, 5)),
        (
            {"shape_type": "mask", "points": [[4, 2], [5, 3]], "mask": encoded(np.eye(2, dtype=np.uint8))},
            (3, 5),
            (2, 5),
        ),
    ],
)
def test_labelmes_other_shapes_and_its_embedded_image(tmp_path, shape, inside, outside):
    save(tmp_path, "a.json", labelme_file([{"label": "__ignore__"} | shape], imageData=encoded(photo(0))))
    labels = np.array(named_labels(tmp_path)["a"])
    assert (labels[inside], labels[outside]) == (None, "background")
    assert not found(tmp_path)


def test_labelme_follows_image_path_and_reports_what_it_cannot_use(tmp_path):
    layouts.labelme(tmp_path)
    (tmp_path / "a.json").rename(tmp_path / "renamed.json")
    assert list(named_labels(tmp_path)) == ["a"]
    save(tmp_path, "b.jpg", photo(1))
    save(tmp_path, "labels.txt", "__ignore__\n_background_\nno")
    assert found(tmp_path).keys() == {"unpaired files", "unknown values"}


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("0 .5 .5 .2 .2", "a box"),
        ("7 0 0 1 0 1 1", "class 7"),
        ("0 0 0 9 0 9 9", "range"),
        ("0 0,5", "numbers"),
    ],
)
def test_a_bad_yolo_line_is_named(tmp_path, line, cause):
    layouts.yolo(tmp_path)
    save(tmp_path, "train/labels/a.txt", f"\n{line}")
    with pytest.raises(InputError, match=rf"a\.txt: line 2 .*{cause}"):
        named_labels(tmp_path)


def test_yolos_splits_follow_its_settings_and_no_label_means_background(tmp_path):
    for name in ("one/a", "one/b", "two/c"):
        save(tmp_path, f"images/{name}.jpg", photo(0))
    save(tmp_path, "labels/one/a.txt", "3 0 0 1 0 1 1 0 1")
    save(tmp_path, "held.txt", "./images/two/c.jpg")
    save(
        tmp_path,
        "dataset.yaml",
        "path: D:\\set\ntrain: D:\\set\\images\\one\nval: held.txt\nnames:\n  3: cat",
    )
    assert [sample.split for sample in listed(tmp_path).samples] == ["train", "train", "val"]
    assert [labels[0][0] for labels in named_labels(tmp_path).values()] == ["cat", "background", "background"]


def test_a_coco_export_from_cvat_trains_and_names_a_missing_image(tmp_path):
    layouts.coco(tmp_path)
    content = json.loads((tmp_path / "train/_annotations.coco.json").read_text())
    save(tmp_path / "cvat", "annotations/instances_default.json", json.dumps(content))
    save(tmp_path / "cvat", "images/default/A.JPG", photo(0))
    assert [sample.split for sample in listed(tmp_path / "cvat").samples] == ["train"]
    (tmp_path / "cvat/images/default/A.JPG").unlink()
    with pytest.raises(InputError, match=r"a\.jpg: instances_default\.json lists it"):
        listed(tmp_path / "cvat")


@pytest.mark.parametrize(
    ("sample", "masks", "first"),
    [
        ("voc", "SegmentationClass/*", 0),
        ("ade20k", "annotations/*/*", 1),
        ("cityscapes", "**/*labelTrainIds*", 0),
    ],
)
def test_real_samples_have_the_counts_of_their_files(real_data, sample, masks, first):
    source = real_data / "samples" / sample
    listing = listed(source)
    assert {sample.split for sample in listing.samples} == {"val"}
    ours = np.concatenate([sample.read_label(sample.label).ravel() for sample in listing.samples])
    theirs = np.concatenate([np.ravel(Image.open(path)) for path in source.glob(masks)])
    counts = np.bincount(ours[ours >= 0], minlength=len(listing.classes))
    assert counts.tolist() == np.bincount(theirs, minlength=256)[first : first + len(counts)].tolist()
    assert np.count_nonzero(counts) > 2


def test_real_label_ids_become_their_train_ids(real_data, tmp_path):
    """The sample's two label files were shrunk separately, and differ in 77 pixels along borders."""
    source = real_data / "samples/cityscapes"
    shutil.copytree(source, tmp_path / "ids", ignore=shutil.ignore_patterns("*labelTrainIds*"))
    (ours,), (theirs,) = (named_labels(folder).values() for folder in (tmp_path / "ids", source))
    assert 0.997 < (np.array(ours) == np.array(theirs)).mean() < 1


def test_no_real_sample_has_an_error(real_data):
    for source in filter(lambda path: path.is_dir(), (real_data / "samples").iterdir()):
        assert not [kind for kind, finding in found(source).items() if finding.is_error], source


def test_label_studios_coco_has_its_servers_paths(tmp_path):
    layouts.coco(tmp_path)
    content = (tmp_path / "train/_annotations.coco.json").read_text()
    save(tmp_path / "export", "result.json", content.replace("a.jpg", "/srv/media/upload/1/a.jpg"))
    save(tmp_path / "export", "images/a.jpg", photo(0))
    assert list(named_labels(tmp_path / "export").values()) == [names_of({"a": DRAWN})["a"]]


@pytest.mark.parametrize("description", ["classes: [background, no, other]", "void: [0]"])
def test_yolos_numbers_are_not_changed_by_a_description_of_masks(tmp_path, description):
    layouts.yolo(tmp_path)
    save(tmp_path, "dataset.yaml", description)
    with pytest.raises(InputError, match=r"dataset\.yaml"):
        listed(tmp_path)
