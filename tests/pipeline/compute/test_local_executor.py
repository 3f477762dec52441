import os

import pytest
import torch
from scenes import TINY, write_scenes

from scenelab import api
from scenelab.jobs.recipes import load_recipe
from scenelab.models.errors import ExplainedError
from scenelab.pipeline.compute import local_executor, this_computer
from scenelab.pipeline.compute.local_executor import LocalExecutor
from scenelab.pipeline.compute.resources import Resources
from scenelab.pipeline.context import Context
from scenelab.pipeline.data.datasets import Dataset
from scenelab.pipeline.storage.buckets import BucketPath
from scenelab.pipeline.train import stage

RECIPE = load_recipe("demo", [*TINY, "execution.max_failures=2"])


def train(workspace, name):
    dataset = Dataset.open(workspace, "scenes")
    return stage.train(Context(workspace), dataset, RECIPE, name, stage.TrainOptions(tracked=False))


def test_it_outlasts_a_buckets_outage_but_not_one_that_stays(bucket, monkeypatch, tmp_path):
    write = BucketPath.write_bytes
    refusals = 0

    def write_unless_away(path, content):
        nonlocal refusals
        if refusals and "/checkpoints/" in str(path):
            refusals -= 1
            raise OSError("AWS Error NETWORK_CONNECTION")
        write(path, content)

    def weights(name):
        model = api.load_model(train(bucket, name).run, workspace=str(bucket.store))
        return model.network.state_dict()

    monkeypatch.setattr(BucketPath, "write_bytes", write_unless_away)
    monkeypatch.setattr(local_executor, "SECONDS_BETWEEN_TRIES", 0)
    api.ingest(write_scenes(tmp_path / "source", {"train": 9}), "scenes", workspace=bucket, progress=False)
    unbroken = weights("unbroken")
    refusals = 2
    torch.testing.assert_close(weights("outage"), unbroken, atol=0, rtol=0)
    assert refusals == 0
    refusals = 3
    with pytest.raises(ExplainedError, match=r"max_failures=2, the last time with: AWS Error"):
        train(bucket, "gone")


def test_the_callers_random_numbers_and_threads_stay_as_they_were(workspace, dataset):
    before = torch.get_rng_state().tolist(), torch.get_num_threads()
    train(workspace, "polite")
    assert (torch.get_rng_state().tolist(), torch.get_num_threads()) == before


def test_many_small_items_are_mapped_in_other_processes(monkeypatch):
    monkeypatch.setattr(this_computer, "usable_threads", lambda: 2)
    results = LocalExecutor(Resources(), in_processes=True).map(lambda item: (item, os.getpid()), range(100))
    items, processes = zip(*results, strict=True)
    assert list(items) == list(range(100))
    assert os.getpid() not in processes
