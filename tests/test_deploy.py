"""The cluster's and Kubernetes' files, checked offline."""

import json
import re
import shlex
from importlib.metadata import version
from pathlib import Path

import kubernetes_validate
import pytest
import yaml
from typer.main import get_command

from scenelab.jobs.cli import app
from scenelab.jobs.retrain.cron import next_time
from scenelab.jobs.submit.bundle import pack
from scenelab.pipeline.compute.capacity import GROUPS_VARIABLE, Capacity, declared_groups

ROOT = Path(__file__).parents[1]
KUBERNETES = "1.33"


def read(name):
    return yaml.safe_load((ROOT / name).read_text())


def test_the_cluster_fits_rays_schema_and_none_of_its_unsafe_defaults_is_left(monkeypatch):
    from ray.autoscaler._private.util import prepare_config, validate_config

    monkeypatch.chdir(ROOT)
    validate_config(config := prepare_config(read("cluster.yaml")))
    commands = " ".join(str(value) for key, value in config.items() if key.endswith("commands"))
    assert config["auth_mode"] == "token"
    assert "--dashboard-host=127.0.0.1" in commands
    assert "constraints.txt" in commands
    assert "0.0.0.0" not in commands
    assert "dev0" not in commands
    head = config["available_node_types"][config["head_node_type"]]
    assert "InstanceMarketOptions" not in head["node_config"]


@pytest.mark.parametrize("name", ["rayjob.yaml", "retrain.yaml"])
def test_a_manifest_has_valid_pods_and_a_command_that_parses(name):
    spec, settings = read(f"deploy/{name}")["spec"], read("deploy/settings.yaml")
    job = spec.get("jobTemplate", spec)
    cluster = job["rayClusterSpec"]
    kubernetes_validate.validate(settings, KUBERNETES, strict=True)
    for group in (cluster["headGroupSpec"], *cluster["workerGroupSpecs"]):
        pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "a"}, **group["template"]}
        kubernetes_validate.validate(pod, KUBERNETES, strict=True)
        assert (
            pod["spec"]["containers"][0]["envFrom"][0]["configMapRef"]["name"] == settings["metadata"]["name"]
        )
    assert (cluster["rayVersion"], cluster["authOptions"]) == (version("ray"), {"mode": "token"})
    assert "--workers=1:4" in pack(get_command(app), shlex.split(job["entrypoint"])[1:]).arguments


def test_a_head_knows_how_far_its_cluster_may_grow(tmp_path, monkeypatch):
    from ray.autoscaler._private.util import prepare_config

    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "ray_bootstrap_config.yaml").write_text(json.dumps(prepare_config(read("cluster.yaml"))))
    asleep = Capacity([{}], declared_groups())
    assert (asleep.most("GPU"), asleep.most("CPU")) == (8, 128)
    monkeypatch.setenv(GROUPS_VARIABLE, read("deploy/settings.yaml")["data"][GROUPS_VARIABLE])
    groups = read("deploy/rayjob.yaml")["spec"]["rayClusterSpec"]["workerGroupSpecs"]
    limits = [
        (g["template"]["spec"]["containers"][0]["resources"]["limits"], g["maxReplicas"]) for g in groups
    ]
    assert [(kind["CPU"], kind.get("GPU", 0), most) for kind, most in declared_groups()] == [
        (float(kind["cpu"]), float(kind.get("nvidia.com/gpu", 0)), most) for kind, most in limits
    ]


def test_the_schedule_is_weekly():
    schedule = read("deploy/retrain.yaml")["spec"]["schedule"]
    first = next_time(schedule, 1.8e9)
    assert next_time(schedule, first) - first == 7 * 24 * 3600


def test_every_node_gets_one_python_and_what_triton_needs():
    set_up, image = (
        "\n".join(read("cluster.yaml")["setup_commands"]),
        (ROOT / "deploy/Dockerfile").read_text(),
    )
    assert re.findall(r"--python (3\.\d+\.\d+) ", set_up) == re.findall(r"FROM python:([\d.]+)-", image) != []
    assert re.search(r"bin/pip install uv==\d", set_up)
    assert "python3 -m pip" not in set_up  # Ubuntu 24.04 refuses to change its own Python
    assert all(re.search(r"apt-get install .* gcc libc6-dev", text) for text in (set_up, image))
    assert "LD_LIBRARY_PATH=/usr/local/nvidia/lib64" in image
