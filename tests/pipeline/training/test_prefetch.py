import numpy as np
import pytest

from scenelab.pipeline.training.batches import Example
from scenelab.pipeline.training.prefetch import prefetched


def numbered(indices):
    return [Example(np.zeros(92, np.uint8), np.array([index], np.int64)) for index in indices]


@pytest.mark.parametrize("count", [0, 1, 32, 33, 1000])
@pytest.mark.parametrize("most_bytes", [1, 10_000, 1e9])
def test_every_example_comes_once_and_in_order(count, most_bytes):
    order = np.random.default_rng(0).permutation(count).tolist()
    assert [example.labels[0] for example in prefetched(numbered, order, most_bytes)] == order


def test_one_chunk_is_loaded_ahead_and_chunks_grow_to_half_of_the_memory():
    sizes = []
    examples = prefetched(lambda some: sizes.append(len(some)) or numbered(some), range(10_000), 40_000)
    for _ in range(32 + 128 + 1):
        next(examples)
    examples.close()
    assert sizes == [32, 128, 200, 200]


def test_a_later_chunks_error_reaches_the_training():
    def load(indices):
        if 40 in indices:
            raise OSError("the shard is gone")
        return numbered(indices)

    with pytest.raises(OSError, match="shard is gone"):
        list(prefetched(load, range(50), 1e9))
