import json

import numpy as np
import pytest
from PIL import Image
from pycocotools import mask as rle
from readings import warnings_of
from scenes import listed, stored

from scenelab.models.errors import InputError
from scenelab.models.images.labels import VOID
from scenelab.pipeline.formats.base import Selection

SIZE = (8, 10)
CATEGORIES = [{"id": 1, "name": "person"}, {"id": 19, "name": "horse"}, {"id": 32, "name": "tie"}]


def box(top, left, bottom, right):
    mask = np.zeros(SIZE, np.uint8, order="F")
    mask[top:bottom, left:right] = 1
    return mask


def polygon(top, left, bottom, right):
    return [[left, top, right, top, right, bottom, left, bottom]]


def compressed(mask):
    return {"size": list(SIZE), "counts": rle.encode(mask)["counts"].decode()}


def run_lengths(mask):
    edges = np.flatnonzero(np.diff(mask.ravel("F"), prepend=0, append=2))
    return {"size": list(SIZE), "counts": np.diff(edges, prepend=0).tolist()}


def instance(category, segmentation, image=0, crowd=0):
    return {
        "id": 7,
        "image_id": image,
        "category_id": category,
        "segmentation": segmentation,
        "iscrowd": crowd,
    }


def write_coco(root, annotations, kind="instances", split="train2017", images=1):
    for name in ("annotations", split):
        (root / name).mkdir(exist_ok=True)
    listed = [{"id": i, "file_name": f"{i}.jpg", "height": SIZE[0], "width": SIZE[1]} for i in range(images)]
    for image in listed:
        Image.new("RGB", SIZE[::-1]).save(root / split / image["file_name"])
    content = {"images": listed, "annotations": annotations, "categories": CATEGORIES}
    (root / "annotations" / f"{kind}_{split}.json").write_text(json.dumps(content), encoding="utf-8-sig")
    return root


def read(source, *categories, containing=None):
    listing = listed(source, selection=Selection(categories, containing))
    return listing.classes, {f"{s.split}/{s.id}": s.read_label(s.label) for s in listing.samples}


@pytest.mark.parametrize(
    "segmentation", [polygon(1, 2, 4, 9), compressed(box(1, 2, 4, 9)), run_lengths(box(1, 2, 4, 9))]
)
def test_polygons_and_both_run_lengths_give_the_same_label(tmp_path, segmentation):
    images = stored(write_coco(tmp_path, [instance(19, segmentation)], images=2), tmp_path / "shards")
    assert np.array_equal(images[0].labels, 2 * box(1, 2, 4, 9))
    assert not images[1].labels.any()


@pytest.mark.parametrize("order", [1, -1])
def test_small_objects_lie_over_large_ones_and_crowds_under_all(tmp_path, order):
    crowd = instance(1, run_lengths(box(0, 0, 1, 3)), crowd=1)
    objects = [crowd, instance(32, polygon(2, 2, 3, 3)), instance(19, polygon(0, 1, 6, 6))]
    classes, labels = read(write_coco(tmp_path, objects[::order]))
    places = (0, 0), (0, 1), (2, 2), (7, 7)
    assert [classes[labels["train/0"][place]] for place in places] == ["person", "horse", "tie", "background"]


def test_a_category_that_is_not_chosen_cuts_no_hole(tmp_path):
    source = write_coco(tmp_path, [instance(1, polygon(0, 0, 5, 5)), instance(32, polygon(2, 2, 3, 7))])
    classes, labels = read(source, "horse", "person")
    assert classes == ["background", "horse", "person"]
    assert np.array_equal(labels["train/0"], 2 * box(0, 0, 5, 5))


@pytest.mark.parametrize(("containing", "kept"), [(None, "012"), ("any", "01"), ("all", "0")])
def test_images_are_chosen_by_what_they_show(tmp_path, containing, kept):
    shown = [(0, 1), (0, 19), (1, 1), (2, 32)]
    write_coco(
        tmp_path, [instance(category, polygon(0, 0, 2, 2), image) for image, category in shown], images=3
    )
    assert list(read(tmp_path, "person", "horse", containing=containing)[1]) == [f"train/{i}" for i in kept]


def test_a_choice_that_finds_nothing_is_explained(tmp_path):
    write_coco(tmp_path, [instance(1, polygon(0, 0, 2, 2))])
    with pytest.raises(InputError, match="did you mean horse"):
        read(tmp_path, "horses")
    with pytest.raises(InputError, match="no image shows all"):
        read(tmp_path, "person", "horse", containing="all")


def test_a_polygon_of_two_points_is_no_box(tmp_path):
    write_coco(tmp_path, [instance(1, [[1, 1, 5, 5]]), instance(19, [[1, 1, 5, 5], *polygon(6, 6, 8, 8)])])
    assert np.array_equal(read(tmp_path)[1]["train/0"], 2 * box(6, 6, 8, 8))


@pytest.mark.parametrize(
    ("annotation", "cause"),
    [
        (instance(1, []), "annotation 7 has no usable segmentation"),
        (instance(1, [[0, 0, 1e12, 0, 5, 5]]), "near the image"),
        (instance(1, [[0, 0, float("nan"), 0, 5, 5]]), "near the image"),
        (instance(1, [1, 1, 5, 1, 5, 5]), "no list of x, y"),
        (instance(1, {"size": [10, 8], "counts": [80]}), "its size is"),
        (instance(1, {"size": [8, 10], "counts": [3, 4]}), "no usable segmentation"),
        (instance(1, {"size": [8, 10], "counts": [3, 400]}), "no usable segmentation"),
        (instance(1, "mask.png"), "no usable segmentation"),
        (instance(5, polygon(0, 0, 2, 2)), "no listed category_id"),
        (instance(1, polygon(0, 0, 2, 2), image=3), "the image 3"),
        ({"category_id": 1}, r"annotations\.0\.image_id"),
    ],
)
def test_a_bad_annotation_names_its_file(tmp_path, annotation, cause):
    with pytest.raises(InputError, match=rf"instances_train2017\.json: .*{cause}"):
        read(write_coco(tmp_path, [annotation]))


def test_splits_lose_their_year_unless_there_are_two(tmp_path):
    write_coco(write_coco(tmp_path, []), [], split="val2017")
    (tmp_path / "annotations/instances_val2014.json").write_text("never opened")
    assert list(read(tmp_path)[1]) == ["train/0", "val/0"]
    assert listed(tmp_path).problems[0].subject.endswith("instances_val2014.json")
    write_coco(tmp_path, [], split="val2014")
    assert list(read(tmp_path)[1]) == ["train2017/0", "val2014/0", "val2017/0"]


def test_panoptic_segments_become_classes_and_unlabelled_pixels_void(tmp_path):
    segments = [
        {"id": 1 + 2 * 256 + 3 * 256**2, "category_id": 19},
        {"id": 5, "category_id": 32, "iscrowd": 1},
    ]
    write_coco(tmp_path, [{"image_id": 0, "file_name": "0.png", "segments_info": segments}], "panoptic")
    picture, path = Image.new("RGB", SIZE[::-1]), tmp_path / "annotations/panoptic_train2017/0.png"
    picture.putpixel((1, 0), (1, 2, 3))
    picture.putpixel((2, 0), (5, 0, 0))
    path.parent.mkdir()
    picture.save(path)
    for chosen, expected in (((), ["horse", "tie"]), (("horse",), ["horse", "background"])):
        classes, labels = read(tmp_path, *chosen)
        assert labels["train/0"][0, 0] == VOID
        assert [classes[index] for index in labels["train/0"][0, 1:3]] == expected
    picture.putpixel((3, 0), (6, 0, 0))
    picture.save(path)
    with pytest.raises(InputError, match=r"0\.png: it has the segment 6"):
        read(tmp_path)


def test_real_panoptic_labels_have_the_areas_that_coco_states(real_data):
    source = real_data / "samples/coco-panoptic"
    classes, labels = read(source)
    content = json.loads((source / "annotations/panoptic_val2017.json").read_text())
    names = {category["id"]: category["name"] for category in content["categories"]}
    for annotation in content["annotations"]:
        label, areas = labels[f"val/{annotation['image_id']:012}"], np.zeros(len(classes), int)
        for segment in annotation["segments_info"]:
            areas[classes.index(names[segment["category_id"]])] += segment["area"]
        assert np.bincount(label[label != VOID], minlength=len(classes)).tolist() == areas.tolist()
    assert list(read(source, "person", "horse", containing="all")[1]) == [
        "train/000000000049",
        "val/000000007281",
    ]


@pytest.mark.parametrize("sample", ["coco-instances", "coco-horses"])
def test_real_instances_cover_what_pycocotools_draws(real_data, sample):
    from pycocotools.coco import COCO

    source = real_data / "samples" / sample
    coco, (_, labels) = COCO(source / "annotations/instances_val2017.json"), read(source, "person")
    for image in coco.imgs:
        people = sum(coco.annToMask(entry) for entry in coco.loadAnns(coco.getAnnIds(image, catIds=1)))
        assert (labels[f"val/{image:012}"] == (people > 0)).all()
    assert any(label.any() for label in labels.values())


@pytest.mark.parametrize("sample", ["coco-instances", "coco-horses"])
def test_real_instances_have_pycocotools_class_counts(real_data, sample):
    from pycocotools.coco import COCO

    source = real_data / "samples" / sample
    coco, (classes, labels) = COCO(source / "annotations/instances_val2017.json"), read(source)
    for image in coco.imgs:
        ours = labels[f"val/{image:012}"]
        free, counts = np.ones(ours.shape, bool), np.zeros(len(classes), int)
        for entry in sorted(coco.imgToAnns[image], key=lambda a: (a["iscrowd"], coco.annToMask(a).sum())):
            visible = free & (coco.annToMask(entry) > 0)
            counts[classes.index(coco.cats[entry["category_id"]]["name"])] += visible.sum()
            free &= ~visible
        assert np.bincount(ours.ravel(), minlength=len(classes)).tolist() == [free.sum(), *counts[1:]]


def test_a_tools_brush_mask_shows_on_a_larger_polygon_and_cocos_crowd_does_not(tmp_path):
    objects = [instance(1, run_lengths(box(2, 2, 3, 8)), crowd=1), instance(19, polygon(0, 0, 6, 6))]
    for split, shown, other in (("default", "person", "single"), ("train2017", "horse", "smaller")):
        (source := tmp_path / split).mkdir()
        classes, labels = read(write_coco(source, objects, split=split))
        assert classes[next(iter(labels.values()))[2, 3]] == shown
        assert f"`on_top: {other}`" in warnings_of(source)
        (source / "dataset.yaml").write_text(f"on_top: {other}")
        assert classes[next(iter(read(source)[1].values()))[2, 3]] != shown
        assert "iscrowd" not in warnings_of(source)


def test_there_is_one_background_and_no_class_for_an_unused_parent(tmp_path):
    path = write_coco(tmp_path, [instance(1, polygon(0, 0, 2, 2))]) / "annotations/instances_train2017.json"
    parents = {"damage": "none", "_Background_": "damage", "pothole": "damage", "crack": "crack"}
    categories = [{"id": i, "name": name, "supercategory": parents[name]} for i, name in enumerate(parents)]
    path.write_text(json.dumps(json.loads(path.read_text("utf-8-sig")) | {"categories": categories}))
    classes, labels = read(tmp_path)
    assert (classes, labels["train/0"].any()) == (["background", "pothole", "crack"], False)


def rewrite(source, change):
    (path,) = (source / "annotations").iterdir()
    content = json.loads(path.read_text("utf-8-sig"))
    change(content)
    path.write_text(json.dumps(content))


@pytest.mark.parametrize("spelling", [str, float, "{:012}".format, " {}.0".format])
def test_an_id_is_the_same_as_a_number_and_as_text(tmp_path, spelling):
    write_coco(tmp_path, [instance(spelling(19), polygon(1, 2, 4, 9), spelling(1))], images=2)
    labels = read(tmp_path)[1]
    assert np.array_equal(labels["train/1"], 2 * box(1, 2, 4, 9))
    assert not labels["train/0"].any()


def test_photos_of_one_stem_keep_their_suffixes(tmp_path):
    write_coco(tmp_path, [instance(19, polygon(1, 2, 4, 9), 1)], images=3)
    Image.new("RGB", SIZE[::-1]).save(tmp_path / "train2017" / "0.png")
    rewrite(tmp_path, lambda content: content["images"][1].update(file_name="0.png"))
    pixels = {id: np.count_nonzero(labels) for id, labels in read(tmp_path)[1].items()}
    assert pixels == {"train/0.jpg": 0, "train/0.png": 21, "train/2": 0}


@pytest.mark.parametrize(
    ("change", "cause"), [({"id": "0"}, "image id 0 twice"), ({"file_name": ".\\0.jpg"}, "image 0.jpg twice")]
)
def test_an_image_that_is_listed_twice_is_named(tmp_path, change, cause):
    rewrite(write_coco(tmp_path, [], images=2), lambda content: content["images"][1].update(change))
    with pytest.raises(InputError, match=cause):
        read(tmp_path)
