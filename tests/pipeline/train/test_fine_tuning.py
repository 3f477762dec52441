"""A transformer's top blocks are fine-tuned on the stored features of its lower ones."""

import shutil
from pathlib import Path

import pytest
import torch
from scenes import CLASSES
from untrained import SMALL_DEFAULT

from scenelab.jobs.recipes import load_recipe
from scenelab.models.model import Model
from scenelab.pipeline.context import Context
from scenelab.pipeline.evaluate.stage import EvaluateOptions, evaluate, stored_evaluation
from scenelab.pipeline.train.initialization import initial_network, takes_head
from scenelab.pipeline.train.stage import train

RECIPE = load_recipe("default", changes=SMALL_DEFAULT | {"train.seed": 7})


def train_with_progress(workspace, dataset, recipe, name):
    """Returns the result, and the totals with which storing features began."""
    reports = []
    result = train(Context(workspace, progress=lambda *report: reports.append(report)), dataset, recipe, name)
    return result, [total for stage, done, total, _ in reports if (stage, done) == ("Storing features", 0)]


@pytest.fixture(scope="module")
def tuned(workspace, dataset):
    return train_with_progress(workspace, dataset, RECIPE, "tuned")


def test_only_the_top_blocks_change(tuned):
    first = initial_network(RECIPE.provisional(), CLASSES).state_dict()
    weights = Model.load(tuned[0].model).network.state_dict()
    names = [f"backbone.encoder.blocks.{n}.mlp.fc1.weight" for n in range(6)] + ["decoder.scores4.weight"]
    assert [torch.equal(weights[name], first[name]) for name in names] == [True] * 4 + [False] * 3


def test_each_photo_passes_the_frozen_blocks_once(tuned):
    assert tuned[1] == [9, 3]


def test_a_study_scores_from_features_what_evaluate_scores_from_photos(
    workspace, dataset, tuned, monkeypatch
):
    from_photos, unaided, label = (
        evaluate(Context(workspace), "tuned", dataset, EvaluateOptions()),
        [],
        Model.label,
    )

    def watched(*given, frozen, **options):
        unaided.append(frozen is None)
        return label(*given, frozen=frozen, **options)

    shutil.rmtree(Path(from_photos.report).parent)
    monkeypatch.setattr(Model, "label", watched)
    from_features = evaluate(Context(workspace), "tuned", dataset, EvaluateOptions(from_features=True))
    ours, theirs = torch.tensor(from_features.confusion), torch.tensor(from_photos.confusion)
    assert (ours - theirs).abs().sum() / 2 <= 0.001 * theirs.sum()
    assert (sum(unaided), from_features.images) == (5, 11)
    assert stored_evaluation(Context(workspace), Path(tuned[0].model), dataset, "test").seconds_per_image > 0


def test_a_run_from_a_trained_model_stores_nothing_new(workspace, dataset, tuned):
    recipe = RECIPE.changed({"train.init_from": "tuned", "train.epochs": 1})
    result, embedded = train_with_progress(workspace, dataset, recipe, "tuned-further")
    assert (len(result.losses), embedded) == (1, [])
    wider, start = (
        initial_network(RECIPE.changed({"model.features": 24}).provisional(), CLASSES),
        Model.load(result.model),
    )
    assert not takes_head(wider, start, CLASSES)
    assert not takes_head(start.network, start, CLASSES[::-1])
