"""Released functions around Ray."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from scenelab.models.errors import ExplainedError
from scenelab.pipeline.compute.capacity import Capacity
from scenelab.pipeline.compute.placement import FEED_CPUS
from scenelab.pipeline.compute.task_errors import own_error
from scenelab.pipeline.training.batches import Example


def ray_data_feed(
    load: Callable[[int], Example], indices: Sequence[int], cpus: float = FEED_CPUS, tasks: int | None = None
) -> Iterator[Example]:
    from scenelab.pipeline.compute.ray_feed import feed_tasks, ray_feed

    return ray_feed(load, indices, cpus, tasks or feed_tasks(Capacity.read().most("CPU")))


def node_cpus() -> list[float]:
    import ray

    return [cpus for node in ray.nodes() if node["Alive"] and (cpus := node["Resources"].get("CPU", 0))]


def gpus() -> int:
    import ray

    return int(ray.cluster_resources().get("GPU", 0))


def check_workers(workers: int) -> None:
    """Refuses more workers than the cluster can ever give."""
    capacity = Capacity.read()
    capacity.check(workers, on_gpus=capacity.most("GPU") > 0)


def explained_cause(error: BaseException) -> ExplainedError | None:
    return cause if isinstance(cause := own_error(error), ExplainedError) else None


@contextmanager
def unwrapped_errors() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if cause := explained_cause(error):
            raise cause from None
        raise
