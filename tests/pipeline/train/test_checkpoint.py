import json
import resource

import pytest
import torch
from scenes import interrupt, scenes_to_train_on, trainer_for

from scenelab.models.errors import ExplainedError, InputError
from scenelab.models.saved.documents import write_whole
from scenelab.pipeline.tracking.history import PartialEpoch
from scenelab.pipeline.train.checkpoint import Checkpoints, CheckpointState


@pytest.fixture(params=["folder", "bucket"])
def checkpoints(request, tmp_path):
    store = tmp_path if request.param == "folder" else request.getfixturevalue("bucket").store
    return Checkpoints(store / "checkpoints")


def names(checkpoints):
    return sorted(path.name for path in checkpoints.folder.glob("*"))


def add(checkpoints, trainer, steps):
    state = CheckpointState(history=[], scaler={}, within=PartialEpoch(steps=steps))
    checkpoints.add(trainer.network, trainer.optimizer, state)


@pytest.fixture
def data(tmp_path):
    return scenes_to_train_on(tmp_path, 7)


@pytest.mark.parametrize("optimizer", ["adamw", "muon"])
def test_a_checkpoint_inside_an_epoch_resumes_exactly_and_reads_no_image_again(optimizer, checkpoints, data):
    def with_dropout(*settings, **options):
        common = "train.epochs=2", "train.batch_size=2", f"train.optimizer={optimizer}"
        trainer = trainer_for("demo", data, *common, *settings, **options)
        trainer.network.backbone.layers.append(torch.nn.Dropout(0.3))
        return trainer

    def feed(load, indices):
        read.extend(indices)
        return map(load, indices)

    interrupt(with_dropout("execution.checkpoint_minutes=0", checkpoints=checkpoints), after_steps=6)
    assert checkpoints.newest().folder.name == "epoch-0001-step-0000002"
    read, unbroken, resumed = [], with_dropout(), with_dropout(checkpoints=checkpoints, feed=feed)
    assert (resumed.train()[1].loss, len(read)) == (unbroken.train()[1].loss, 3)
    torch.testing.assert_close(resumed.network.state_dict(), unbroken.network.state_dict(), atol=0, rtol=0)


def test_only_a_whole_crf_may_be_missing_from_the_weights(data, tmp_path):
    checkpoints, with_crf = Checkpoints(tmp_path / "saved"), trainer_for("demo", data, "model.crf=discrete")
    add(checkpoints, trainer_for("demo", data, "train.seed=1"), 1)
    without_crf = checkpoints.newest()
    without_crf.load_weights(with_crf.network)
    assert torch.equal(with_crf.network.shortcut.weight, without_crf.weights["shortcut.weight"])

    add(checkpoints, with_crf, 2)
    for lost in ("shortcut.weight", "crf.contacts"):
        checkpoint = checkpoints.newest()
        del checkpoint.weights[lost]
        with pytest.raises(InputError, match=f"step-0000002: this checkpoint does not fit.*{lost}"):
            checkpoint.load_weights(with_crf.network)


def test_two_are_kept_and_a_half_written_or_damaged_one_is_passed_over(checkpoints, data):
    trainer = trainer_for("demo", data)
    for steps in (1, 2, 3):
        add(checkpoints, trainer, steps)
    assert names(checkpoints) == ["epoch-0000-step-0000002", "epoch-0000-step-0000003"]
    newest = checkpoints.folder / "epoch-0000-step-0000003"
    write_whole(checkpoints.folder / "epoch-0001/model.safetensors", b"half")
    assert checkpoints.newest().folder == newest
    (newest / "optimizer.safetensors").write_bytes(b"cut")
    assert checkpoints.newest().state.within.steps == 2


def test_a_newer_format_is_refused_and_not_passed_over(checkpoints):
    write_whole(checkpoints.folder / "epoch-0001/checkpoint.json", json.dumps({"format_version": 2}).encode())
    with pytest.raises(InputError, match="upgrade scenelab"):
        checkpoints.newest()


def test_without_room_the_cause_is_given_and_the_last_one_stays(tmp_path, data):
    trainer, checkpoints = trainer_for("demo", data), Checkpoints(tmp_path / "saved")
    add(checkpoints, trainer, 1)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, limits[1]))
    try:
        with pytest.raises(ExplainedError, match=r"cannot be written \(File too large"):
            add(checkpoints, trainer, 2)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert names(checkpoints) == [checkpoints.newest().folder.name] == ["epoch-0000-step-0000001"]
