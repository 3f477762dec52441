"""The cluster's and Kubernetes' files, checked offline."""

import json
import re
import shlex
import tomllib
from importlib.metadata import version
from pathlib import Path

import kubernetes_validate
import pytest
import yaml
from typer.main import get_command
from typer.testing import CliRunner

from scenelab.jobs.cli import app
from scenelab.jobs.deployment import write_deployment
from scenelab.jobs.retrain.cron import next_time
from scenelab.jobs.submit.bundle import pack
from scenelab.models.errors import InputError
from scenelab.pipeline.compute.capacity import GROUPS_VARIABLE, Capacity, declared_groups

ROOT = Path(__file__).parents[1]
KUBERNETES = "1.33"
IMAGE = "registry.example.org/scenelab:1"


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    folder = tmp_path_factory.mktemp("deployment")
    done = CliRunner().invoke(app, ["deployment", str(folder), "--bucket", "s3://ours/", "--image", IMAGE])
    assert sorted(done.stdout.splitlines()) == sorted(map(str, folder.iterdir()))
    return folder


def read(name):
    return next(yaml.safe_load_all((ROOT / name).read_text()))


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


def documents(folder):
    files = [file for file in folder.glob("*.yaml") if file.name != "cluster.yaml"]
    return [document for file in files for document in yaml.safe_load_all(file.read_text())]


def ray_clusters(folder):
    specs = {document["kind"]: document.get("spec") for document in documents(folder)}
    jobs = specs["RayJob"], specs["RayCronJob"]["jobTemplate"]
    return [*(job["rayClusterSpec"] for job in jobs), specs["RayService"]["rayClusterConfig"]]


def test_kubernetes_own_objects_fit_its_schema(written):
    own = [document for document in documents(written) if document["apiVersion"] != "ray.io/v1"]
    assert len(own) == 9
    for document in own:
        kubernetes_validate.validate(document, KUBERNETES, strict=True)


def test_rays_pods_are_valid_and_have_the_account_the_settings_and_the_gpus_toleration(written):
    run, retrain, service = ray_clusters(written)
    assert run == retrain
    for cluster in (run, service):
        assert (cluster["rayVersion"], cluster["authOptions"]) == (version("ray"), {"mode": "token"})
        for group in (cluster["headGroupSpec"], *cluster["workerGroupSpecs"]):
            pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "a"}, **group["template"]}
            kubernetes_validate.validate(pod, KUBERNETES, strict=True)
            (container,) = pod["spec"]["containers"]
            assert (pod["spec"]["serviceAccountName"], container["image"]) == ("scenelab", IMAGE)
            assert container["envFrom"][0]["configMapRef"]["name"] == "scenelab-settings"
            assert ("nvidia.com/gpu" in container["resources"]["limits"]) == ("tolerations" in pod["spec"])


@pytest.mark.parametrize("name", ["rayjob.yaml", "retrain.yaml"])
def test_a_jobs_command_parses(written, name):
    spec = read(written / name)["spec"]
    words = shlex.split(spec.get("jobTemplate", spec)["entrypoint"])[1:]
    assert {"--data=s3://ours/photos", "--workers=1:4"} <= set(pack(get_command(app), words).arguments)


def test_the_services_application_builds_with_a_replica_for_each_pod(written):
    from ray._common.utils import import_attr
    from ray.serve._private.api import call_user_app_builder_with_args_if_necessary as build
    from ray.serve.schema import ServeDeploySchema

    spec = read(written / "rayservice.yaml")["spec"]
    (config,) = ServeDeploySchema.model_validate(yaml.safe_load(spec["serveConfigV2"])).applications
    replicas = build(import_attr(config.import_path), config.args)._bound_deployment
    assert replicas.num_replicas == spec["rayClusterConfig"]["workerGroupSpecs"][0]["replicas"]
    assert replicas.init_args[0]._bound_deployment.init_args == ("models:/streets@champion", True)


def test_the_files_are_filled_in_and_an_edited_one_is_not_replaced(written, tmp_path):
    assert not [file for file in written.iterdir() if re.search(b"BUCKET|IMAGE\\b", file.read_bytes())]
    assert (written / "constraints.txt").read_text() == (ROOT / "constraints.txt").read_text()
    (tmp_path / "settings.yaml").write_text("edited")
    with pytest.raises(InputError, match=r"settings\.yaml"):
        write_deployment(tmp_path, "ours", IMAGE)
    with pytest.raises(InputError, match="without a folder"):
        write_deployment(tmp_path, "s3://ours/photos", IMAGE)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["edited"]


def test_a_head_knows_how_far_its_cluster_may_grow(tmp_path, monkeypatch):
    from ray.autoscaler._private.util import prepare_config

    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "ray_bootstrap_config.yaml").write_text(json.dumps(prepare_config(read("cluster.yaml"))))
    asleep = Capacity([{}], declared_groups())
    assert (asleep.most("GPU"), asleep.most("CPU")) == (8, 128)
    monkeypatch.setenv(GROUPS_VARIABLE, read("jobs/deployment/settings.yaml")["data"][GROUPS_VARIABLE])
    groups = read("jobs/deployment/rayjob.yaml")["spec"]["rayClusterSpec"]["workerGroupSpecs"]
    limits = [
        (g["template"]["spec"]["containers"][0]["resources"]["limits"], g["maxReplicas"]) for g in groups
    ]
    assert [(kind["CPU"], kind.get("GPU", 0), most) for kind, most in declared_groups()] == [
        (float(kind["cpu"]), float(kind.get("nvidia.com/gpu", 0)), most) for kind, most in limits
    ]


def test_the_schedule_is_weekly():
    schedule = read("jobs/deployment/retrain.yaml")["spec"]["schedule"]
    first = next_time(schedule, 1.8e9)
    assert next_time(schedule, first) - first == 7 * 24 * 3600


def test_every_node_gets_one_python_every_extra_and_what_triton_needs():
    set_up, image = (
        "\n".join(read("cluster.yaml")["setup_commands"]),
        (ROOT / "jobs/deployment/Dockerfile").read_text(),
    )
    assert re.findall(r"--python (3\.\d+\.\d+) ", set_up) == re.findall(r"FROM python:([\d.]+)-", image) != []
    assert re.search(r"bin/pip install uv==\d", set_up)
    assert "python3 -m pip" not in set_up  # Ubuntu 24.04 refuses to change its own Python
    assert all(re.search(r"apt-get install .* gcc libc6-dev", text) for text in (set_up, image))
    assert "LD_LIBRARY_PATH=/usr/local/nvidia/lib64" in image
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
    wanted = f"[{','.join(sorted(extras.keys() - {'bench', 'dev'}))}]"
    assert all(wanted in text for text in (set_up, image))
