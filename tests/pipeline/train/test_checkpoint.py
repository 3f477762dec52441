import json
import resource
from itertools import count

import pytest
import torch
from scenes import CLASSES, learner_for, stored, write_scenes

from scenelab.models.errors import ExplainedError, InputError
from scenelab.models.saved.documents import write_whole
from scenelab.pipeline.tracking.history import PartialEpoch
from scenelab.pipeline.train.checkpoint import Checkpoints
from scenelab.pipeline.train.loop import TrainingData, train_epochs


@pytest.fixture(params=["folder", "bucket"])
def checkpoints(request, tmp_path):
    store = tmp_path if request.param == "folder" else request.getfixturevalue("bucket").store
    return Checkpoints(store / "checkpoints")


def names(checkpoints):
    return sorted(path.name for path in checkpoints.folder.glob("*"))


def with_dropout(optimizer="adamw"):
    learner = learner_for("demo", "train.epochs=2", "train.batch_size=2", f"train.optimizer={optimizer}")
    learner.network.backbone.layers.append(torch.nn.Dropout(0.3))
    return learner


@pytest.mark.parametrize("optimizer", ["adamw", "muon"])
def test_a_checkpoint_inside_an_epoch_resumes_exactly_and_reads_no_image_again(
    optimizer, checkpoints, tmp_path
):
    data = TrainingData(
        CLASSES, stored(write_scenes(tmp_path / "s", {"train": 7}), tmp_path / "shards"), None
    )
    unbroken, resumed, history, updates, read = (
        with_dropout(optimizer),
        with_dropout(optimizer),
        [],
        count(1),
        [],
    )

    def save_once(within):
        if next(updates) == 5:
            checkpoints.add(unbroken, history, within)

    def feed(load, indices):
        read.extend(indices)
        return map(load, indices)

    for epoch in train_epochs(unbroken, data, on_update=save_once):
        history.append(epoch)
    (last := checkpoints.newest()).restore(resumed)
    (rest,) = train_epochs(resumed, data, len(last.state.history), feed, within=last.state.within)
    assert (last.folder.name, len(read), rest.loss) == ("epoch-0001-step-0000002", 3, history[1].loss)
    torch.testing.assert_close(resumed.network.state_dict(), unbroken.network.state_dict(), atol=0, rtol=0)


def test_two_are_kept_and_a_half_written_or_damaged_one_is_passed_over(checkpoints):
    learner = learner_for("demo")
    for steps in (1, 2, 3):
        checkpoints.add(learner, [], PartialEpoch(steps=steps))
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


def test_without_room_the_cause_is_given_and_the_last_one_stays(tmp_path):
    learner, checkpoints = learner_for("demo"), Checkpoints(tmp_path)
    checkpoints.add(learner, [], PartialEpoch(steps=1))
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, limits[1]))
    try:
        with pytest.raises(ExplainedError, match=r"cannot be written \(File too large"):
            checkpoints.add(learner, [], PartialEpoch(steps=2))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert names(checkpoints) == [checkpoints.newest().folder.name] == ["epoch-0000-step-0000001"]
