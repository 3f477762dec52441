import math
from types import SimpleNamespace

import pytest

from scenelab.models.errors import InputError
from scenelab.pipeline.compute.capacity import Capacity
from scenelab.pipeline.compute.placement import concurrent_trainings, default_workers, place, pool_bounds
from scenelab.pipeline.compute.ray_executor import RayExecutor
from scenelab.pipeline.compute.resources import Resources

GPU_NODE = {"CPU": 48, "GPU": 4, "memory": 2e11}
ASLEEP = Capacity([{"memory": 1e10}], [({"memory": 1e10}, 0), (GPU_NODE, 2), ({"CPU": 16}, 4)])
"""An autoscaling cluster of which only the head is up."""


def cpu_nodes(*cores):
    return Capacity([{"CPU": n, "memory": n * 4e9} for n in cores], [])


def test_gpus_that_can_be_started_count():
    assert ASLEEP.uses_gpus("auto")
    assert not ASLEEP.uses_gpus("cpu")
    assert not cpu_nodes(2).uses_gpus("auto")
    assert place(ASLEEP, (8, 16), on_gpus=True).cpus == 1


@pytest.mark.parametrize(
    ("capacity", "workers", "on_gpus", "message"),
    [
        (ASLEEP, 9, True, "there are at most 8"),
        (ASLEEP, (9, 12), True, "there are at most 8"),
        (cpu_nodes(2), 1, True, "has no GPU, and can start none"),
        (cpu_nodes(2), 64, False, "64 workers do not fit on 2 cores"),
        (Capacity([{}], []), 1, False, "do not fit on 0 cores"),
    ],
)
def test_what_the_cluster_can_never_give_is_refused(capacity, workers, on_gpus, message):
    with pytest.raises(InputError, match=message):
        place(capacity, workers, on_gpus)


@pytest.mark.parametrize(
    ("cores", "workers", "each"),
    [((1, 1), (1, 2), 1), ((2,), (1, 2), 1), ((8, 8), (1, 4), 2), ((2,), (3, 5), 3)],
)
def test_an_elastic_node_holds_its_share_and_leaves_room_for_the_data(cores, workers, each):
    placement = place(cpu_nodes(*cores), workers, on_gpus=False)
    assert math.floor(cores[0] / placement.cpus) == each
    assert 0 < placement.feed_cpus <= cores[0] - each * placement.cpus + 1e-9


def test_a_study_fills_the_cluster_as_far_as_the_drivers_memory_allows():
    assert [
        concurrent_trainings(ASLEEP, True, 2, 64e9),
        concurrent_trainings(ASLEEP, True, 1, 4e9),
        concurrent_trainings(cpu_nodes(2), False, 1, 64e9),
    ] == [4, 2, 2]


def test_a_cold_cluster_trains_and_labels_on_the_gpus_that_it_can_start():
    awake = Capacity([GPU_NODE], [])
    assert [default_workers(capacity, True) for capacity in (ASLEEP, awake)] == [(1, 8), 4]
    assert [pool_bounds(capacity, None, True, 10_000, 64) for capacity in (ASLEEP, awake)] == [(1, 8), (4, 4)]
    assert pool_bounds(ASLEEP, None, True, 100, 64) == (1, 1)


def test_gpus_that_are_neither_up_nor_asked_for_leave_the_batch_alone(monkeypatch):
    monkeypatch.setattr(RayExecutor, "read_capacity", lambda executor: ASLEEP)
    assert [RayExecutor(Resources(workers=workers)).world_size for workers in (None, (1, 8))] == [1, 8]


@pytest.mark.parametrize(
    ("capacity", "asked", "batch", "workers"),
    [
        (Capacity([GPU_NODE] * 2, []), None, 38, (1, 1)),
        (Capacity([GPU_NODE] * 2, []), None, 144, (3, 3)),
        (Capacity([GPU_NODE] * 2, []), None, 999, (8, 8)),
        (Capacity([GPU_NODE] * 2, []), 8, 38, (8, 8)),
        (ASLEEP, None, 144, (1, 3)),
        (ASLEEP, (2, 8), 4, (2, 4)),
    ],
)
def test_unless_asked_a_training_takes_only_the_gpus_that_it_fills(
    capacity, asked, batch, workers, monkeypatch
):
    monkeypatch.setattr(RayExecutor, "read_capacity", lambda executor: capacity)
    training = SimpleNamespace(batch_size=batch, example_pixels=96**2)
    assert RayExecutor(Resources(workers=asked)).workers_for(training) == workers


def test_labelling_before_a_training_takes_the_jobs_share_of_the_machines(monkeypatch):
    def labelling_workers(capacity, **resources):
        monkeypatch.setattr(RayExecutor, "read_capacity", lambda executor: capacity)
        return RayExecutor(Resources(**resources)).widened().resources.workers

    assert labelling_workers(cpu_nodes(4, 4), workers=1) == 8
    assert labelling_workers(cpu_nodes(4, 4), workers=1, concurrent_jobs=4) == 2
    assert labelling_workers(ASLEEP) is None
    assert labelling_workers(ASLEEP, workers=2) == 2
