import numpy as np
import pytest
import torch
from ddp import train_on_two_workers
from scenes import CLASSES, TINY

from scenelab.jobs.recipes import load_recipe
from scenelab.models import Model
from scenelab.pipeline.train import train, training_data
from scenelab.pipeline.training.worker import Job

ON_TIME = [
    "model.backbone=test_vit",
    "model.any_size=true",
    "model.pretrained=false",
    "train.frozen_blocks=2",
]
RECIPES = {
    "discrete": load_recipe("demo", [*TINY, "model.crf=discrete", "loss.weighting=none"]),
    "continuous": load_recipe("demo", [*TINY, "model.crf=continuous", "loss.weighting=none"]),
    "on time": load_recipe("default", [*ON_TIME, "train.epochs=100000", "train.max_minutes=0.02"]),
}


@pytest.fixture(scope="module")
def on_two(dataset, tmp_path_factory):
    jobs = [Job(recipe, training_data(dataset, recipe), [1.0] * len(CLASSES)) for recipe in RECIPES.values()]
    return dict(zip(RECIPES, train_on_two_workers(jobs, tmp_path_factory.mktemp("ddp")), strict=True))


@pytest.mark.parametrize("form", ["discrete", "continuous"])
def test_two_workers_train_a_crf_as_one_process_does_and_it_loads_again(workspace, dataset, on_two, form):
    alone = train(workspace, dataset, RECIPES[form], form)
    assert alone.losses[-1] < alone.losses[0]
    image = torch.tensor(np.array(dataset.images(["test"])[0].image)).permute(2, 0, 1)[None]
    scores = (network := Model.load(alone.model).network)(image)
    network.load_state_dict(on_two[form].weights)
    torch.testing.assert_close(network(image), scores, atol=1e-4, rtol=0)
    assert (scores - Model.load(alone.model, crf=False).network(image).log_softmax(1)).abs().max() > 0.01


def test_two_workers_stop_together_when_the_time_is_up(on_two):
    last = on_two["on time"].state.history[-1]
    assert (last.workers, last.out_of_time, bool(last.validation)) == (2, True, True)
