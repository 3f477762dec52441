import numpy as np
import pytest

from scenelab.pipeline.training.batches import Example
from scenelab.pipeline.training.waves import in_waves


def numbered(indices):
    return [Example(np.zeros(92, np.uint8), np.array([index], np.int64)) for index in indices]


@pytest.mark.parametrize("count", [0, 1, 32, 33, 1000])
@pytest.mark.parametrize("most_bytes", [1, 10_000, 1e9])
def test_every_example_comes_once_and_in_order(count, most_bytes):
    order = np.random.default_rng(0).permutation(count).tolist()
    assert [example.labels[0] for example in in_waves(numbered, order, most_bytes)] == order


def test_one_wave_is_loaded_ahead_and_waves_grow_to_half_of_the_memory():
    sizes = []
    examples = in_waves(lambda some: sizes.append(len(some)) or numbered(some), range(10_000), 40_000)
    for _ in range(32 + 128 + 1):
        next(examples)
    examples.close()
    assert sizes == [32, 128, 200, 200]


def test_a_later_waves_error_reaches_the_training():
    def load(indices):
        if 40 in indices:
            raise OSError("the shard is gone")
        return numbered(indices)

    with pytest.raises(OSError, match="shard is gone"):
        list(in_waves(load, range(50), 1e9))
