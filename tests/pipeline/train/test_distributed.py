"""Two DDP workers make the updates that one process makes."""

import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch
from ddp import train_on_two_workers
from scenes import CLASSES, TINY, make_trainer

from scenelab.jobs.recipes import load_recipe
from scenelab.models.model import Model
from scenelab.pipeline.context import Context
from scenelab.pipeline.features.cache import ArrayCache
from scenelab.pipeline.features.store import feature_store
from scenelab.pipeline.features.teacher import SoftLabelStore, Teacher
from scenelab.pipeline.train.checkpoint import Checkpoints
from scenelab.pipeline.train.initialization import initial_network
from scenelab.pipeline.train.loader import TrainingData
from scenelab.pipeline.train.stage import train
from scenelab.pipeline.train.trainer import TrainingJob

STORED = ["train.freeze=encoder", "train.frozen_features=stored", "data.crop=16"]
ON_TIME = [
    "model.backbone=test_vit",
    "model.any_size=true",
    "model.pretrained=false",
    "train.frozen_blocks=2",
]
LIKE_QUICK = [
    "model={backbone: test_vit, any_size: true, pretrained: false, features: 16}",
    "model={upsampling: guided, detail_backbone: plain, sweeps: true}",
    "data={crop: 32, scale: 2, turns: true, views: 1, splice: 0.7}",
    "loss={weighting: none, iou: 1, iou_over: batch, pixel_step: 2}",
]
UNEVEN = ["model.context=conv", "data.splice=1", "loss={iou: 1, iou_over: batch}"]
WITH_UNUSED = [
    "model={backbone: test_efficientnet, pretrained: false, upsampling: skips, finest: 2}",
    "data.crop=16",
    "loss.on_cells=true",
]
RECIPES = {
    "discrete": load_recipe("demo", [*TINY, "model.crf=discrete", "loss.weighting=none"]),
    "continuous": load_recipe("demo", [*TINY, "model.crf=continuous", "loss.weighting=none"]),
    "stored": load_recipe("demo", [*TINY, *STORED, "loss.weighting=none"]),
    "taught": load_recipe("demo", [*TINY, *STORED, "loss.weighting=none", "train.teacher=stored"]),
    "quick": load_recipe("demo", [*TINY, *STORED, *LIKE_QUICK, "train.epochs=2"]),
    "uneven": load_recipe("demo", [*TINY, *UNEVEN]),
    "unused": load_recipe("demo", [*TINY, *WITH_UNUSED, "train.epochs=1", "train.lr=0.002"]),
    "on time": load_recipe("default", [*ON_TIME, "train.epochs=100000", "train.max_minutes=0.02"]),
}


@pytest.fixture(scope="module")
def on_stored_features(workspace, dataset):
    return train(Context(workspace), dataset, RECIPES["stored"], "stored")


@pytest.fixture(scope="module")
def taught(workspace, dataset, on_stored_features):
    result = train(Context(workspace), dataset, RECIPES["taught"], "taught")
    key = Teacher.of(workspace, "stored", dataset).key
    return result, SoftLabelStore(ArrayCache(dataset.folder / "features" / key))


@pytest.fixture(scope="module")
def like_quick(workspace, dataset):
    return train(Context(workspace), dataset, RECIPES["quick"], "like quick")


@pytest.fixture(scope="module")
def on_two(dataset, taught, like_quick, tmp_path_factory):
    folder, jobs = tmp_path_factory.mktemp("ddp"), []
    recipes = RECIPES | {"own": load_recipe("demo", [*TINY, *UNEVEN, "model.context=moody:Moody"])}
    for name, asked in recipes.items():
        recipe = asked.provisional()
        data, network = TrainingData.of(dataset, recipe.data), initial_network(recipe, CLASSES)
        if name in ("stored", "taught", "quick"):
            store = feature_store(dataset, network, recipe, on_gpus=False)
            data = replace(data, features=store, teacher=taught[1] if name == "taught" else None)
        jobs.append(TrainingJob(recipe, data, [1.0] * len(CLASSES), network, Checkpoints(folder / name)))
    return dict(zip(recipes, train_on_two_workers(jobs, folder), strict=True))


@pytest.mark.parametrize("form", ["discrete", "continuous"])
def test_two_workers_train_a_crf_as_one_process_does_and_it_loads_again(workspace, dataset, on_two, form):
    alone = train(Context(workspace), dataset, RECIPES[form], form)
    assert alone.losses[-1] < alone.losses[0]
    image = torch.tensor(np.array(dataset.images(["test"])[0].image)).permute(2, 0, 1)[None]
    scores = (network := Model.load(alone.model).network)(image)
    network.load_state_dict(on_two[form].weights)
    torch.testing.assert_close(network(image), scores, atol=1e-4, rtol=0)
    assert (scores - Model.load(alone.model, crf=False).network(image).log_softmax(1)).abs().max() > 0.01


def test_two_workers_stop_together_when_the_time_is_up(on_two):
    last = on_two["on time"].state.history[-1]
    assert (last.workers, last.out_of_time, bool(last.validation)) == (2, True, True)


def test_two_workers_train_on_stored_features_as_one_process_does(on_stored_features, on_two):
    alone = dict(Model.load(on_stored_features.model).network.state_dict())
    torch.testing.assert_close(on_two["stored"].weights, alone, atol=1e-6, rtol=0, check_stride=False)


def test_batch_statistics_splicing_and_the_pooled_iou_are_those_of_one_process(like_quick, on_two):
    """The last of each epoch's batches has one image, so the second worker only stands in."""
    assert [epoch.loss for epoch in on_two["quick"].state.history] == pytest.approx(
        like_quick.losses, rel=1e-5
    )
    alone = dict(Model.load(like_quick.model).network.state_dict())
    torch.testing.assert_close(on_two["quick"].weights, alone, atol=1e-4, rtol=0, check_stride=False)


def test_a_timm_network_with_an_unused_deconvolution_trains_as_in_one_process(dataset, on_two, tmp_path):
    recipe = RECIPES["unused"]
    trainer = make_trainer(recipe, TrainingData.of(dataset, recipe.data), checkpoints=Checkpoints(tmp_path))
    trainer.train()
    alone = dict(trainer.network.state_dict())
    torch.testing.assert_close(on_two["unused"].weights, alone, atol=3e-4, rtol=0, check_stride=False)
    assert trainer.network.deconvolution.weight.grad is None


@pytest.mark.parametrize("name", ["uneven", "own"])
def test_workers_that_make_different_passes_or_run_different_layers_do_not_hang(on_two, name):
    first, _, last = on_two[name].state.history
    assert last.loss < first.loss


def test_two_workers_learn_from_a_teacher_as_one_process_does(on_stored_features, taught, on_two):
    alone = dict(Model.load(taught[0].model).network.state_dict())
    torch.testing.assert_close(on_two["taught"].weights, alone, atol=1e-6, rtol=0, check_stride=False)
    assert taught[0].losses != on_stored_features.losses


def test_a_training_on_stored_features_resumes_exactly_even_after_they_are_deleted(
    workspace, dataset, on_stored_features, on_two
):
    def stop(stage, done, total, detail):
        if detail.startswith("epoch 3/"):
            raise KeyboardInterrupt

    recipe = RECIPES["stored"].changed({"execution.checkpoint_minutes": 0})
    with pytest.raises(KeyboardInterrupt):
        train(Context(workspace, progress=stop), dataset, recipe, "stored and stopped")
    shutil.rmtree(dataset.folder / "features")
    resumed = train(Context(workspace), dataset, recipe, "stored and stopped")
    assert (resumed.resumed_from_epoch, resumed.losses) == (2, on_stored_features.losses)
