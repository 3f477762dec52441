import errno
from pathlib import Path

import pytest
from scenes import write_scenes

from scenelab.models.errors import InputError
from scenelab.pipeline.compute.ray_executor import task_rows
from scenelab.pipeline.compute.resources import Resources
from scenelab.pipeline.context import Context
from scenelab.pipeline.data.class_counts import class_statistics
from scenelab.pipeline.data.datasets import Dataset
from scenelab.pipeline.data.photo_index import photos_of
from scenelab.pipeline.data.shard_files import count_pixels
from scenelab.pipeline.ingest.stage import ingest
from scenelab.pipeline.storage.workspace import Workspace


def test_both_engines_store_the_same_version_and_find_the_same_in_it(ray_address, tmp_path):
    source = write_scenes(tmp_path / "source", {"train": 70, "val": 6})
    found = []
    for engine in ("local", "ray"):
        context = Context(Workspace.at(tmp_path / engine), Resources(engine))
        ingest(context, source, "a")
        dataset = Dataset.open(context.workspace, "a")
        photos = photos_of(context, dataset, ["train", "val"])
        found.append((dataset.manifest, class_statistics(context, dataset), photos))
    assert found[0] == found[1]


@pytest.fixture
def executor(workspace, engine):
    return Context(workspace, Resources(engine)).executor()


def test_results_come_in_the_order_of_their_items(executor):
    assert executor.map(str, range(100)) == [str(number) for number in range(100)]
    assert executor.map(str, []) == []


def test_ray_data_waits_for_spot_nodes_without_a_limit(ray_address):
    from ray.data import DataContext

    assert DataContext().execution_no_progress_timeout_s > 0
    assert task_rows([1], 1).map(dict).context.execution_no_progress_timeout_s == -1


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="it needs a device that is always full")
def test_a_tasks_full_disk_is_raised_as_itself(executor):
    with pytest.raises(OSError, match=r"^\[Errno") as raised:
        executor.map(lambda text: Path("/dev/full").write_text(text), ["a"])
    assert (type(raised.value), raised.value.errno) == (OSError, errno.ENOSPC)


def test_a_tasks_damaged_shard_is_raised_as_itself(executor, tmp_path):
    (tmp_path / "cut.parquet").write_bytes(b"PAR1")
    with pytest.raises(InputError, match=r"cut\.parquet: this shard is missing or damaged") as raised:
        executor.map(count_pixels, [tmp_path / "cut.parquet"])
    assert type(raised.value) is InputError
