"""The private parts of Ray, MLflow and timm that scenelab relies on. Each test fails when its part moves."""

import inspect
import sqlite3
import tomllib
from contextlib import closing
from importlib import import_module
from pathlib import Path

import pytest
import torch
from packaging.requirements import Requirement
from untrained import SMALL_VIT

from scenelab.models.errors import InputError
from scenelab.models.nn.backbones import build_backbone
from scenelab.models.nn.config import ModelConfig
from scenelab.pipeline.compute.task_errors import own_error
from scenelab.pipeline.tracking.moved_store import ARTIFACTS, PATH_COLUMNS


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


@pytest.mark.parametrize(
    ("place", "text"),
    [
        ("mlflow.tracking.fluent", "    global _active_experiment_id"),
        ("ray.train.v2.api.data_parallel_trainer", "signal.signal(signal.SIGINT, "),
        ("ray._private.ray_constants", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"),
        ("ray._private.runtime_env.constants", "RAY_JOB_CONFIG_JSON_ENV_VAR"),
        ("ray.train.v2._internal.constants", "RAY_TRAIN_ENABLE_PREEMPTION_WATCHER"),
        ("ray.train.v2._internal.exceptions", "self.health_check_failure ="),
        ("ray.serve.context", "def _get_global_client("),
        ("ray.serve._private.replica", 'add_port_to_grpc_server(self._server, "[::]:0")'),
        ("ray.data.context", "    execution_no_progress_timeout_s: float"),
        ("ray._private.accelerators.nvidia_gpu", "RAY_EXPERIMENTAL_NOSET_CUDA_VISIBLE_DEVICES"),
    ],
)
def test_the_names_that_scenelab_sets_or_reads_are_still_there(ray_address, place, text):
    assert text in inspect.getsource(import_module(place))


def test_a_bootstrap_file_keeps_ray_from_asking_the_clouds_where_it_runs(ray_address, tmp_path, monkeypatch):
    from ray._common.usage import usage_lib
    from ray.dashboard.modules.usage_stats import usage_stats_head

    asked, file = [], tmp_path / "ray_bootstrap_config.yaml"
    monkeypatch.setattr(usage_lib, "get_cloud_from_metadata_requests", lambda: asked.append(file.exists()))
    usage_lib.get_cluster_config_to_report(str(file))
    file.write_text("{}")
    usage_lib.get_cluster_config_to_report(str(file))
    assert asked == [False]
    assert f"~/{file.name}" in inspect.getsource(usage_stats_head)


def test_a_workers_error_is_found_inside_rays_wrappers(ray_address):
    from ray.exceptions import RayTaskError
    from ray.train import ControllerError, WorkerGroupError

    cause = InputError("a file", "it is wrong.", "mend it.")
    task = RayTaskError("work", "a traceback", cause).as_instanceof_cause()
    assert [own_error(e) for e in (task, WorkerGroupError("", {1: task}), ControllerError(cause))] == [
        cause
    ] * 3
