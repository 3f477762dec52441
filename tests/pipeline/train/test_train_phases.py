"""The head trains on stored features, and then the top blocks are fine-tuned from the same files."""

import shutil
from pathlib import Path
from unittest.mock import patch

import pytest
import torch
from safetensors.torch import load_file
from scenes import CLASSES
from untrained import SMALL_DEFAULT

from scenelab.jobs.recipes import load_recipe
from scenelab.models.model import Model
from scenelab.pipeline.compute.resources import Resources
from scenelab.pipeline.context import Context
from scenelab.pipeline.evaluate.stage import EvaluateOptions, evaluate, stored_evaluation
from scenelab.pipeline.tracking.connection import connect
from scenelab.pipeline.tracking.run_folder import RunFolder
from scenelab.pipeline.train.checkpoint import Checkpoints
from scenelab.pipeline.train.initialization import initial_network, takes_head
from scenelab.pipeline.train.stage import TrainOptions, train

RECIPE = load_recipe("default", changes=SMALL_DEFAULT | {"train.seed": 7})


@pytest.fixture(scope="module")
def both(workspace, dataset):
    steps, embedded = [], []
    with patch.object(RunFolder, "drop_checkpoints"):
        result = train(
            Context(workspace, Resources(workers=None)),
            dataset,
            RECIPE,
            "phases",
            TrainOptions(on_step=steps.append, on_embedded=lambda *n: embedded.append(n)),
        )
    return result, steps, embedded


def test_the_top_blocks_change_only_in_the_second_phase(workspace, both):
    folder, first = RunFolder(workspace.run("phases")), initial_network(RECIPE, CLASSES).state_dict()
    names = [f"backbone.encoder.blocks.{n}.mlp.fc1.weight" for n in range(6)] + ["decoder.scores4.weight"]
    for stage, kept in (("Training the head", 6), ("Fine-tuning", 4)):
        weights = Checkpoints(folder.checkpoints_of(stage)).newest().weights
        assert [torch.equal(weights[name], first[name]) for name in names] == [True] * kept + [False] * (
            7 - kept
        )


def test_each_photo_passes_the_backbone_once_for_both_phases(both):
    assert [total for done, total in both[2] if not done] == [9, 3]


def test_the_phases_have_one_history(workspace, both):
    result, steps, _ = both
    points = connect(workspace).get_metric_history(result.mlflow_run_id, "train/loss")
    assert [(point.step, point.value) for point in points] == list(enumerate(result.losses, 1))
    assert [point.epoch for point in Model.load(result.model).card.curve] == [1, 2, 3, 4]
    assert [step.stage for step in steps if step.done == step.total] == ["Training the head", "Fine-tuning"]
    shares = [step.share() for step in steps]
    assert (sorted(shares), shares[-1]) == (shares, 1)


def test_a_run_that_is_interrupted_in_each_phase_ends_with_the_same_model(workspace, dataset, both):
    recipe = RECIPE.changed({"execution.checkpoint_minutes": 0})
    for stage in ("Training the head", "Fine-tuning"):

        def interrupt(step, stage=stage):
            if (step.stage, step.done) == (stage, step.total):
                raise KeyboardInterrupt

        with pytest.raises(KeyboardInterrupt):
            train(Context(workspace), dataset, recipe, "phases-resumed", TrainOptions(on_step=interrupt))
        assert RunFolder(workspace.run("phases-resumed")).has_progress()
    resumed = train(Context(workspace), dataset, recipe, "phases-resumed")
    assert (resumed.resumed_from_epoch, resumed.losses) == (3, both[0].losses)
    ours, theirs = (load_file(Path(result.model, "model.safetensors")) for result in (resumed, both[0]))
    torch.testing.assert_close(ours, theirs, atol=0, rtol=0)


def test_a_study_scores_from_features_what_evaluate_scores_from_photos(workspace, dataset, both, monkeypatch):
    from_photos, unaided, label = (
        evaluate(Context(workspace), "phases", dataset, EvaluateOptions()),
        [],
        Model.label,
    )

    def watched(*given, frozen, **options):
        unaided.append(frozen is None)
        return label(*given, frozen=frozen, **options)

    shutil.rmtree(Path(from_photos.report).parent)
    monkeypatch.setattr(Model, "label", watched)
    from_features = evaluate(Context(workspace), "phases", dataset, EvaluateOptions(from_features=True))
    ours, theirs = torch.tensor(from_features.confusion), torch.tensor(from_photos.confusion)
    assert (ours - theirs).abs().sum() / 2 <= 0.001 * theirs.sum()
    assert (sum(unaided), from_features.images) == (5, 11)
    assert stored_evaluation(Context(workspace), Path(both[0].model), dataset, "test").seconds_per_image > 0


def test_a_run_from_a_trained_head_only_fine_tunes_and_stores_nothing_new(workspace, dataset, both):
    embedded, settings = [], {"train.init_from": "phases", "train.head_epochs": "auto", "train.epochs": 1}
    result = train(
        Context(workspace),
        dataset,
        RECIPE.changed(settings),
        "phases-on",
        TrainOptions(on_embedded=lambda *n: embedded.append(n)),
    )
    assert (len(result.losses), embedded) == (1, [])
    wider, start = initial_network(RECIPE.changed({"model.features": 24}), CLASSES), Model.load(result.model)
    assert not takes_head(wider, start, CLASSES)
    assert not takes_head(start.network, start, CLASSES[::-1])
