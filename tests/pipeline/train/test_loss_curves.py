"""Seeded trainings on synthetic scenes keep the losses that they had at commit 2ed16f9.

A refactoring must leave them as they are. Record them again only when training is meant to change.
"""

import pytest
from scenes import make_trainer, scenes_to_train_on

from scenelab.jobs.recipes import load_recipe

COMMON = ["train.epochs=4", "train.batch_size=4", "train.precision=float32"]
CASES = {
    "demo": ("demo", []),
    "augmented": ("demo", ["data={crop: 16, zoom: [0.7, 1.4], jitter: 0.3, rare_crops: 0.5}", "loss.iou=1"]),
    "crf": ("demo", ["model.crf=discrete", "train.optimizer=sgd"]),
    "paper": ("cnn65-dag8", []),
    "tuned": ("fine-tuned", ["data.scale=2", "data.crop=48", "train.validate_every=4", "train.lr=5e-4"]),
}
RECORDED = {
    "demo": [0.996616, 0.802622, 0.5500072, 0.3736826],
    "augmented": [1.8638811, 1.775962, 1.4434158, 1.2245743],
    "crf": [1.0525654, 1.0482391, 1.0416771, 1.0371535],
    "paper": [1.0484337, 1.0462933, 1.0416385, 1.0355796],
    "tuned": [1.6432276, 1.120535, 0.7418429, 0.6818483],
}


def losses(case, folder):
    name, settings = CASES[case]
    recipe = load_recipe(name, [*COMMON, *settings])
    trainer = make_trainer(recipe, scenes_to_train_on(folder, 8), class_weights=[1.0, 2.0, 0.5])
    return [epoch.loss for epoch in trainer.train()]


@pytest.mark.parametrize("case", CASES)
def test_the_loss_curve_is_the_recorded_one(case, tmp_path):
    assert losses(case, tmp_path) == pytest.approx(RECORDED[case], rel=2e-4)  # CPUs round differently
