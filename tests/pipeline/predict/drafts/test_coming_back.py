"""What a model has labelled is known when it comes back, and what people have labelled stays theirs."""

import json
import shutil

import numpy as np
import pytest
import rasterio
import rasterio.shutil
from contourpy import contour_generator
from PIL import Image
from pycocotools import mask as rle
from rasterio.transform import from_origin
from scenes import TINY, write_scenes
from scipy import ndimage
from untrained import make_model, make_photo

from scenelab import api
from scenelab.pipeline.data.datasets import Dataset
from scenelab.pipeline.formats.labels.palette import distinct_colours
from scenelab.pipeline.predict.drafts.base import Draft
from scenelab.pipeline.predict.drafts.folder import Drafts
from scenelab.pipeline.storage.workspace import Workspace

CLASSES = ["background", "road", "pole"]
AWKWARD = [
    "1",
    "2 5",
    "10 20 30 x",
    "x, y",
    "a #b",
    "//c",
    ";d",
    "'e'",
    "=f",
    "Class",
    "ignore",
    "väg/路",
    "-1",
]
NO_CVAT = ["a:b,c #d", "#ff0000", "title:"]


@pytest.fixture
def place(tmp_path):
    return {"workspace": Workspace.at(tmp_path / "w"), "progress": False}


def make_labels(seed):
    labels = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=(90, 120)), 7) > 0
    labels = labels.astype(np.int16)
    labels[10:80, 30:33] = labels[20:70, 90:92] = 2
    return labels


def through_polygons(labels):
    """As CVAT's import: outlines through the outermost pixels, without holes, drawn by pycocotools."""
    drawn = np.zeros_like(labels)
    for index in (1, 2):
        inside = np.pad(ndimage.binary_fill_holes(labels == index), 1).astype(float)
        for line in contour_generator(z=inside).lines(0.99):
            outline = (np.rint(line) - 1).ravel().tolist()
            drawn[rle.decode(rle.frPyObjects([outline], *labels.shape))[..., 0] > 0] = index
    return drawn


def add(source, name, photo, labels=None, suffix=".png"):
    """To the split that starts its name."""
    for kind in ("images", "labels"):
        (source / kind / name).parent.mkdir(parents=True, exist_ok=True)
    if photo:
        photo.save(source / f"images/{name}{suffix}")
    if labels is not None:
        Image.fromarray(labels.astype(np.uint8)).save(source / f"labels/{name}.png")


def new_source(folder, classes=CLASSES):
    add(folder, "train/t", make_photo(90, 120, 99), make_labels(99))
    (folder / "dataset.yaml").write_text(json.dumps({"classes": classes, "validation": 0}))
    return folder


def write_drafts(tmp_path, place, labels, format="cvat", classes=CLASSES, has_void=False):
    drafts = []
    for seed, (name, drawn) in enumerate(labels.items()):
        make_photo(*drawn.shape, seed).save(tmp_path / "photo.png")
        drafts.append(Draft(name, (tmp_path / "photo.png").read_bytes(), ".png", drawn))
    written = Drafts.checked(
        place["workspace"], tmp_path, format, classes, distinct_colours(len(classes)), ""
    )
    written.write(drafts, has_void)
    return written.folder


def judges(source, place):
    """The ids that stay in the test split."""
    api.ingest(source, "back", **place)
    dataset = Dataset.open(place["workspace"], "back")
    images = dataset.images(["test"]) if "test" in dataset.sizes() else []
    return {images[n].id for n in range(len(images))}


@pytest.mark.parametrize(
    ("suffix", "classes"), [(".png", CLASSES), (".jpg", ["background", "street", "pole"])]
)
def test_a_draft_is_known_through_polygons_and_a_correction_is_a_persons(tmp_path, place, suffix, classes):
    names = ["untouched", "patch", "new-pole", "relabelled", "traced"]
    drafts = {name: make_labels(seed) for seed, name in enumerate(names)}
    write_drafts(tmp_path, place, drafts)
    back = {name: through_polygons(labels) for name, labels in drafts.items()}
    assert 0.03 < np.mean(back["untouched"] != drafts["untouched"]) < 0.08
    back["patch"][40:50, 50:60] = 2
    back["new-pole"][10:80, 60:62] = 2
    back["relabelled"] = np.where(drafts["relabelled"] == 1, 2, back["relabelled"])
    back["traced"] = np.roll(drafts["traced"], (1, 1), (0, 1))
    source = new_source(tmp_path / "source", classes)
    for seed, name in enumerate(names):
        add(source, f"test/{name}", make_photo(90, 120, seed), back[name], suffix)
    assert judges(source, place) == set(names[1:])


def test_labels_that_were_there_first_stay_peoples_however_well_a_model_matches_them(tmp_path, place):
    source = new_source(tmp_path / "source")
    add(source, "test/a", make_photo(90, 120, 0), make_labels(0))
    api.ingest(source, "streets", **place)
    write_drafts(tmp_path, place, {"a": make_labels(0)})
    assert judges(source, place) == {"a"}


@pytest.mark.parametrize("way", ["copied", "compressed again", "in tiles", "without its note", "corrected"])
def test_a_predicted_geotiff_judges_only_once_it_is_corrected(tmp_path, place, way):
    make_model().save(tmp_path / "model")
    source = new_source(tmp_path / "source", ["c0", "c1", "c2"])
    if way == "without its note":
        api.ingest(source, "streets", **place)
    if way == "in tiles":
        (source / "dataset.yaml").write_text("classes: [c0, c1, c2]\nvalidation: 0\ntile: 150")
    add(source, "test/map", None)
    photo, mask = source / "images/test/map.tif", source / "labels/test/map.tif"
    position = {"crs": "EPSG:32610", "transform": from_origin(5e5, 4e6, 1, 1)}
    with rasterio.open(photo, "w", "GTiff", 300, 40, 3, dtype="uint8", **position) as file:
        file.write(np.moveaxis(np.asarray(make_photo(40, 300)), 2, 0))
    api.predict(tmp_path / "model", photo, tmp_path / "out", **place)
    shutil.copy(predicted := tmp_path / "out/map.tif", mask)
    if way == "compressed again":
        rasterio.shutil.copy(predicted, mask, compress="lzw")
    elif way == "without its note":
        Image.fromarray(np.asarray(Image.open(predicted))).save(mask)
    elif way == "corrected":
        with rasterio.open(mask, "r+") as file:
            file.write((file.read(window=((0, 9), (0, 9))) + 1) % 3, window=((0, 9), (0, 9)))
    assert judges(source, place) == ({"map"} if way == "corrected" else set())


def test_a_draft_is_known_in_the_tiles_of_its_photo(tmp_path, place):
    write_drafts(tmp_path, place, {"a": make_labels(0)})
    add(source := new_source(tmp_path / "source"), "test/a", make_photo(90, 120, 0), suffix=".tif")
    Image.fromarray(make_labels(0).astype(np.uint8)).save(source / "labels/test/a.tif")
    (source / "dataset.yaml").write_text(json.dumps({"classes": CLASSES, "validation": 0, "tile": 64}))
    assert judges(source, place) == set()


def test_a_drafts_tiff_is_known_in_any_workspace(tmp_path, place):
    source = new_source(tmp_path / "source")
    Image.open(mask := source / "labels/train/t.png").save(mask.with_suffix(".tif"))
    mask.unlink()
    api.ingest(source, "streets", workspace=(other := Workspace.at(tmp_path / "other")), progress=False)
    add(source, "test/a", make_photo(90, 120, 0))
    draft = Draft("a", (source / "images/test/a.png").read_bytes(), ".png", make_labels(0))
    Drafts.checked(other, tmp_path, "source", CLASSES, distinct_colours(3), "streets").write([draft])
    shutil.copy(tmp_path / "drafts-source/a.tif", source / "labels/test")
    assert judges(source, place) == set()


def test_a_released_record_of_drafts_still_knows_them(tmp_path, place):
    folder = write_drafts(tmp_path, {"workspace": Workspace.at(tmp_path / "other")}, {"a": make_labels(0)})
    released = {"format_version": 1, "marks": ["58324d631895b88b57d7ab2e"], "files": {}}
    (folder / ".model-labelled.json").write_text(json.dumps(released))
    Image.open(path := folder / "SegmentationClass/a.png").save(path)  # without its note
    api.ingest(folder, "back", **place)
    assert Dataset.open(place["workspace"], "back").manifest.model_labelled == {"train": ["a"]}


@pytest.mark.parametrize("format", ["cvat", "coco", "labelme"])
@pytest.mark.parametrize("first", ["background", "0"])
def test_awkward_class_names_come_back(tmp_path, place, format, first):
    classes = [first, *AWKWARD, *NO_CVAT * (format != "cvat")]
    labels = np.arange(-1, len(classes), dtype=np.int16).repeat(4)[None].repeat(20, 0)
    api.ingest(write_drafts(tmp_path, place, {"a b#1": labels}, format, classes, True), "back", **place)
    dataset = Dataset.open(place["workspace"], "back")
    assert dataset.manifest.classes == classes
    assert np.array_equal(dataset.images(["train"])[0].labels, labels)
    assert len(dataset.manifest.model_labelled["train"]) == 1


@pytest.mark.parametrize(("format", "name"), [("cvat", "a:b"), ("cvat", "a\nb"), ("labelme", "a\nb")])
def test_a_name_that_a_format_cannot_hold_is_refused_before_any_work(tmp_path, place, format, name):
    with pytest.raises(api.InputError, match="--format coco"):
        Drafts.checked(place["workspace"], tmp_path, format, ["x", name], distinct_colours(2), "")


def test_drafts_for_cvat_come_with_the_exact_way_in(tmp_path, place, caplog):
    write_drafts(tmp_path, place, {"a": make_labels(0)})
    assert "--format coco" in caplog.text


def test_a_model_writes_its_own_datas_values_whatever_the_name_means_later(tmp_path, place):
    for city, first in (("berlin", 10), ("munich", 20)):
        source = write_scenes(tmp_path / city / "data", {"train": 4})
        for path in source.glob("labels/*/*"):
            Image.open(path).point(lambda value, first=first: min(value + first, 255)).save(path)
        values = {name: first + index for index, name in enumerate("abc")}
        (source / "dataset.yaml").write_text(json.dumps({"classes": values, "validation": 0}))
        api.ingest(source, "data", **place)
        if city == "berlin":
            model = api.train("data", "berlin", recipe="demo", settings=TINY, **place).model
    for workspace in (place["workspace"], tmp_path / "without the version"):
        api.predict(
            model, source / "images/train/00.png", tmp_path / "out", format="source", workspace=workspace
        )
        labels, mask = (np.asarray(Image.open(tmp_path / f"out/{n}.png")) for n in ("00", "drafts-source/00"))
        assert np.array_equal(mask, labels + 10)
