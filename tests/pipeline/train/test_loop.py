from dataclasses import replace
from itertools import islice
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from PIL import Image
from scenes import CLASSES, learner_for, stored, write_scenes

from scenelab.jobs.recipes import BUILT_IN, load_recipe
from scenelab.models.errors import NotFiniteError
from scenelab.pipeline.fetch import demo
from scenelab.pipeline.tracking.history import Step
from scenelab.pipeline.train.checkpoint import Checkpoint, load_checkpoint, save_checkpoint
from scenelab.pipeline.train.data_wait import WaitWatch
from scenelab.pipeline.train.loop import TrainingData, train_epochs
from scenelab.pipeline.train.optimizer import learning_rate


@pytest.fixture
def data(tmp_path):
    return TrainingData(
        CLASSES, stored(write_scenes(tmp_path / "source", {"train": 3}), tmp_path / "shards"), None
    )


@pytest.mark.parametrize("recipe", BUILT_IN)
def test_every_built_in_recipe_lowers_the_loss(data, recipe):
    fewer_patches = ["data.patches=4"] if recipe == "cnn65" else []
    learner = learner_for(recipe, "train.epochs=4", *fewer_patches)
    losses = [epoch.loss for epoch in train_epochs(learner, data)]
    assert losses[-1] < losses[0]


@pytest.mark.parametrize(("context", "tells_them_apart"), [("dag8", True), ("enn", False)])
def test_only_context_tells_sand_from_road(tmp_path, context, tells_them_apart):
    demo.write_demo(tmp_path / "demo")
    classes, images = (
        list(demo.CLASSES),
        [stored(tmp_path / "demo", tmp_path / "shards", s) for s in ("train", "test")],
    )
    learner = learner_for("demo", f"model.context={context}", "train.epochs=3", classes=classes)
    accuracy = list(train_epochs(learner, TrainingData(classes, *images)))[-1].validation["global_accuracy"]
    # The ground is 40% of each scene, and a guess gets half of it.
    assert accuracy > 0.95 if tells_them_apart else 0.7 < accuracy < 0.85


@pytest.mark.parametrize(
    "settings", [[], ["train.optimizer=sgd"], ["model.backbone=resnet10t"], ["train.precision=float16"]]
)
def test_a_checkpoint_resumes_to_the_same_weights(data, tmp_path, settings):
    unbroken, broken, resumed = (
        learner_for("demo", "train.epochs=3", "train.batch_size=2", *settings) for _ in range(3)
    )
    list(train_epochs(unbroken, data))
    save_checkpoint(broken, list(islice(train_epochs(broken, data), 1)), tmp_path)
    rest = list(train_epochs(resumed, data, done=len(load_checkpoint(resumed, tmp_path))))
    assert [epoch.number for epoch in rest] == [2, 3]
    torch.testing.assert_close(resumed.network.state_dict(), unbroken.network.state_dict(), atol=1e-6, rtol=0)


def test_a_frozen_backbone_keeps_its_weights_and_statistics(data):
    learner = learner_for("fine-tuned", "model.backbone=resnet10t", "train.freeze=backbone", "train.epochs=1")
    before = {name: tensor.clone() for name, tensor in learner.network.state_dict().items()}
    list(train_epochs(learner, data))
    changed = {
        name for name, tensor in learner.network.state_dict().items() if not torch.equal(tensor, before[name])
    }
    assert "context.recurrent" in changed
    assert not any(name.startswith("backbone.encoder") for name in changed)


def test_frozen_blocks_stay_and_a_transformer_with_skips_resumes(data, tmp_path):
    settings = ["model={backbone: test_vit, any_size: true, upsampling: skips, detail_backbone: resnet10t}"]
    unbroken, resumed = (
        learner_for("fine-tuned", *settings, "train.frozen_blocks=2", "train.epochs=2", "loss.iou=1")
        for _ in range(2)
    )
    before = {name: tensor.clone() for name, tensor in unbroken.network.backbone.encoder.state_dict().items()}
    epochs = train_epochs(unbroken, data)
    save_checkpoint(unbroken, [next(epochs)], tmp_path)
    list(epochs)
    list(train_epochs(resumed, data, done=len(load_checkpoint(resumed, tmp_path))))
    torch.testing.assert_close(resumed.network.state_dict(), unbroken.network.state_dict())
    after = unbroken.network.backbone.encoder.state_dict()
    changed = {".".join(name.split(".")[:2]) for name in before if not torch.equal(before[name], after[name])}
    assert changed == {"blocks.2", "blocks.3", "blocks.4", "blocks.5", "norm.weight", "norm.bias"}


def test_training_keeps_the_recurrence_bounded(data):
    learner = learner_for("demo", "train.lr=0.1", "train.epochs=3")
    list(train_epochs(learner, data))
    assert 0.32 < torch.linalg.matrix_norm(learner.network.context.recurrent, 2).max() < 1 / 3


def test_so_it_does_with_a_matrix_for_each_predecessor(data):
    learner = learner_for("demo", "train.lr=0.1", "train.epochs=3", "model.recurrence=per_predecessor")
    list(train_epochs(learner, data))
    assert 0.97 < 3**0.5 * torch.linalg.matrix_norm(learner.network.context.recurrent, 2).max() < 1


def test_a_loss_that_overflows_is_explained(data):
    with pytest.raises(NotFiniteError, match=r"lower train\.lr"):
        list(train_epochs(learner_for("demo", "train.lr=1e30"), data))


def test_reading_losses_late_and_feeding_many_epochs_at_once_change_nothing(data):
    settings = "train.epochs=5", "train.batch_size=1", "train.validate_every=3"
    plain, fast = (learner_for("demo", *settings) for _ in range(2))
    fast.steps_between_reads, data, feeds, steps = 2, replace(data, validation=data.train), [], []

    def feed(load, indices):
        feeds.append(len(indices))
        return map(load, indices)

    expected = [(epoch.loss, epoch.validation) for epoch in train_epochs(plain, data)]
    epochs = train_epochs(fast, data, feed=feed, on_step=steps.append, epochs_per_feed=9)
    assert [(epoch.loss, epoch.validation) for epoch in epochs] == expected
    assert [step.done for step in steps] == list(range(1, 16))
    assert feeds == [9, 3, 6, 3]


def test_a_feed_of_many_epochs_resumes_within_the_first(data, tmp_path):
    unbroken, resumed = (learner_for("demo", "train.epochs=3", "train.batch_size=1") for _ in range(2))

    def save(within):
        if not (tmp_path / "checkpoint.json").exists():
            save_checkpoint(unbroken, [], tmp_path, within)

    expected = [epoch.loss for epoch in train_epochs(unbroken, data, on_update=save)]
    (checkpoint := Checkpoint.read(tmp_path)).restore(resumed)
    epochs = train_epochs(resumed, data, within=checkpoint.state.within, epochs_per_feed=3)
    assert [epoch.loss for epoch in epochs] == pytest.approx(expected)


def test_an_overflow_that_is_read_late_reaches_no_checkpoint(data):
    learner, offered = learner_for("demo", "train.batch_size=1", "model.context=enn"), []
    learner.steps_between_reads = 2
    learner.network.shortcut.bias.data[0] = torch.nan
    with pytest.raises(NotFiniteError):
        next(train_epochs(learner, data, on_update=offered.append))
    assert not offered


def test_the_papers_rate_falls_after_the_tenth_epoch():
    config = load_recipe("vgg-dag8").train
    rates = [learning_rate(config, step, steps_per_epoch=5) for step in (0, 49, 50, 55)]
    assert rates == pytest.approx([1e-3, 1e-3, 9e-4, 8.1e-4])


def test_a_training_on_rough_crops_learns_as_one_on_finished_ones(data):
    losses = []
    for is_rough in (False, True):
        learner = learner_for(
            "demo", "train.epochs=3", "data.crop=16", "data.zoom=[0.7,1.5]", "data.jitter=0.3"
        )
        learner.finishes_crops = is_rough
        losses.append([epoch.loss for epoch in train_epochs(learner, data)])
    assert losses[0] != losses[1] == pytest.approx(losses[0], rel=0.02)


def test_the_wait_for_data_is_measured(data, monkeypatch):
    clock, learner = [0.0], learner_for("demo", "train.epochs=1", "train.batch_size=1")

    def slow(function, seconds):
        return lambda *arguments: clock.append(clock[-1] + seconds) or function(*arguments)

    monkeypatch.setattr("scenelab.pipeline.train.loop.time", SimpleNamespace(monotonic=lambda: clock[-1]))
    learner.step = slow(learner.step, 3)
    (epoch,) = train_epochs(learner, data, feed=lambda load, items: map(slow(load, 1), items))
    assert epoch.data_wait == 0.25


def test_only_a_lasting_wait_is_warned_of_and_only_once(caplog):
    watch = WaitWatch()
    for second, share in enumerate([0.9] * 50 + [0.1] + [0.19] * 100):
        watch.on_step(Step(1, 1, 1, 1, 0, 1, data_wait=share), second)
    assert not caplog.messages
    for second in range(200):
        watch.on_step(Step(1, 1, 1, 1, 0, 1, data_wait=0.3), second)
    assert ["waits for its images 30%" in text for text in caplog.messages] == [True]


def test_scribbles_train_nearly_as_well_as_whole_masks(tmp_path):
    source, scores = write_scenes(tmp_path / "source", {"train": 8, "val": 4}), []
    for name in ("whole", "scribbled"):
        images = [stored(source, tmp_path / name, split) for split in ("train", "val")]
        learner = learner_for("demo", "train.epochs=15", "loss.iou=1", "data.crop=16", "data.rare_crops=0.5")
        scores.append(list(train_epochs(learner, TrainingData(CLASSES, *images)))[-1].validation["mean_iou"])
        for path in source.glob("labels/train/*"):
            labels = np.array(Image.open(path))
            labels[:, np.arange(labels.shape[1]) != labels.shape[1] - 3] = 255
            Image.fromarray(labels).save(path)
    assert scores[1] > 0.85 * scores[0] > 0.6
