"""The time estimate, on a clock that gives each timed piece of work one second."""

import re
from itertools import count

import pytest
import torch
from scenes import CLASSES, TINY
from untrained import SMALL_DEFAULT

from scenelab.jobs.recipes import load_recipe
from scenelab.pipeline.context import Context
from scenelab.pipeline.features.cache import View, feature_store
from scenelab.pipeline.features.embed import embed
from scenelab.pipeline.tracking.history import Epoch
from scenelab.pipeline.train.initialization import initial_network
from scenelab.pipeline.train.phases import phases
from scenelab.pipeline.train.rehearsal import Rehearsal
from scenelab.pipeline.train.stage import TrainOptions, train, training_data

RECIPE = load_recipe(
    "default", changes=SMALL_DEFAULT | {"data.zoom": [1, 1], "data.views": 2, "train.seed": 11}
)
STEP = 1.5  # with half a second for its images
SIZES = 0.1  # the timed image is this much larger than the mean one


def epochs(count, **last):
    return [Epoch(number=n + 1, loss=1, lr=0, images_per_second=1, **last) for n in range(count)]


@pytest.fixture
def rehearsal(dataset, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    monkeypatch.setattr("scenelab.pipeline.train.rehearsal.monotonic", count().__next__)
    return Rehearsal(initial_network(RECIPE, CLASSES).eval(), dataset, training_data(dataset, RECIPE))


def test_it_covers_the_missing_features_both_phases_their_validations_and_the_evaluation(rehearsal):
    before = torch.get_rng_state()
    whole = {"storing features": 2 * 9 + 3, "training": 4 * (3 * STEP + 3), "evaluation": 11}
    assert rehearsal.forecast(RECIPE, {}, 11) == pytest.approx(whole, rel=SIZES)
    assert torch.equal(torch.get_rng_state(), before)

    store = feature_store(rehearsal.dataset, rehearsal.network, phases(RECIPE)[0].cut, on_gpus=False)
    embed(store, rehearsal.network, rehearsal.data.train, [View(2)])
    rest = {"storing features": 9 + 3, "training": 2 * (3 * STEP + 3), "evaluation": 0}
    assert rehearsal.forecast(RECIPE, {"Training the head": epochs(2)}, 0) == pytest.approx(rest, rel=SIZES)


def test_a_budget_bounds_all_but_each_phases_last_validation(rehearsal):
    recipe = RECIPE.changed({"train.max_minutes": 1, "train.head_epochs": 100, "train.epochs": 100})
    assert rehearsal.forecast(recipe, {}, 0)["training"] == pytest.approx(60 + 2 * 3, abs=6 * SIZES)
    done = {
        "Training the head": epochs(1, elapsed_seconds=24, out_of_time=True),
        "Fine-tuning": epochs(1, elapsed_seconds=6),
    }
    assert rehearsal.forecast(recipe, done, 0)["training"] == pytest.approx(30 + 3, abs=3 * SIZES)


def test_a_cut_that_the_head_does_not_read_takes_a_second_pass(rehearsal):
    at_a_tap, below = (RECIPE.changed({"train.frozen_blocks": n, "data.scale": 3}) for n in (4, 2))
    assert rehearsal.storing_seconds(below) == 2 * rehearsal.storing_seconds(at_a_tap) > 0


def test_a_long_training_says_it_and_is_the_same_training(workspace, dataset, monkeypatch, caplog):
    recipe = load_recipe("demo", [*TINY, "train.freeze=encoder", "train.frozen_features=stored"])
    short = train(Context(workspace), dataset, recipe, "unrehearsed")
    assert "Estimated time" not in caplog.text
    monkeypatch.setattr("scenelab.pipeline.train.rehearsal.LEAST_PIXELS", 0)
    result = train(Context(workspace), dataset, recipe, "rehearsed", TrainOptions(then_evaluated=11))
    assert re.search(r"Estimated time: \d+ s \(training \d+ s, evaluation \d+ s\)", caplog.text)
    assert result.losses == short.losses
