"""What a GPU host would meet, with its errors and its `nvidia-smi` put in by the tests."""

import os
from queue import Queue

import pytest
import torch
from scenes import TINY, write_scenes

from scenelab import api
from scenelab.jobs.recipes import load_recipe
from scenelab.models.device_errors import device_errors_explained
from scenelab.models.errors import ExplainedError
from scenelab.models.ops import operators
from scenelab.pipeline.compute import this_computer
from scenelab.pipeline.compute.failures import FailureCount, fatal_cause
from scenelab.pipeline.context import Context
from scenelab.pipeline.tracking.connection import connect
from scenelab.pipeline.train.checkpoint import Checkpoints
from scenelab.pipeline.train.stage import TrainOptions, train
from scenelab.pipeline.train.trainer import Trainer

ADVICE = (
    "\nCUDA kernel errors might be asynchronously reported.\nCompile with `TORCH_USE_CUDA_DSA` to see more.\n"
)
RECIPE = load_recipe("demo", [*TINY, "train.epochs=1"])
NO_GPU = pytest.mark.skipif(torch.cuda.is_available(), reason="it pretends to have a GPU")


@NO_GPU
def test_an_old_driver_is_named_with_the_install_line_that_suits_it(
    workspace, dataset, tmp_path, monkeypatch, caplog
):
    (tmp_path / "nvidia-smi").write_text("#!/bin/sh\necho 550.54.15")
    (tmp_path / "nvidia-smi").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(torch.version, "cuda", "13.0")
    on_gpu = RECIPE.changed({"execution.device": "gpu"})
    with pytest.raises(
        ExplainedError, match=r"(?s)driver 580 or later, and this is 550.54.15.*--torch-backend"
    ):
        api.train("scenes", "old driver", recipe=on_gpu, workspace=workspace, progress=False)
    train(Context(workspace), dataset, RECIPE, "old driver", TrainOptions(tracked=False))
    assert "GPU stays idle" in caplog.text
    checks = api.doctor(recipe="demo", workspace=tmp_path, progress=False).checks
    assert [check.name for check in checks if check.status == "failed"] == ["devices"]


@pytest.mark.parametrize(
    ("error", "message"),
    [
        (
            torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2 GiB."),
            "(?s)2 GiB.*lower train.batch_size",
        ),
        (
            torch.AcceleratorError("CUDA error: an illegal memory access" + ADVICE),
            "(?s)illegal memory.*doctor",
        ),
        (MemoryError(), "computer ran out of memory"),
    ],
)
def test_an_error_that_would_recur_keeps_its_cause_and_is_not_retried(
    workspace, dataset, monkeypatch, error, message
):
    def fail(*arguments):
        raise error

    monkeypatch.setattr(Trainer, "train_step", fail)
    with pytest.raises(ExplainedError, match=message) as raised:
        train(Context(workspace), dataset, RECIPE, "faulty", TrainOptions(tracked=False))
    assert fatal_cause(raised.value) is raised.value


def test_a_hardware_fault_is_left_to_a_restart_with_its_cause():
    with pytest.raises(RuntimeError, match=r"ECC error encountered$"), device_errors_explained("work", "fix"):
        raise torch.AcceleratorError("CUDA error: uncorrectable ECC error encountered" + ADVICE)


def test_a_preemption_is_no_failure_however_often_it_is_reported_and_lack_of_memory_no_lost_node(
    ray_address, tmp_path
):
    from ray.exceptions import ActorDiedError, OutOfMemoryError
    from ray.train.v2._internal.exceptions import WorkerHealthCheckFailedError

    from scenelab.pipeline.compute.ray_train import _OnFailure

    def report(death):
        callback.after_exception(None, {0: RuntimeError("NCCL"), 1: WorkerHealthCheckFailedError("", death)})

    callback, preempted = _OnFailure(Queue(), FailureCount(Checkpoints(tmp_path), 1)), ActorDiedError()
    preempted._preempted = True
    for _ in range(20):
        report(preempted)
    assert callback.events.qsize() == 1
    with pytest.raises(ExplainedError, match="ran out of memory"):
        report(OutOfMemoryError("killed"))
    report(ActorDiedError())
    with pytest.raises(ExplainedError, match=r"max_failures=1, the last time with: its process or its node"):
        report(ActorDiedError())


def test_a_kernel_that_gives_way_is_told_to_the_user_and_to_mlflow(workspace, dataset, caplog):
    with pytest.warns(UserWarning, match="differs"):
        operators.Guarded("twice", lambda x: x, lambda x: 2 * x)(torch.ones(1))
    result = train(Context(workspace), dataset, RECIPE, "fallen back")
    (text,) = result.warnings
    assert text.startswith("The GPU kernel twice differs")
    assert caplog.messages.count(text) == 1
    logged = connect(workspace).get_run(result.mlflow_run_id).data
    assert logged.tags["scenelab.kernel_warnings"] == text
    assert 0 < logged.metrics["train/data_wait"] < 1


@NO_GPU
def test_the_device_cpu_keeps_a_whole_run_off_the_gpu(tmp_path, monkeypatch, trained, workspace):
    place = {"workspace": workspace, "progress": False}
    with pytest.raises(ExplainedError, match="has no GPU"):
        api.evaluate("first", "scenes", device="gpu", **place)
    monkeypatch.setattr(this_computer, "gpu_count", lambda: 1)  # whose use would raise
    source = write_scenes(tmp_path / "few", {"train": 4, "test": 2})
    recipe = RECIPE.changed({"execution.device": "cpu"})
    assert api.run(source, "on the cpu", recipe=recipe, **place).evaluate.images == 2
    assert api.predict("first", source / "images/test", tmp_path / "out", device="cpu", **place).images == 2


def test_the_deterministic_mode_holds_while_it_trains_and_changes_only_rounding(workspace, dataset):
    modes = set()
    exact = RECIPE.changed({"execution.deterministic": True})
    untracked = TrainOptions(tracked=False)

    def look(*progress):
        modes.add(torch.are_deterministic_algorithms_enabled())

    losses = train(Context(workspace, progress=look), dataset, exact, "exact", untracked).losses
    assert (modes, torch.are_deterministic_algorithms_enabled()) == ({True}, False)
    usual = train(Context(workspace), dataset, RECIPE, "usual", untracked).losses
    assert losses == pytest.approx(usual, rel=1e-5)
