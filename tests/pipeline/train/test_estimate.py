"""The time estimate, on a clock that gives each timed piece of work one second."""

import re
from dataclasses import replace
from itertools import count

import pytest
import torch
from scenes import CLASSES, TINY
from untrained import SMALL_DEFAULT

from scenelab.jobs.recipes import load_recipe
from scenelab.pipeline.context import Context
from scenelab.pipeline.features.embed import embed
from scenelab.pipeline.features.store import View, feature_store
from scenelab.pipeline.tracking.history import Epoch
from scenelab.pipeline.tracking.run_folder import RunFolder
from scenelab.pipeline.train.checkpoint import Checkpoint, CheckpointState
from scenelab.pipeline.train.estimate import Rehearsal
from scenelab.pipeline.train.initialization import initial_network
from scenelab.pipeline.train.loader import TrainingData
from scenelab.pipeline.train.phases import open_phases
from scenelab.pipeline.train.stage import TrainOptions, train

SETTINGS = {"data.zoom": [1, 1], "data.views": 2, "train.seed": 11}
SETTINGS |= {"model.crf": "discrete", "train.crf_epochs": 2, "train.freeze": "encoder"}
RECIPE = load_recipe("default", changes=SMALL_DEFAULT | SETTINGS).provisional()
STEP = 1.5  # with half a second for its images
SIZES = 0.1  # the timed image is this much larger than the mean one


def after(phase, epochs, **values):
    """The phase with a checkpoint."""
    history = [Epoch(number=n + 1, loss=1, lr=0, images_per_second=1, **values) for n in range(epochs)]
    state = CheckpointState(history=history, scaler={})
    return replace(phase, saved=Checkpoint(phase.checkpoints.folder, state, {}, {}))


@pytest.fixture
def rehearsal(dataset, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    monkeypatch.setattr("scenelab.pipeline.train.estimate.monotonic", count().__next__)
    network = initial_network(RECIPE, CLASSES)
    store = feature_store(dataset, network, RECIPE, on_gpus=False)
    return Rehearsal(network, RECIPE, replace(TrainingData.of(dataset, RECIPE.data), features=store))


def test_it_covers_the_missing_features_both_phases_their_validations_and_the_evaluation(
    rehearsal, workspace, tmp_path
):
    before, (network, crf) = torch.get_rng_state(), open_phases(RECIPE, RunFolder(tmp_path))
    whole = {"storing features": 2 * 9 + 3, "training": 4 * 3 * STEP + 3 * 3, "evaluation": 11}
    assert rehearsal.estimate([network, crf], 11) == pytest.approx(whole, rel=SIZES)
    assert torch.equal(torch.get_rng_state(), before)

    context = Context(workspace)
    embed(context, context.executor(), rehearsal.store, rehearsal.network, rehearsal.data.train, [View(2)])
    rest = {"storing features": 9 + 3, "training": 2 * 3 * STEP + 3, "evaluation": 0}
    assert rehearsal.estimate([after(network, 2), crf], 0) == pytest.approx(rest, rel=SIZES)


def test_a_budget_bounds_all_but_each_phases_last_validation(rehearsal, tmp_path):
    recipe = RECIPE.changed({"train.max_minutes": 1, "train.epochs": 100, "train.crf_epochs": 100})
    network, crf = open_phases(recipe, RunFolder(tmp_path))
    assert rehearsal.estimate([network, crf], 0)["training"] == pytest.approx(60 + 2 * 3, abs=6 * SIZES)
    begun = [after(network, 1, elapsed_seconds=24, out_of_time=True), after(crf, 1, elapsed_seconds=6)]
    assert rehearsal.estimate(begun, 0)["training"] == pytest.approx(30 + 3, abs=3 * SIZES)


def test_a_long_training_says_it_and_is_the_same_training(workspace, dataset, monkeypatch, caplog):
    recipe = load_recipe("demo", [*TINY, "train.freeze=encoder", "train.frozen_features=stored"])
    short = train(Context(workspace), dataset, recipe, "unrehearsed")
    assert "Estimated time" not in caplog.text
    monkeypatch.setattr("scenelab.pipeline.train.estimate.MIN_PIXELS", 0)
    result = train(Context(workspace), dataset, recipe, "rehearsed", TrainOptions(then_evaluated=11))
    assert re.search(r"Estimated time: \d+ s \(training \d+ s, evaluation \d+ s\)", caplog.text)
    assert result.losses == short.losses
