import pytest

from scenelab.jobs.recipes import load_recipe
from scenelab.pipeline.tracking.history import Epoch
from scenelab.pipeline.train.phases import phases, phases_left

SETTLED = {"train.frozen_features": "stored", "train.head_epochs": 40, "train.epochs": 10}


def both(**settings):
    return phases(load_recipe("resnet18", changes=SETTLED | {"train.frozen_blocks": 8} | settings))


@pytest.mark.parametrize(
    ("crop", "batch", "expected"),
    [(256, 4, (128, 12)), (192, 4, (128, 9)), (256, 1, (128, 4)), (256, 32, (128, 32)), (96, 4, (96, 4))],
)
def test_the_head_takes_small_crops_in_no_more_pixels_than_the_rest(crop, batch, expected):
    head, rest = both(**{"data.crop": crop, "train.batch_size": batch})
    assert (head.recipe.data.crop, head.recipe.train.batch_size) == expected
    assert (head.cut.data.crop, head.cut.train.freeze, rest.cut.train.freeze) == (crop, "encoder", "none")


@pytest.mark.parametrize(("taken", "left"), [(1, 9), (4, 6), (30, 6)])
def test_fine_tuning_gets_what_the_head_left_of_a_budget(taken, left):
    head, rest = both(**{"train.max_minutes": 10})
    last = Epoch(number=1, loss=1, lr=0, images_per_second=1, elapsed_seconds=60 * taken)
    assert (head.after([]).train.max_minutes, rest.after([last]).train.max_minutes) == (4, left)


def test_the_head_is_not_trained_again_once_fine_tuning_has_a_checkpoint():
    assert [phase.stage for phase in phases_left(both()[1].recipe, ["Fine-tuning"])] == ["Fine-tuning"]
