"""The time estimate, on a clock that gives each timed piece of work one second."""

import re
from itertools import count

import pytest
import torch
from scenes import CLASSES, TINY
from untrained import SMALL_DEFAULT

from scenelab.jobs.recipes import load_recipe
from scenelab.pipeline.compute.rehearsal import Rehearsal
from scenelab.pipeline.embed import embed
from scenelab.pipeline.train import train, training_data
from scenelab.pipeline.training.features import View, feature_store
from scenelab.pipeline.training.initialization import initial_network
from scenelab.pipeline.training.phases import phases

RECIPE = load_recipe("default", changes=SMALL_DEFAULT | {"data.zoom": [1, 1], "train.seed": 11})
STEP = 1.5  # with half a second for its images
SIZES = 0.1  # the timed image is this much larger than the mean one


@pytest.fixture
def rehearsal(dataset, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    monkeypatch.setattr("scenelab.pipeline.compute.rehearsal.monotonic", count().__next__)
    return Rehearsal(initial_network(RECIPE, CLASSES).eval(), dataset, training_data(dataset, RECIPE))


def test_it_covers_the_missing_features_both_phases_their_validations_and_the_evaluation(rehearsal):
    before = torch.get_rng_state()
    whole = {"storing features": 2 * 9 + 3, "training": 4 * (3 * STEP + 3), "evaluation": 11}
    assert rehearsal.forecast(RECIPE, {}, 11) == pytest.approx(whole, rel=SIZES)
    assert torch.equal(torch.get_rng_state(), before)

    store = feature_store(rehearsal.dataset, rehearsal.network, phases(RECIPE)[0].cut, on_gpus=False)
    embed(store, rehearsal.network, rehearsal.data.train, [View(2)])
    rest = {"storing features": 9 + 3, "training": 2 * (3 * STEP + 3), "evaluation": 0}
    assert rehearsal.forecast(RECIPE, {"Training the head": 2}, 0) == pytest.approx(rest, rel=SIZES)


def test_a_budget_bounds_all_but_each_phases_last_validation(rehearsal):
    recipe = RECIPE.changed({"train.max_minutes": 1, "train.head_epochs": 100, "train.epochs": 100})
    assert rehearsal.forecast(recipe, {}, 0)["training"] == pytest.approx(60 + 2 * 3, abs=6 * SIZES)


def test_a_long_training_says_it_and_is_the_same_training(workspace, dataset, trained, monkeypatch, caplog):
    monkeypatch.setattr("scenelab.pipeline.compute.rehearsal.LEAST_PIXELS", 0)
    result = train(workspace, dataset, load_recipe("demo", TINY), "rehearsed", then_evaluated=11)
    assert re.search(r"Estimated time: \d+ s \(training \d+ s, evaluation \d+ s\)", caplog.text)
    assert result.losses == trained.losses
