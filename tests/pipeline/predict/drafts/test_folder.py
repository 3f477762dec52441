import json
import shutil
from zipfile import ZipFile

import numpy as np
import pytest
from PIL import Image
from pycocotools.coco import COCO
from scenes import CLASSES, COLOURS, write_scenes
from scipy import ndimage
from untrained import make_model, make_photo

from scenelab import api
from scenelab.models.model import Model
from scenelab.models.saved.card import ModelCard
from scenelab.pipeline.data.datasets import Dataset
from scenelab.pipeline.predict.drafts.base import Draft
from scenelab.pipeline.predict.drafts.folder import Drafts
from scenelab.pipeline.storage.workspace import Workspace

PALETTE = [tuple(colour) for colour in COLOURS.tolist()]


def make_drafts(folder, count=6, void=False):
    for number in range(count):
        noise = ndimage.gaussian_filter(
            np.random.default_rng(number).normal(size=(3 + void, 40, 56)), (0, 3, 3)
        )
        exif = Image.Exif()
        exif[0x0112] = 6 if number == 1 else 1
        make_photo(*((56, 40) if number == 1 else (40, 56)), number).save(folder / "photo.jpg", exif=exif)
        labels = (noise.argmax(0) - void).astype(np.int16)
        yield Draft(
            f"{'site ä/' * (number == 2)}photo.{number}", (folder / "photo.jpg").read_bytes(), ".jpg", labels
        )


def stored_names(workspace, source, **options):
    ingested = api.ingest(source, "back", workspace=workspace, progress=False, **options)
    dataset = Dataset.open(workspace, f"back@{ingested.version}")
    names, images = np.array([*dataset.manifest.classes, "void"]), dataset.images(list(ingested.splits))
    return dataset, {images[n].id: names[images[n].labels] for n in range(len(images))}


@pytest.mark.parametrize("format", ["cvat", "coco", "labelme"])
@pytest.mark.parametrize("classes", [CLASSES, ["road", "Background", "väg 2"]], ids=["things", "background"])
@pytest.mark.parametrize("void", [False, True])
def test_drafts_come_back_with_their_labels_and_only_train(tmp_path, format, classes, void):
    drafts = list(make_drafts(tmp_path, void=void))
    written = Drafts.checked(Workspace.at(tmp_path / "ours"), tmp_path, format, classes, PALETTE, "")
    written.write(drafts, void)
    dataset, back = stored_names(Workspace.at(tmp_path / "theirs"), written.folder)
    names = np.array([*(name.replace("Back", "back") for name in classes), "void"])
    for draft in drafts:
        (own,) = [labels for id, labels in back.items() if id[-1] == draft.name[-1]]
        assert (own == names[draft.labels]).mean() >= (0.99 if format == "labelme" else 1)
    assert dataset.sizes() == {"train": 6}
    assert len(dataset.manifest.model_labelled["train"]) == 6


def test_pycocotools_reads_the_same_labels_and_cvat_gets_its_archive(tmp_path):
    drafts = list(make_drafts(tmp_path))
    for format in ("coco", "cvat"):
        Drafts.checked(Workspace.at(tmp_path / "ws"), tmp_path, format, CLASSES, PALETTE, "").write(drafts)
    coco = COCO(tmp_path / "drafts-coco/annotations/instances_default.json")
    assert "model-labelled" in coco.dataset["info"]["description"]
    for image, draft in zip(coco.imgs, drafts, strict=True):
        masks = [
            CLASSES.index(coco.cats[a["category_id"]]["name"]) * coco.annToMask(a)
            for a in coco.imgToAnns[image]
        ]
        assert np.array_equal(sum(masks), draft.labels)
    archived = {
        name.split("/")[0] for name in ZipFile(tmp_path / "drafts-cvat/upload-to-cvat.zip").namelist()
    }
    assert archived == {"labelmap.txt", "ImageSets", "SegmentationClass", "SegmentationObject"}


def test_corrections_are_never_replaced(tmp_path):
    def write():
        Drafts.checked(Workspace.at(tmp_path / "ws"), tmp_path, "labelme", CLASSES, PALETTE, "").write(
            make_drafts(tmp_path, 1)
        )

    write()
    write()
    content = json.loads((path := tmp_path / "drafts-labelme/photo.0.json").read_text())
    path.write_text(json.dumps(content | {"shapes": []}))
    with pytest.raises(api.InputError, match=r"photo.0.json: this file is not as scenelab wrote it"):
        write()


@pytest.fixture
def coloured(tmp_path):
    """A source whose masks hold colours, and end in `_mask`."""
    source = write_scenes(tmp_path / "plain", {"train": 5, "test": 2})
    for path in source.glob("labels/*/*"):
        folder = tmp_path / "source" / path.parent.name
        (folder / "masks").mkdir(parents=True, exist_ok=True)
        shutil.copytree(source / "images" / path.parent.name, folder / "images", dirs_exist_ok=True)
        colours = np.array([*COLOURS, *[(0, 0, 0)] * 253], np.uint8)[np.asarray(Image.open(path))]
        Image.fromarray(colours).save(folder / "masks" / f"{path.stem}_mask.png")
    classes = {
        name: "#{:02x}{:02x}{:02x}".format(*colour) for name, colour in zip(CLASSES, PALETTE, strict=True)
    }
    (tmp_path / "source/dataset.yaml").write_text(
        json.dumps({"classes": classes, "void": "#000000", "validation": 0})
    )
    return tmp_path / "source"


@pytest.fixture
def varied(trained, tmp_path):
    """A model of `scenes` whose labels have borders, without which a draft is not marked."""
    model = make_model()
    model.card = Model.load(trained.model).card.model_copy(update={"mlflow_run_id": None})
    model.card.recipe = model.card.recipe.model_copy(update={"model": model.network.config})
    (folder := tmp_path / "model").mkdir()
    model.save(folder)
    return folder


def test_a_prediction_drops_into_its_source_and_judges_only_once_it_is_corrected(
    coloured, tmp_path, varied, caplog
):
    own = {"workspace": Workspace.at(tmp_path / "ws"), "progress": False}
    card = ModelCard.read(varied / "model.json")
    api.ingest(coloured, "scenes", **own)
    card.mask_style = Dataset.open(own["workspace"], "scenes").manifest.mask_style.model_dump(mode="json")
    card.write(varied / "model.json")
    (new := tmp_path / "new").mkdir()
    for name in ("a", "b", "c"):
        make_photo(30, 40, ord(name)).save(new / f"{name}.png")
    first, again = (api.predict(varied, new, new / "out", format="source", **own) for _ in range(2))
    assert first.images == again.already_done == 3
    for name, split in zip("abc", ("train", "test", "test"), strict=True):
        shutil.copy(new / f"{name}.png", coloured / split / "images")
        mask = np.array(Image.open(new / f"out/drafts-source/{name}_mask.png"))
        mask[10:20, 10:20] *= name != "c"
        Image.fromarray(mask).save(coloured / split / f"masks/{name}_mask.png")  # unmarked, as by an editor

    checked = api.check(coloured, **own)
    (warning,) = [finding for finding in checked.warnings if "drafts" in finding.kind]
    assert sorted(case.cause.rpartition("so it ")[2] for case in warning.cases) == [
        "is left out of test.",
        "only trains.",
    ]
    dataset, back = stored_names(own["workspace"], coloured)
    assert dataset.sizes() == checked.splits == {"train": 6, "test": 3}
    (id,) = dataset.manifest.model_labelled["train"]
    assert np.array_equal(back[id], np.array(CLASSES)[np.asarray(Image.open(new / "out/a.png"))])
    api.evaluate(varied, "back", split="train", **own)
    assert "(1 model-labelled)" in caplog.text


def test_a_mask_of_scenelabs_is_known_in_any_workspace_and_a_folder_of_drafts_is_passed_over(
    tmp_path, trained
):
    source, own = write_scenes(tmp_path / "source", {"train": 4, "test": 3}), {"progress": False}
    api.predict(
        trained.model, source / "images/test", source / "out", format="coco", workspace=tmp_path / "a", **own
    )
    shutil.copy(source / "out/00.png", source / "labels/test")
    checked = api.check(source, workspace=tmp_path / "b", **own)
    assert (checked.format, checked.splits) == ("folder", {"train": 4, "test": 2})
    assert "these model-labelled drafts are not read" in str(checked)


def test_a_persons_labels_are_no_draft_for_having_its_areas(tmp_path):
    source, workspace = (
        write_scenes(tmp_path / "source", {"train": 2, "test": 2}),
        Workspace.at(tmp_path / "ws"),
    )
    given, drafts = np.zeros((2, 24, 32), np.uint8), []
    given[1, 5:9] = 1
    for name, labels in zip(("00", "01"), given, strict=True):
        Image.fromarray(labels).save(source / f"labels/test/{name}.png")
        photo = (source / f"images/test/{name}.png").read_bytes()
        drafts.append(Draft(name, photo, ".png", np.roll(labels, 1, 0).astype(np.int16)))
    Drafts.checked(workspace, tmp_path, "coco", CLASSES, PALETTE, "").write(drafts)
    assert stored_names(workspace, source)[0].sizes() == {"train": 2, "test": 2}


@pytest.mark.parametrize("orientation", [3, 6, 7])
def test_a_mask_gets_its_partners_name_and_the_sources_orientation(tmp_path, orientation):
    (source := tmp_path / "source").mkdir()
    (source / "dataset.yaml").write_text("classes: [a, b, c]\nexif: ignored\nvalidation: 0")
    (exif := Image.Exif())[0x0112] = orientation
    for number in range(4):
        make_photo(20, 30, number).save(source / f"a{number}_img.png", exif=exif)
        Image.fromarray(np.random.default_rng(number).integers(3, size=(20, 30), dtype=np.uint8)).save(
            source / f"a{number}_mask.png"
        )
    images = stored_names(workspace := Workspace.at(tmp_path / "ws"), source)[0].images(["train"])
    draft = Draft("a0_img", (source / "a0_img.png").read_bytes(), ".png", images[0].labels)
    Drafts.checked(workspace, tmp_path, "source", list("abc"), PALETTE, "back").write([draft])
    assert np.array_equal(
        *(Image.open(folder / "a0_mask.png") for folder in (source, tmp_path / "drafts-source"))
    )


def test_labels_that_are_no_masks_have_no_source_format(tmp_path):
    workspace = Workspace.at(tmp_path / "ws")
    (written := Drafts.checked(workspace, tmp_path, "coco", CLASSES, PALETTE, "")).write(
        make_drafts(tmp_path)
    )
    stored_names(workspace, written.folder)
    with pytest.raises(api.InputError, match="its labels are no masks"):
        Drafts.checked(workspace, tmp_path, "source", CLASSES, PALETTE, "back")
