import os
import shutil
import sys
from pathlib import Path

import pytest
from plates import Factory
from scenes import TINY, write_scenes
from services import free_port, mlflow_server, s3_server
from teams import Team

from scenelab.jobs.recipes import load_recipe
from scenelab.models.ops import operators
from scenelab.pipeline.compute import connection
from scenelab.pipeline.compute.resources import Resources
from scenelab.pipeline.context import Context
from scenelab.pipeline.data.datasets import Dataset
from scenelab.pipeline.ingest.stage import ingest
from scenelab.pipeline.storage.workspace import Workspace
from scenelab.pipeline.train.stage import train


def uses_ray(item):
    return item is not None and ("ray_address" in item.fixturenames or bool(item.get_closest_marker("ray")))


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Two processes run the tests. Those that share a Ray, the servers or a file stay in one of them."""
    items.sort(key=uses_ray, reverse=True)
    for item in items:
        if uses_ray(item):
            item.add_marker(pytest.mark.ray)  # so that `-m "not ray"` also spares the fixture's users
            item.add_marker(pytest.mark.xdist_group("ray"))
        elif {"s3", "mlflow_address"} & set(item.fixturenames):
            item.add_marker(pytest.mark.xdist_group("servers"))
        else:
            item.add_marker(pytest.mark.xdist_group(item.path.stem))


def pytest_runtest_teardown(item, nextitem):
    """The shared Ray ends after its last test, as even an idle one takes a sixth of a core."""
    if uses_ray(item) and not uses_ray(nextitem) and "ray" in sys.modules:
        sys.modules["ray"].shutdown()


@pytest.fixture(scope="session", autouse=True)
def isolated_services():
    """Tests never use the cluster, tracker or workspace of the shell that starts them."""
    with pytest.MonkeyPatch.context() as patch:
        for name in ("RAY_ADDRESS", "MLFLOW_TRACKING_URI", "MLFLOW_EXPERIMENT_NAME", "SCENELAB_WORKSPACE"):
            patch.delenv(name, raising=False)
        # Ray reads it when it is imported, which a test may do before the shared Ray starts.
        patch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
        patch.setenv("RAY_worker_niceness", "0")  # at Ray's 15, the other test process would starve them
        yield


@pytest.fixture(autouse=True)
def no_earlier_kernel_warnings():
    operators.kernel_warnings.clear()


@pytest.fixture(scope="session")
def ray_address():
    """One private Ray for all tests that are about Ray. Small work still runs in the test's own process."""
    connection.connect()
    import ray

    yield ray.get_runtime_context().gcs_address
    ray.shutdown()


@pytest.fixture(params=["local", pytest.param("ray", marks=pytest.mark.ray)])
def engine(request):
    """Runs a test once on each."""
    if request.param == "ray":
        request.getfixturevalue("ray_address")
    return request.param


@pytest.fixture(scope="session")
def workspace(tmp_path_factory):
    """Shared by all tests. Its name has characters that mean something in a URI."""
    return Workspace.at(tmp_path_factory.mktemp("shared") / "wörk space%20#1")


@pytest.fixture(scope="session")
def dataset(workspace, tmp_path_factory):
    source = write_scenes(tmp_path_factory.mktemp("scenes"), {"train": 9, "val": 3, "test": 11})
    ingest(Context(workspace), source, "scenes")
    return Dataset.open(workspace, "scenes")


@pytest.fixture(scope="session")
def trained(workspace, dataset):
    return train(Context(workspace, Resources(workers=1)), dataset, load_recipe("demo", TINY), "first")


@pytest.fixture(scope="session")
def first_champion(tmp_path_factory):
    folder = tmp_path_factory.mktemp("team")
    write_scenes(folder / "photos", {"train": 12, "val": 10})
    return folder, Team(folder).retrain(epochs=1)


@pytest.fixture
def team(first_champion, tmp_path):
    """Its own copy of a source, and of a workspace in which the model `streets` has a weak champion."""
    return Team(shutil.copytree(first_champion[0], tmp_path / "team"), first_champion[1])


@pytest.fixture(scope="session")
def factory(tmp_path_factory):
    return Factory.set_up(tmp_path_factory.mktemp("factory"))


@pytest.fixture
def own_factory(factory, tmp_path):
    return Factory(shutil.copytree(factory.folder, tmp_path / "factory"))


@pytest.fixture
def port():
    return free_port()


@pytest.fixture(scope="session")
def s3():
    with s3_server() as environment:
        yield environment


@pytest.fixture(scope="session")
def mlflow_address(tmp_path_factory):
    with mlflow_server(tmp_path_factory.mktemp("mlflow")) as address:
        yield address


@pytest.fixture
def bucket(s3, monkeypatch, tmp_path):
    """An empty workspace on S3."""
    for name, value in (s3 | {"XDG_CACHE_HOME": str(tmp_path / "cache")}).items():
        monkeypatch.setenv(name, value)
    return Workspace.at(f"s3://team/{tmp_path.name}")


@pytest.fixture(scope="session")
def real_data():
    if "SCENELAB_TEST_DATA" not in os.environ:
        pytest.skip("SCENELAB_TEST_DATA is not set")
    return Path(os.environ["SCENELAB_TEST_DATA"]).resolve()
