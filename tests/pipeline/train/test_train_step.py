"""One update of the network."""

from itertools import product

import numpy as np
import pytest
import torch
from scenes import scenes_to_train_on, trainer_for
from torch.utils._python_dispatch import TorchDispatchMode

from scenelab.pipeline.train.augmentation.examples import Example

SHARE = [Example(np.zeros((1, 32, 48, 3), np.uint8), np.ones((1, 32, 48), np.int16))] * 2
SETTINGS = [["model.crf=discrete", "loss.iou=1"], ["model.crf=continuous", "train.optimizer=sgd"]]


class _Operators(TorchDispatchMode):
    def __enter__(self):
        self.names = set()
        self.launches = 0
        return super().__enter__()

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        self.names.add(operator.overloadpacket.__name__)
        self.launches += not operator.is_view
        return operator(*args, **kwargs or {})


@pytest.fixture
def trainer_on(tmp_path):
    data = scenes_to_train_on(tmp_path, 1)
    return lambda device, settings: trainer_for("demo", data, *settings, device=device)


@pytest.mark.parametrize("settings", SETTINGS)
def test_finding_the_gradients_reads_no_value(trainer_on, settings):
    """On a GPU, each of these would make the host wait."""
    trainer = trainer_on("cpu", settings)
    with _Operators() as seen:
        trainer.forward_backward(SHARE)
    assert "scan_backward" in seen.names
    assert not seen.names & {"_local_scalar_dense", "item", "nonzero", "bincount", "masked_select"}


def test_muon_updates_the_default_head_in_few_operations(tmp_path):
    settings = "model.backbone=tiny", "train.freeze=backbone", "train.frozen_features=computed"
    trainer = trainer_for("quick", scenes_to_train_on(tmp_path, 1), *settings)
    trainer.train_step(SHARE, 1e-3)
    trainer.forward_backward(SHARE)
    with _Operators() as seen:
        trainer.optimizer.step()
    assert "baddbmm" in seen.names
    assert seen.launches < 150


def test_the_loss_on_every_few_pixels_averages_to_the_whole_loss(trainer_on, monkeypatch):
    rng = np.random.default_rng(0)
    labels = rng.integers(-1, 3, (1, 29, 43), np.int16)  # so the steps do not divide it
    share = [Example(rng.integers(256, size=(1, 29, 43, 3), dtype=np.uint8), labels)]
    whole, sampled = (trainer_on("cpu", [f"loss.pixel_step={step}"]) for step in (1, 16))
    step, losses = sampled.network.deconvolution.stride // 2, []
    for start in product(range(step), repeat=2):
        monkeypatch.setattr(torch, "randint", lambda *_, start=start: torch.tensor(start))
        losses.append(sampled.forward_backward(share)[0].item())
    assert len(set(losses)) == step**2 > 1
    assert np.mean(losses) == pytest.approx(whole.forward_backward(share)[0].item())
    sliver = Example(share[0].images[:, :1], labels[:, :1])  # the last start lies beyond it
    assert sampled.forward_backward([sliver])[0] > 0


@pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
@pytest.mark.parametrize("settings", [*SETTINGS, ["train.optimizer=muon"]])
@pytest.mark.parametrize("precision", ["bfloat16", "float16"])
def test_a_step_does_not_wait_for_the_gpu(trainer_on, settings, precision):
    trainer = trainer_on("cuda", [*settings, f"train.precision={precision}"])
    # Each kernel is compared on first use, and float16's scaler may skip the first steps.
    outcomes = [trainer.train_step(SHARE, 1e-3) for _ in range(16)]
    torch.cuda.set_sync_debug_mode("error")
    try:
        outcomes.append(trainer.train_step(SHARE, 1e-3))
    finally:
        torch.cuda.set_sync_debug_mode("default")
    losses = [loss for loss, _ in trainer.read_outcomes(outcomes)]
    assert losses[-1] < losses[0]


@pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
def test_in_the_deterministic_mode_a_gpu_repeats_its_weights(trainer_on, monkeypatch):
    monkeypatch.setenv("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    settings = ["model.upsampling=skips", "model.detail_backbone=plain", "model.sweeps=true", "loss.iou=1"]
    trainers = [trainer_on("cuda", settings) for _ in range(2)]
    torch.use_deterministic_algorithms(True)
    try:
        for trainer in 3 * trainers:
            trainer.train_step(SHARE, 1e-3)
    finally:
        torch.use_deterministic_algorithms(False)
    torch.testing.assert_close(*(trainer.network.state_dict() for trainer in trainers), atol=0, rtol=0)
