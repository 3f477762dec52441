from functools import partial

import numpy as np
import pytest

from scenelab.pipeline.compute.local_executor import threaded_feed
from scenelab.pipeline.compute.prefetch import ITEMS_PER_TASK, load_within, streamed
from scenelab.pipeline.train.augmentation.examples import Example


def numbered(index, size=92):
    return Example(np.zeros(size, np.uint8), np.array([index], np.int64))


class Eager:
    """Loads a task as soon as it is submitted, which is the worst case for memory."""

    def __init__(self, load):
        self.load, self.tasks = load, []

    def __call__(self, chunk, allowance):
        self.tasks.append(done := load_within(self.load, chunk, allowance))
        return lambda: done


@pytest.mark.parametrize("count", [0, 1, 2, 33, 1000])
@pytest.mark.parametrize("most_bytes", [1, 10_000, 1e9])
def test_every_example_comes_once_and_in_order(count, most_bytes):
    order = np.random.default_rng(0).permutation(count).tolist()
    assert [example.labels[0] for example in streamed(Eager(numbered), order, 4, most_bytes)] == order


@pytest.mark.parametrize("seed", range(20))
def test_memory_stays_within_its_bound_whatever_the_sizes(seed):
    rng = np.random.default_rng(seed)
    sizes, tasks = rng.choice([2, 992, 29_992], 500, p=rng.dirichlet([1, 1, 0.3])), int(rng.integers(1, 20))
    submit, used = Eager(lambda index: numbered(index, sizes[index])), 0
    for index, example in enumerate(streamed(submit, range(500), tasks, 100_000)):
        assert example.labels[0] == index
        assert sum(size for _, size in submit.tasks) - used <= 100_000 + (tasks + 1) * (sizes.max() + 8)
        used += sizes[index] + 8


def test_the_first_task_is_one_image_and_large_ones_are_not_loaded_far_ahead():
    submit = Eager(partial(numbered, size=30_000))
    next(streamed(submit, range(100), 16, 100_000))
    assert [len(loaded) for loaded, _ in submit.tasks] == [1, 1, 1]


def test_small_ones_keep_all_tasks_busy():
    examples = streamed(submit := Eager(numbered), range(10_000), 16)
    for _ in range(1000):
        next(examples)
    assert sum(len(loaded) for loaded, _ in submit.tasks) - 1000 >= 16 * ITEMS_PER_TASK


@pytest.mark.parametrize(("items", "largest"), [(100, 6), (10_000, 128)])
def test_a_short_stream_is_still_shared_among_all_tasks(items, largest):
    list(streamed(submit := Eager(numbered), range(items), 16, most_items=128))
    assert max(len(loaded) for loaded, _ in submit.tasks) == largest


def test_a_later_error_reaches_the_training():
    def load(index):
        if index == 40:
            raise OSError("the shard is gone")
        return numbered(index)

    with pytest.raises(OSError, match="shard is gone"):
        list(threaded_feed(load, range(50)))
