import shutil

import pytest
from scenes import make_trainer, scenes_to_train_on

from scenelab.jobs.recipes import load_recipe
from scenelab.pipeline.tracking.history import Epoch
from scenelab.pipeline.tracking.run_folder import RunFolder
from scenelab.pipeline.train.checkpoint import Checkpoints
from scenelab.pipeline.train.phases import open_phases

RECIPE = load_recipe("demo", ["model.crf=discrete", "train={epochs: 1, crf_epochs: 1, max_minutes: 20}"])


def test_the_phases_share_a_time_budget(tmp_path):
    network, crf = open_phases(RECIPE.provisional(), RunFolder(tmp_path))
    early, late = (
        [Epoch(number=1, loss=1, lr=1, images_per_second=1, elapsed_seconds=s)] for s in (300, 9999)
    )
    recipes = network.recipe_after([]), crf.recipe_after(early), crf.recipe_after(late)
    assert [recipe.train.max_minutes for recipe in recipes] == pytest.approx([17, 15, 3])


def test_the_network_is_not_trained_again_once_the_crf_has_a_checkpoint(tmp_path):
    folder = RunFolder(tmp_path / "run")
    make_trainer(RECIPE, scenes_to_train_on(tmp_path, 1), checkpoints=Checkpoints(folder.checkpoints)).train()
    shutil.move(folder.checkpoints, folder.crf_checkpoints)
    assert [phase.stage for phase in open_phases(RECIPE.provisional(), folder)] == ["Training the CRF"]
