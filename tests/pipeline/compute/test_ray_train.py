"""Real trainings on Ray Train, by the command line. Each starts it only once, as a start takes long."""

import json
import os
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file
from scenes import TINY
from services import descendants, is_running, scenelab, start_scenelab, wait_until, write_users_modules

from scenelab import api
from scenelab.pipeline.tracking.connection import connect


def weights(model):
    return load_file(Path(model, "model.safetensors"))


def train_command(workspace, name, settings):
    options = ["--data=scenes", f"--name={name}", "--recipe=demo", f"--workspace={workspace.root}"]
    return ["train", *options, *(f"--set={setting}" for setting in settings)]


def train_here(workspace, name, settings):
    recipe = api.load_recipe("demo", dict(setting.split("=") for setting in settings))
    return api.train("scenes", name, recipe=recipe, workspace=workspace, progress=False)


@pytest.mark.ray
def test_two_workers_make_the_same_updates_as_one(workspace, trained, tmp_path):
    """The nine images differ in size and in their share of void, and the last batch leaves a worker idle.

    The command starts a private Ray, beside modules of the user's that are named like ours.
    """
    write_users_modules(tmp_path)
    done = scenelab(*train_command(workspace, "two", TINY), "--workers=2", "--json", cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert "Ray Train (workers: 2)" in done.stderr
    assert len(done.stderr.splitlines()) < 20, done.stderr
    two = json.loads(done.stdout)
    torch.testing.assert_close(weights(two["model"]), weights(trained.model), atol=1e-6, rtol=0)
    assert two["losses"] == pytest.approx(trained.losses, rel=1e-5)

    untrained = train_here(workspace, "hardly trained", [*TINY, "train.epochs=1", "train.lr=0.000000001"])
    before, after = (weights(model)["context.input.weight"] for model in (untrained.model, two["model"]))
    assert (after - before).abs().max() > 1e-4
    runs = [connect(workspace).get_run(run_id) for run_id in (two["mlflow_run_id"], trained.mlflow_run_id)]
    scores = [run.data.metrics["validation/mean_iou"] for run in runs]
    assert scores[0] == pytest.approx(scores[1])


def test_a_run_that_is_killed_on_each_engine_ends_in_the_unbroken_weights(
    workspace, dataset, ray_address, tmp_path, monkeypatch
):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)  # a Ray Train worker takes all cores
    settings = [*TINY, "train.epochs=30", "train.lr=0.01", "execution.checkpoint_minutes=0"]

    def saved_epoch():
        checkpoints = workspace.run("killed").glob("checkpoints/epoch-*")
        return max((int(path.name.split("-")[1]) for path in checkpoints), default=0)

    def kill_two_epochs_later(**environment):
        epoch = saved_epoch() + 2
        with start_scenelab(
            *train_command(workspace, "killed", settings), cwd=tmp_path, **environment
        ) as driver:
            wait_until(lambda: saved_epoch() > epoch, process=driver, interval=0.01)
            workers = descendants(os.getpid(), "ray::RayTrainWorker")
            driver.kill()
        wait_until(lambda: not any(map(is_running, workers)), 60)
        return (tmp_path / "progress").read_text()

    assert "in this process" in kill_two_epochs_later()
    assert "on Ray Train" in kill_two_epochs_later(RAY_ADDRESS=ray_address)
    resumed = train_here(workspace, "killed", settings)
    unbroken = train_here(workspace, "unbroken", settings)
    torch.testing.assert_close(weights(resumed.model), weights(unbroken.model), atol=0, rtol=0)
    assert resumed.losses == unbroken.losses
    assert resumed.resumed_from_epoch >= 4
    points = connect(workspace).get_metric_history(resumed.mlflow_run_id, "train/loss")
    assert sorted(point.step for point in points) == list(range(1, 31))
