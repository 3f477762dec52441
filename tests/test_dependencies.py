"""The private parts of Ray, MLflow and timm that scenelab relies on. Each test fails when its part changes.

Others are tested where they are used: Ray Train's errors and Ray Data's time limit in pipeline/compute, and
Ray Serve's client and ports in pipeline/deploy/test_serve.py.
"""

import asyncio
import json
import os
import signal
import sqlite3
import tomllib
from contextlib import closing
from pathlib import Path
from unittest.mock import AsyncMock, Mock, patch

import psutil
import pytest
import torch
from packaging.requirements import Requirement
from untrained import SMALL_VIT

from scenelab.models.errors import InputError
from scenelab.models.nn.backbones import build_backbone
from scenelab.models.nn.config import ModelConfig
from scenelab.pipeline.compute.connection import _cluster_environment
from scenelab.pipeline.compute.failures import fatal_cause
from scenelab.pipeline.doctor.checks import _ALL_GPUS
from scenelab.pipeline.tracking.connection import as_default_store, tracking_uri
from scenelab.pipeline.tracking.moved_store import ARTIFACTS, PATH_COLUMNS
from scenelab.pipeline.tracking.runs import Tracker


def test_they_have_upper_bounds():
    project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]
    bounded = {r.name for r in map(Requirement, project["dependencies"]) if "<" in str(r.specifier)}
    assert {"mlflow", "ray", "timm"} <= bounded


def test_mlflow_keeps_artifact_paths_in_the_columns_that_a_move_rewrites(workspace, trained):
    with closing(sqlite3.connect(workspace.root / "mlflow.db")) as database:
        query = (
            "SELECT t.name, c.name FROM sqlite_master t, pragma_table_info(t.name) c WHERE t.type = 'table'"
        )
        columns = set(database.execute(query))
        holding = {
            (table, column)
            for table, column in columns
            if database.execute(
                f'SELECT 1 FROM "{table}" WHERE "{column}" LIKE ?', [f"%/{ARTIFACTS}%"]
            ).fetchone()
        }
    assert {("runs", "artifact_uri")} <= holding <= set(PATH_COLUMNS.items()) <= columns


@pytest.mark.parametrize("backbone", ["test_vit", "test_vit4"])
def test_at_its_trained_size_a_transformer_gives_what_timms_own_forward_pass_does(backbone):
    """timm's pass resamples positions with antialiasing, which would change the labels of stored models."""
    ours = build_backbone(ModelConfig(**SMALL_VIT | {"backbone": backbone}, pretrained=False)).eval()
    images = torch.randn(2, 3, *ours.encoder.patch_embed.img_size)
    maps = ours.encoder.forward_intermediates(
        images, [tap - 1 for tap in ours.taps], norm=True, intermediates_only=True
    )
    summed = sum(project(m.permute(0, 2, 3, 1)) for project, m in zip(ours.projections, maps, strict=True))
    torch.testing.assert_close(ours(images), ours.norm(summed.permute(0, 3, 1, 2)).relu())


def test_mlflow_reopens_a_run_while_the_caller_has_set_another_experiment(workspace, monkeypatch):
    tracker = Tracker.create(workspace, "reopened")
    import mlflow

    with patch.dict(os.environ, MLFLOW_TRACKING_URI=tracking_uri(workspace)):
        monkeypatch.setattr(mlflow.tracking.fluent, "_active_experiment_id", None)  # which is then put back
        callers = mlflow.set_experiment("the caller's").experiment_id
        with pytest.raises(mlflow.MlflowException, match="experiment"):
            mlflow.start_run(tracker.run_id)
        with as_default_store(workspace), mlflow.start_run(tracker.run_id) as run:
            assert run.info.run_id == tracker.run_id
        with mlflow.start_run() as run:
            assert run.info.experiment_id == callers


def test_a_private_ray_listens_on_loopback_only(ray_address):
    servers = [p for p in psutil.Process().children(recursive=True) if p.name() in ("gcs_server", "raylet")]
    listening = [c for p in servers for c in p.net_connections() if c.status == psutil.CONN_LISTEN]
    assert {c.laddr.ip.removeprefix("::ffff:") for c in listening} == {"127.0.0.1"}


def test_a_private_ray_trains_without_a_watcher_of_preemptions(ray_address):
    from ray._private.ray_constants import env_bool
    from ray.train.v2._internal.constants import ENABLE_PREEMPTION_WATCHER_ENV_VAR

    assert env_bool(ENABLE_PREEMPTION_WATCHER_ENV_VAR, True) is False


def test_an_interruption_reaches_ray_trains_controller(ray_address, tmp_path):
    """SIGTERM and a lost lock raise KeyboardInterrupt, without passing through Ray's handler of SIGINT."""
    import ray
    from ray.train.torch import TorchTrainer

    from scenelab.pipeline.compute.ray_train import _aborted_when_interrupted

    @ray.remote(num_cpus=0)
    class Controller:
        def abort(self):
            (tmp_path / "aborted").touch()
            ray.actor.exit_actor()

    def interrupted_fit():
        TorchTrainer(lambda: None)._register_sigint_handler(Controller.remote())
        raise KeyboardInterrupt

    handler = signal.getsignal(signal.SIGINT)
    with pytest.raises(KeyboardInterrupt), _aborted_when_interrupted():
        interrupted_fit()
    assert (tmp_path / "aborted").exists()
    assert signal.getsignal(signal.SIGINT) == handler


def test_ray_accepts_the_workers_variables_beside_those_of_a_submitted_job(ray_address, monkeypatch):
    from ray._private.runtime_env.constants import RAY_JOB_CONFIG_JSON_ENV_VAR
    from ray.runtime_env.runtime_env import _merge_runtime_env

    job = {"env_vars": {"MALLOC_TRIM_THRESHOLD_": "1"}}
    assert _merge_runtime_env(job, {"env_vars": _cluster_environment()}) is None
    monkeypatch.setenv(RAY_JOB_CONFIG_JSON_ENV_VAR, json.dumps({"runtime_env": job}))
    merged = _merge_runtime_env(job, {"env_vars": _cluster_environment()})["env_vars"]
    assert merged["MALLOC_TRIM_THRESHOLD_"] == "1"
    assert "MALLOC_MMAP_THRESHOLD_" in merged


def test_ray_leaves_all_gpus_visible_to_the_doctors_tasks(ray_address):
    from ray._private.accelerators.nvidia_gpu import NvidiaGPUAcceleratorManager

    def visible_without_a_reservation(environment):
        with patch.dict(os.environ, environment, CUDA_VISIBLE_DEVICES="0,1"):
            NvidiaGPUAcceleratorManager.set_current_process_visible_accelerator_ids([])
            return os.environ["CUDA_VISIBLE_DEVICES"]

    assert visible_without_a_reservation({}) == ""
    assert visible_without_a_reservation(_ALL_GPUS["env_vars"]) == "0,1"


def test_a_bootstrap_file_in_its_home_keeps_ray_from_asking_the_clouds_where_it_runs(
    ray_address, tmp_path, monkeypatch
):
    from ray._common.usage import usage_lib
    from ray.dashboard.modules.usage_stats.usage_stats_head import UsageStatsHead

    monkeypatch.setattr(usage_lib, "get_cloud_from_metadata_requests", ask := Mock(return_value=None))
    monkeypatch.setenv("HOME", str(tmp_path))
    head = AsyncMock(usage_stats_enabled=False)
    asyncio.run(UsageStatsHead.run(head))
    assert ask.call_count == 1
    (tmp_path / "ray_bootstrap_config.yaml").write_text("{}")
    asyncio.run(UsageStatsHead.run(head))
    assert ask.call_count == 1


def test_a_workers_error_is_found_inside_rays_wrappers(ray_address):
    from ray.exceptions import RayTaskError
    from ray.train import ControllerError, WorkerGroupError

    cause = InputError("a file", "it is wrong.", "mend it.")
    task = RayTaskError("work", "a traceback", cause).as_instanceof_cause()
    for wrapped in (task, WorkerGroupError("", {1: task}), ControllerError(cause)):
        assert fatal_cause(wrapped) is cause
