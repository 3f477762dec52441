"""Which executor a stage gets. tests/jobs/submit/test_cluster.py asks real nodes what they see."""

import pytest
from scenes import write_scenes

from scenelab import api
from scenelab.models.errors import InputError
from scenelab.pipeline.compute import choice, nodes, this_computer
from scenelab.pipeline.compute.choice import Files, uses_ray
from scenelab.pipeline.compute.local_executor import LocalExecutor
from scenelab.pipeline.compute.resources import Resources
from scenelab.pipeline.context import Context

CLUSTER = "127.0.0.1:1"


@pytest.fixture
def photos(tmp_path):
    return Files(list(write_scenes(tmp_path / "source", {"train": 9}).glob("images/*/*")))


@pytest.fixture
def blind_cluster(monkeypatch):
    """A cluster whose other nodes see nothing of this computer's disk."""

    def refuse(workspace):
        raise InputError(workspace.store, "a node does not see it.", "share it.")

    monkeypatch.setenv("RAY_ADDRESS", CLUSTER)
    monkeypatch.setattr(nodes, "check_shared", refuse)
    monkeypatch.setattr(nodes, "is_seen_everywhere", lambda workspace, folders: False)


@pytest.mark.parametrize(
    ("engine", "workers", "is_large", "address", "on_ray"),
    [
        ("auto", None, False, "", False),
        ("auto", 1, False, "local", False),
        ("auto", 2, False, "", True),
        ("auto", (1, 2), False, "", True),
        ("auto", 1, True, "", True),
        ("auto", 1, False, CLUSTER, True),
        ("ray", 1, False, "", True),
        ("local", 1, True, CLUSTER, False),
    ],
)
def test_ray_is_for_several_workers_a_cluster_and_large_data(
    monkeypatch, photos, engine, workers, is_large, address, on_ray
):
    monkeypatch.setenv("RAY_ADDRESS", address)
    monkeypatch.setattr(this_computer, "gpu_count", lambda: 0)
    monkeypatch.setattr(choice, "LARGE_IMAGES", 8 if is_large else 9)
    assert uses_ray(Resources(engine, workers), photos, for_network=True) == on_ray


def test_several_workers_are_refused_on_the_local_engine():
    with pytest.raises(InputError, match="several workers need Ray"):
        Resources("local", 2)


@pytest.mark.parametrize(
    ("resources", "is_local"),
    [
        (Resources(), False),
        (Resources(workers=2), False),
        (Resources(workers=1), True),
        (Resources(device="cpu"), True),
    ],
)
def test_several_gpus_take_ray_for_a_network_only(workspace, dataset, monkeypatch, resources, is_local):
    monkeypatch.setattr(this_computer, "gpu_count", lambda: 2)
    context = Context(workspace, resources)
    assert context.executor().is_local == is_local
    assert context.task_executor(dataset.images(["train"])).is_local


@pytest.mark.parametrize(("limit", "value"), [("LARGE_IMAGES", 8), ("LARGE_BYTES", 5000)])
def test_data_is_large_by_its_images_or_by_its_bytes(workspace, dataset, photos, monkeypatch, limit, value):
    def are_local():
        context = Context(workspace)
        stored = context.task_executor(dataset.images(["train"]))
        return stored.is_local, context.file_executor(photos, []).is_local

    monkeypatch.setattr(choice, "FEW_IMAGES", 0)
    assert are_local() == (True, True)
    monkeypatch.setattr(choice, limit, value)
    assert are_local() == (False, False)


@pytest.mark.parametrize(
    ("resources", "few_images", "is_local"),
    [
        (Resources(), 9, True),
        (Resources(), 8, False),
        (Resources(workers=1), 9, False),
        (Resources("ray"), 9, False),
    ],
)
def test_a_cluster_gets_few_files_only_on_request(
    workspace, photos, monkeypatch, resources, few_images, is_local
):
    monkeypatch.setenv("RAY_ADDRESS", CLUSTER)
    monkeypatch.setattr(nodes, "is_seen_everywhere", lambda workspace, folders: True)
    monkeypatch.setattr(choice, "FEW_IMAGES", few_images)
    assert Context(workspace, resources).file_executor(photos, []).is_local == is_local


def test_the_head_works_alone_on_files_that_other_nodes_do_not_see(
    workspace, photos, blind_cluster, monkeypatch
):
    monkeypatch.setattr(choice, "IMAGES_FOR_PROCESSES", 8)
    resources = Resources("ray")
    assert Context(workspace, resources).file_executor(photos, []) == LocalExecutor(
        resources, in_processes=True
    )


@pytest.mark.parametrize("command", [api.run, api.retrain])
def test_a_workspace_that_nodes_do_not_see_is_refused_before_a_download(
    blind_cluster, tmp_path, port, command
):
    """Nothing listens on that port, so a download would fail with another message."""
    with pytest.raises(InputError, match="a node does not see it"):
        command(f"http://127.0.0.1:{port}/photos.zip", "a", recipe="demo", workspace=tmp_path, progress=False)
