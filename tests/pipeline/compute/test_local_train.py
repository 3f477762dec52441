import pytest
import torch
from scenes import CLASSES, TINY

from scenelab.jobs.recipes import load_recipe
from scenelab.models.errors import ExplainedError
from scenelab.pipeline.compute import local_train
from scenelab.pipeline.storage.buckets import BucketPath
from scenelab.pipeline.train.checkpoint import Checkpoint
from scenelab.pipeline.train.initialization import initial_network
from scenelab.pipeline.train.stage import training_data
from scenelab.pipeline.train.worker import Job


@pytest.fixture
def fit(dataset):
    recipe = load_recipe("demo", [*TINY, "execution.max_failures=2"])
    job, network = Job(recipe, training_data(dataset, recipe), [1.0] * 3), initial_network(recipe, CLASSES)
    return lambda folder: Checkpoint.read(local_train.fit(job, network, False, folder, lambda event: None))


def test_it_outlasts_a_buckets_outage_but_not_one_that_stays(fit, bucket, monkeypatch, tmp_path):
    write, refusals = BucketPath.write_bytes, [2]

    def write_unless_away(path, content):
        if refusals[0]:
            refusals[0] -= 1
            raise OSError("AWS Error NETWORK_CONNECTION")
        write(path, content)

    monkeypatch.setattr(BucketPath, "write_bytes", write_unless_away)
    monkeypatch.setattr(local_train, "SECONDS_BETWEEN_TRIES", 0)
    torch.testing.assert_close(
        fit(bucket.store / "a/checkpoints").weights, fit(tmp_path).weights, atol=0, rtol=0
    )
    refusals[0] = 3
    with pytest.raises(ExplainedError, match=r"max_failures=2, the last time with: AWS Error"):
        fit(bucket.store / "b/checkpoints")


def test_the_callers_random_numbers_and_threads_stay_as_they_were(fit, tmp_path):
    before = torch.get_rng_state().tolist(), torch.get_num_threads()
    fit(tmp_path)
    assert (torch.get_rng_state().tolist(), torch.get_num_threads()) == before
