import csv
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from scenes import CLASSES, COLOURS
from scipy import ndimage

from scenelab import api
from scenelab.pipeline.data.folds import folds_of
from scenelab.pipeline.data.photo_index import IndexedPhoto, PhotoIdentity
from scenelab.pipeline.labels.audit.doubts import Evidence, UsualErrors
from scenelab.pipeline.labels.audit.probe import Cells, Probe

FAULTS = {
    "00": "an object left out",
    "01": "two classes swapped",
    "02": "a shifted or turned mask",
    "03": "a shifted or turned mask",
    "04": "another photo's mask",
}
DEMO = {"recipe": "demo", "settings": ["data.scale=2"], "progress": False}


def scene(seed):
    noise = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=(3, 48, 64)), (0, 5, 5))
    return noise.argmax(0).astype(np.uint8)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("audit")
    for kind in ("images", "labels"):
        (folder / "photos" / kind / "train").mkdir(parents=True)
    (folder / "photos/classes.txt").write_text("\n".join(CLASSES))
    for number in range(40):
        labels = scene(number)
        wrong = [
            np.where(labels == 2, 0, labels),
            np.uint8([1, 0, 2])[labels],
            labels[:, ::-1],
            np.roll(labels, 8, 1),
            scene(99),
        ]
        for kind, pixels in (
            ("images", COLOURS[labels]),
            ("labels", wrong[number] if number < 5 else labels),
        ):
            Image.fromarray(pixels.astype(np.uint8)).save(folder / "photos" / kind / f"train/{number:02}.png")
    api.ingest(folder / "photos", workspace=folder / "workspace", progress=False)
    return folder


@pytest.fixture(scope="module")
def result(folder):
    return api.audit("photos", top=5, format="source", out=folder, workspace=folder / "workspace", **DEMO)


def test_planted_faults_come_first_with_their_causes(result):
    assert {image.id: image.cause for image in result.images[:5]} == FAULTS
    assert result.images[4].score > 3 * result.images[5].score


@pytest.mark.parametrize(("explained", "score"), [(-0.5, 0), (0, 0), (0.5, 0.05), (1, 0.1)])
def test_a_usual_confusion_counts_as_far_as_a_moved_mask_explains_it(explained, score):
    usual = Evidence(np.array([[0, 0], [0, 1]]), np.array([0.8, 0.2]), np.array([0, 0.1]), ("", 0))
    finding = UsualErrors([usual] * 1000, CLASSES).finding(usual._replace(moved=("shifted", explained)))
    assert finding.score == pytest.approx(score, abs=1e-4)


def test_the_page_keeps_names_as_text_and_the_table_has_every_score(result):
    page = Path(result.page).read_text()
    assert ("tree, (old) &amp; &lt;b&gt;" in page, "(old) & <b>" in page, page.count("<img")) == (
        True,
        False,
        20,
    )
    with Path(result.page).with_name("scores.csv").open() as file:
        assert [(row["id"], float(row["score"])) for row in csv.DictReader(file)] == [
            (i.id, i.score) for i in result.images
        ]


def test_its_drafts_are_nearer_the_truth_and_the_source_is_untouched(result, folder):
    for id in FAULTS:
        given, draft = (
            np.asarray(Image.open(folder / labels / f"train/{id}.png"))
            for labels in ("photos/labels", "drafts-source")
        )
        assert (draft != scene(int(id))).mean() < (given != scene(int(id))).mean() / 2


def test_a_fold_never_trains_on_its_own_images():
    features = torch.eye(4).repeat(30, 1).half()
    drawn = [Cells(features, features.roll(fold, 1)) for fold in range(2)]
    probe = Probe.trained(drawn, np.array([0, 1]))
    for fold in range(2):
        seen = probe.probabilities(Cells(features.float()[None], features), fold)[0].argmax(1)
        assert torch.equal(seen, drawn[1 - fold].shares.argmax(1))


def test_groups_and_near_duplicates_stay_in_one_fold():
    looks = [np.random.default_rng(n).bytes(18).hex() for n in (*range(19), 18)]
    photos = [
        IndexedPhoto(PhotoIdentity(str(n), looks[n]), group="site" if n < 4 else None) for n in range(20)
    ]
    folds = folds_of(photos, 5)
    assert (len(set(folds[:4])), folds[18], np.bincount(folds).tolist()) == (1, folds[19], [4] * 5)


def test_one_image_cannot_be_audited(folder, tmp_path):
    (tmp_path / "dataset.yaml").write_text(f"exclude: {[f'{n:02}' for n in range(1, 40)]}")
    api.ingest(
        folder / "photos", dataset_yaml=tmp_path / "dataset.yaml", workspace=tmp_path / "ws", progress=False
    )
    with pytest.raises(api.InputError, match="no two of the labelled images are independent"):
        api.audit("photos", workspace=tmp_path / "ws", **DEMO)


def test_drafts_never_take_the_place_of_labels_that_they_equal_or_cannot_spell(folder, tmp_path):
    place = {"workspace": folder / "workspace", "progress": False}
    api.audit("photos", format="source", out=tmp_path, **DEMO | place)
    assert not [
        finding for finding in api.check(folder / "photos", **place).warnings if "drafts" in finding.kind
    ]
    (tmp_path / "merged.yaml").write_text("merge: {both: [sky, =road]}")
    api.ingest(folder / "photos", "merged", dataset_yaml=tmp_path / "merged.yaml", **place)
    with pytest.raises(api.InputError, match="a draft would lose the difference"):
        api.audit("merged", format="source", out=tmp_path, **DEMO | place)
    with pytest.raises(api.InputError, match="its features would take"):
        api.audit("photos", recipe="demo", settings="execution.max_feature_gb=1e-6", **place)
