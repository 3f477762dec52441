from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image
from scenes import CLASSES, interrupt, scenes_to_train_on, stored, trainer_for, write_scenes

from scenelab.jobs.recipes import BUILT_IN
from scenelab.models.errors import NotFiniteError
from scenelab.pipeline.fetch import demo
from scenelab.pipeline.tracking.history import Step
from scenelab.pipeline.train.loader import TrainingData


@pytest.fixture
def data(tmp_path):
    return scenes_to_train_on(tmp_path, 3)


@pytest.mark.parametrize("recipe", BUILT_IN)
def test_every_built_in_recipe_lowers_the_loss(data, recipe):
    fewer_patches = ["data.patches=4"] if recipe == "cnn65" else []
    trainer = trainer_for(recipe, data, "train.epochs=4", *fewer_patches)
    losses = [epoch.loss for epoch in trainer.train()]
    assert losses[-1] < losses[0]


@pytest.mark.parametrize(("context", "tells_them_apart"), [("dag8", True), ("enn", False)])
def test_only_context_tells_sand_from_road(tmp_path, context, tells_them_apart):
    demo.write_demo(tmp_path / "demo")
    classes, images = (
        list(demo.CLASSES),
        [stored(tmp_path / "demo", tmp_path / "shards", s) for s in ("train", "test")],
    )
    trainer = trainer_for(
        "demo", TrainingData(classes, *images), f"model.context={context}", "train.epochs=3"
    )
    accuracy = trainer.train()[-1].validation["global_accuracy"]
    # The ground is 40% of each scene, and a guess gets half of it.
    assert accuracy > 0.95 if tells_them_apart else 0.7 < accuracy < 0.85


@pytest.mark.parametrize(
    "settings", [[], ["train.optimizer=sgd"], ["model.backbone=resnet10t"], ["train.precision=float16"]]
)
def test_a_checkpoint_resumes_to_the_same_weights(data, settings):
    settings = ["train.epochs=3", "train.batch_size=2", *settings]
    unbroken, broken = (trainer_for("demo", data, *settings) for _ in range(2))
    unbroken.train()
    interrupt(broken, after_steps=2)
    assert broken.checkpoints.position() == "epoch-0001"
    resumed = trainer_for("demo", data, *settings, checkpoints=broken.checkpoints)
    resumed.network.shortcut.bias.data += 1  # only the checkpoint can undo it
    assert [epoch.number for epoch in resumed.train()] == [1, 2, 3]
    torch.testing.assert_close(resumed.network.state_dict(), unbroken.network.state_dict(), atol=1e-6, rtol=0)


def test_a_frozen_backbone_keeps_its_weights_and_statistics(data):
    trainer = trainer_for(
        "fine-tuned", data, "model.backbone=resnet10t", "train.freeze=backbone", "train.epochs=1"
    )
    before = {name: tensor.clone() for name, tensor in trainer.network.state_dict().items()}
    trainer.train()
    changed = {
        name for name, tensor in trainer.network.state_dict().items() if not torch.equal(tensor, before[name])
    }
    assert "context.recurrent" in changed
    assert not any(name.startswith("backbone.encoder") for name in changed)


def test_frozen_blocks_stay_and_a_transformer_with_skips_resumes(data):
    settings = ["model={backbone: test_vit, any_size: true, upsampling: skips, detail_backbone: resnet10t}"]
    settings += ["train.frozen_blocks=2", "train.epochs=2", "loss.iou=1"]
    unbroken, broken = (trainer_for("fine-tuned", data, *settings) for _ in range(2))
    before = {name: tensor.clone() for name, tensor in unbroken.network.backbone.encoder.state_dict().items()}
    unbroken.train()
    interrupt(broken, after_steps=1)
    resumed = trainer_for("fine-tuned", data, *settings, checkpoints=broken.checkpoints)
    resumed.train()
    torch.testing.assert_close(resumed.network.state_dict(), unbroken.network.state_dict())
    after = unbroken.network.backbone.encoder.state_dict()
    changed = {".".join(name.split(".")[:2]) for name in before if not torch.equal(before[name], after[name])}
    assert changed == {"blocks.2", "blocks.3", "blocks.4", "blocks.5", "norm.weight", "norm.bias"}


def test_training_keeps_the_recurrence_bounded(data):
    trainer = trainer_for("demo", data, "train.lr=0.1", "train.epochs=3")
    trainer.train()
    assert 0.32 < torch.linalg.matrix_norm(trainer.network.context.recurrent, 2).max() < 1 / 3


def test_so_it_does_with_a_matrix_for_each_predecessor(data):
    trainer = trainer_for("demo", data, "train.lr=0.1", "train.epochs=3", "model.recurrence=per_predecessor")
    trainer.train()
    assert 0.97 < 3**0.5 * torch.linalg.matrix_norm(trainer.network.context.recurrent, 2).max() < 1


def test_a_loss_that_overflows_is_explained(data):
    with pytest.raises(NotFiniteError, match=r"lower train\.lr"):
        trainer_for("demo", data, "train.lr=1e30").train()


def test_reading_losses_late_and_feeding_many_epochs_at_once_change_nothing(data, monkeypatch):
    settings = "train.epochs=5", "train.batch_size=1", "train.validate_every=3"
    data, feeds, events = replace(data, validation=data.train), [], []

    def feed(load, indices):
        feeds.append(len(indices))
        return map(load, indices)

    monkeypatch.setattr("scenelab.pipeline.train.progress.SECONDS_BETWEEN_REPORTS", 0)
    fast = trainer_for("demo", data, *settings, feed=feed, send=events.append)
    fast.steps_between_reads = 2
    found = [(epoch.loss, epoch.validation) for epoch in fast.train()]
    assert [event.done for event in events if isinstance(event, Step)] == [2, 3, 5, 6, 8, 9, 11, 12, 14, 15]
    assert feeds == [9, 3, 6, 3]
    monkeypatch.setattr("scenelab.pipeline.train.loader.IMAGES_PER_FEED", 1)
    assert found == [(epoch.loss, epoch.validation) for epoch in trainer_for("demo", data, *settings).train()]


def test_a_feed_of_many_epochs_resumes_within_the_first(data):
    settings = "train.epochs=3", "train.batch_size=1", "execution.checkpoint_minutes=0"
    unbroken, broken = (trainer_for("demo", data, *settings) for _ in range(2))
    interrupt(broken, after_steps=1)
    assert broken.checkpoints.position() == "epoch-0000-step-0000001"
    epochs = trainer_for("demo", data, *settings, checkpoints=broken.checkpoints).train()
    assert [epoch.loss for epoch in epochs] == pytest.approx([epoch.loss for epoch in unbroken.train()])


def test_an_overflow_that_is_read_late_reaches_no_checkpoint(data):
    settings = "train.batch_size=1", "model.context=enn", "execution.checkpoint_minutes=0"
    trainer = trainer_for("demo", data, *settings)
    trainer.steps_between_reads = 2
    trainer.network.shortcut.bias.data[0] = torch.nan
    with pytest.raises(NotFiniteError):
        trainer.train()
    assert trainer.checkpoints.position() is None


def test_a_training_on_rough_crops_learns_as_one_on_finished_ones(data):
    settings, losses = ("train.epochs=3", "data.crop=16", "data.zoom=[0.7,1.5]", "data.jitter=0.3"), []
    for is_rough in (False, True):
        trainer = trainer_for("demo", data, *settings)
        trainer.loader = replace(trainer.loader, augmenter=replace(trainer.loader.augmenter, rough=is_rough))
        losses.append([epoch.loss for epoch in trainer.train()])
    assert losses[0] != losses[1] == pytest.approx(losses[0], rel=0.02)


def test_scribbles_train_nearly_as_well_as_whole_masks(tmp_path):
    source, scores = write_scenes(tmp_path / "source", {"train": 8, "val": 4}), []
    for name in ("whole", "scribbled"):
        images = [stored(source, tmp_path / name, split) for split in ("train", "val")]
        settings = "train.epochs=15", "loss.iou=1", "data.crop=16", "data.rare_crops=0.5"
        epochs = trainer_for("demo", TrainingData(CLASSES, *images), *settings).train()
        scores.append(epochs[-1].validation["mean_iou"])
        for path in source.glob("labels/train/*"):
            labels = np.array(Image.open(path))
            labels[:, np.arange(labels.shape[1]) != labels.shape[1] - 3] = 255
            Image.fromarray(labels).save(path)
    assert scores[1] > 0.85 * scores[0] > 0.6
