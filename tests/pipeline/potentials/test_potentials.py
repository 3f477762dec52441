import runpy
from pathlib import Path
from types import SimpleNamespace

import matplotlib.cbook
import numpy as np
import pytest
import torch
from PIL import Image
from scenes import CLASSES, TINY, make_trainer, stored

from scenelab import api
from scenelab.jobs.recipes import load_recipe
from scenelab.models.errors import InputError
from scenelab.models.losses.cross_entropy import weighted_cross_entropy
from scenelab.models.model import Model
from scenelab.models.nn.crf.diagnosis import diagnose, relations
from scenelab.pipeline.context import Context
from scenelab.pipeline.evaluate.stage import EvaluateOptions, evaluate
from scenelab.pipeline.potentials.report import in_words
from scenelab.pipeline.potentials.stage import fit_potential, show_potentials
from scenelab.pipeline.storage.workspace import Workspace
from scenelab.pipeline.tracking.connection import connect
from scenelab.pipeline.train.initialization import initial_network
from scenelab.pipeline.train.loader import TrainingData
from scenelab.pipeline.train.stage import train

ADDED = [*TINY, "train.init_from=first", "train.freeze=network", "train.optimizer=adamw", "train.lr=0.01"]


@pytest.fixture(scope="module")
def added(workspace, dataset, trained):
    return train(Context(workspace), dataset, load_recipe("demo", [*ADDED, "model.crf=discrete"]), "added")


@pytest.mark.parametrize("form", ["gaussian", "discrete", "continuous"])
def test_adding_a_crf_leaves_a_trained_models_loss(dataset, trained, form):
    start, sample = Model.load(trained.model), dataset.images(["train"])[0]
    recipe = load_recipe("demo", [*ADDED, f"model.crf={form}"]).provisional()
    extended = initial_network(recipe, CLASSES, start).eval()
    image, labels = torch.tensor(np.array(sample.image)).permute(2, 0, 1)[None], torch.tensor(sample.labels)
    before, after = (
        weighted_cross_entropy(n(image), labels[None], torch.ones(3)) for n in (start.network, extended)
    )
    assert extended.crf is not None
    assert after.item() == pytest.approx(before.item(), rel=1e-5)


def test_a_frozen_network_is_what_evaluate_scores_without_the_crf(workspace, dataset, trained, added):
    alone, without, whole = (
        evaluate(Context(workspace), name, dataset, EvaluateOptions("val", crf=crf))
        for name, crf in (("first", True), ("added", False), ("added", True))
    )
    assert alone.confusion == without.confusion != whole.confusion
    assert without.report != whole.report


def test_another_network_cannot_be_frozen(trained):
    recipe = load_recipe("demo", [*ADDED, "model.crf=discrete", "model.hidden=9"]).provisional()
    with pytest.raises(InputError, match=r"set model\.hidden=8"):
        initial_network(recipe, CLASSES, Model.load(trained.model))


def test_the_page_is_written_and_logged(workspace, added):
    result = show_potentials(Context(workspace), "added")
    page = Path(result.page).read_text(encoding="utf-8")
    assert "tree, (old) &amp; &lt;b&gt;" in page
    assert CLASSES[1] not in page
    assert page.count("<img") == page.count('src="data:') == 2
    assert result.relations == []  # of so short a training
    assert "'=road" in Path(result.page).with_name("gaussians.csv").read_text()
    logged = connect(workspace).list_artifacts(added.mlflow_run_id, "potentials")
    assert "potentials/potentials.html" in {file.path for file in logged}


def test_a_model_without_a_crf_has_nothing_to_show(workspace, trained):
    with pytest.raises(InputError, match="has no CRF"):
        show_potentials(Context(workspace), "first")


def write_riders(root, flipped):
    """A rider on a horse, anywhere in a field. The colours are so noisy that the order helps."""
    rng, colours = np.random.default_rng(0), np.array([(110, 140, 110), (150, 110, 120), (130, 110, 150)])
    for kind in ("images", "labels"):
        (root / kind / "train").mkdir(parents=True)
    (root / "classes.txt").write_text("field\nrider\nhorse")
    for number in range(32):
        labels, (y, x) = np.zeros((48, 48), np.uint8), rng.integers(12, 37, 2)
        labels[y - 9 : y, x - 6 : x + 6], labels[y : y + 9, x - 8 : x + 8] = 1, 2
        photo = (colours[labels] + rng.normal(0, 25, (48, 48, 3))).clip(0, 255).astype(np.uint8)
        for kind, pixels in (("images", photo), ("labels", labels)):
            Image.fromarray(pixels[::-1] if flipped else pixels).save(root / kind / f"train/{number}.png")
    return root


@pytest.mark.parametrize("form", ["discrete", "continuous"])
@pytest.mark.parametrize("flipped", [False, True])
def test_the_order_in_the_scenes_is_learned(tmp_path, form, flipped):
    classes, images = (
        ["field", "rider", "horse"],
        stored(write_riders(tmp_path, flipped), tmp_path / "shards"),
    )
    recipe = load_recipe("demo", [f"model.crf={form}", "train.epochs=4"])
    trainer = make_trainer(recipe, TrainingData(classes, images, None))
    trainer.train()
    found = diagnose(trainer.network.crf)
    strongest = [in_words(relation, classes) for relation in relations(found.kernels, found.borders)[:3]]
    assert ("horse above rider" if flipped else "rider above horse") in strongest


def test_a_person_on_a_horse_is_named_and_a_dog_beside_a_ball_is_not(tmp_path, pytestconfig):
    riders = SimpleNamespace(**runpy.run_path(str(pytestconfig.rootpath / "benchmarks/riders.py")))
    riders.write_scenes(tmp_path / "riders", is_control=False)
    api.ingest(tmp_path / "riders", workspace=tmp_path / "workspace")
    riders.trained(tmp_path / "workspace", "riders", "discrete", seed=0)
    shown = api.show_potentials("riders-discrete-0", workspace=tmp_path / "workspace")
    assert {riders.SOUGHT} <= set(shown.relations) <= riders.TRUE
    page = Path(shown.page).read_text(encoding="utf-8")
    assert f"<td>{riders.SOUGHT}</td>" in page
    assert page.count("<img") == 3


def test_algorithm_1_reaches_its_threshold_on_the_gaussian(tmp_path):
    result = fit_potential(Context(Workspace.at(tmp_path)), "gaussian")
    assert result.continuous_mse < 0.001 < result.discrete_mse
    assert result.steps < 4000
    assert Image.open(result.figure).width > 3 * 256


@pytest.mark.slow
def test_the_continuous_form_keeps_a_photographs_detail(tmp_path):
    photo = matplotlib.cbook.get_sample_data("grace_hopper.jpg", asfileobj=False)
    result = fit_potential(Context(Workspace.at(tmp_path)), photo, steps=1000)
    assert result.continuous_mse < result.discrete_mse / 10


def test_the_tables_error_is_the_variance_within_its_cells(tmp_path):
    grey = np.random.default_rng(0).integers(256, size=(256, 256), dtype=np.uint8)
    Image.fromarray(grey).save(tmp_path / "noise.png")
    result = fit_potential(Context(Workspace.at(tmp_path)), tmp_path / "noise.png", window=8, steps=1)
    assert result.discrete_mse == pytest.approx(
        (grey / 255).reshape(8, 32, 8, 32).var((1, 3)).mean(), rel=1e-4
    )


def test_a_target_that_is_no_image_is_explained(tmp_path):
    (tmp_path / "notes.png").write_text("no picture")
    with pytest.raises(InputError, match=r"notes\.png: cannot be read as a photo \(no known picture format"):
        fit_potential(Context(Workspace.at(tmp_path)), tmp_path / "notes.png")
