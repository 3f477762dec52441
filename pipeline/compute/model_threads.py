"""A model applied to many images by the threads of one process.

On CPUs one thread labels an image. Sums then run in one order, so labels depend neither on the executor nor
on the number of workers. A GPU is served by several threads, which decode and score while it works.
"""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from functools import partial

import torch

from scenelab.models.device_errors import LABELLING_FIX, device_errors_explained
from scenelab.models.inference.shared_passes import THREADS_PER_GPU, passes_shared
from scenelab.models.nn.network import LabelingNetwork
from scenelab.pipeline.compute import this_computer
from scenelab.pipeline.compute.executor import BYTES_PER_IMAGE, Item, Model, Result
from scenelab.pipeline.compute.gpu_driver import require_gpu


def on_threads(
    model: Model,
    function: Callable[[Model, Item], Result],
    items: Sequence[Item],
    threads: int,
    batched: bool,
) -> Iterator[Result]:
    """Yields the results in order. With `batched`, images of one size share the network's passes."""
    with (
        device_errors_explained("labelling", LABELLING_FIX),
        passes_shared(model.network) if batched else nullcontext(),
        ThreadPoolExecutor(threads, initializer=torch.set_num_threads, initargs=(1,)) as pool,
    ):
        yield from pool.map(partial(function, model), items)


def place_network(network: LabelingNetwork, on_gpu: bool, cpu_threads: int) -> int:
    """Moves the network to its device, and returns the number of threads that should feed it."""
    if on_gpu:
        require_gpu()
    with device_errors_explained("labelling", LABELLING_FIX):
        network.to("cuda" if on_gpu else "cpu")
    memory = this_computer.memory_limit()
    if on_gpu:
        memory = min(memory, torch.cuda.get_device_properties(0).total_memory)
    return max(1, min(THREADS_PER_GPU if on_gpu else cpu_threads, memory // BYTES_PER_IMAGE))
