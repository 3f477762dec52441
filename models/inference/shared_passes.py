"""Lets the threads that label images on one GPU share forward passes."""

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from typing import NamedTuple, TypeVar

import torch
from torch import Tensor

from scenelab.models.inference.tiling import max_memory_tile
from scenelab.models.nn.backbones.base import FrozenMaps
from scenelab.models.nn.network import LabelingNetwork

THREADS_PER_GPU = 8  # which decode, resize and score

Result = TypeVar("Result")

_GPU_THREAD = ThreadPoolExecutor(1, "gpu")


def in_turn(function: Callable[..., Result], *arguments: object) -> Result:
    """Calls it on the one thread that runs networks on the GPU, as cuDNN plans anew for every thread."""
    return _GPU_THREAD.submit(torch.inference_mode()(function), *arguments).result()


class _Request(NamedTuple):
    images: Tensor
    resolution: float
    frozen: FrozenMaps | None
    outputs: Future[tuple[Tensor, Tensor]]

    def batch_key(self) -> tuple[object, ...]:
        return self.images.shape, self.resolution, self.frozen is None


class _BatchedForward:
    """Stands in for `forward`. The thread that gets the network also runs the waiting images of its size.

    So no thread waits for a batch to fill, and batches grow just when the network is the bottleneck.
    """

    def __init__(self, network: LabelingNetwork) -> None:
        self._forward = network.forward
        self._most_pixels = max_memory_tile(network.classes, network.crf is not None, 1)
        self._waiting: dict[int, _Request] = {}
        self._lock = threading.Lock()

    def __call__(
        self,
        images: Tensor,
        resolution: float = 1.0,
        frozen: FrozenMaps | None = None,
        return_features: bool = False,
    ) -> Tensor | tuple[Tensor, Tensor]:
        request = _Request(images, resolution, frozen, Future())
        self._waiting[threading.get_ident()] = request
        with self._lock:
            if not request.outputs.done():
                del self._waiting[threading.get_ident()]
                in_turn(self._run, [request, *self._take_alike(request)])
        scores, features = request.outputs.result()
        return (scores, features) if return_features else scores

    def _take_alike(self, request: _Request) -> list[_Request]:
        """Takes the waiting requests that can join this one, in the memory of the largest tile."""
        key = request.batch_key()
        threads = [thread for thread, other in self._waiting.copy().items() if other.batch_key() == key]
        free_places = max(0, self._most_pixels // request.images[:, 0].numel() - 1)
        return [self._waiting.pop(thread) for thread in threads[:free_places]]

    def _run(self, batch: list[_Request]) -> None:
        try:
            frozen = batch[0].frozen
            if frozen is not None:
                stages = zip(*(request.frozen.maps for request in batch if request.frozen), strict=True)
                frozen = FrozenMaps(frozen.blocks, [torch.cat(stage) for stage in stages])
            images = torch.cat([request.images for request in batch])
            outputs = self._forward(images, batch[0].resolution, frozen, return_features=True)
            shares = [output.chunk(len(batch)) for output in outputs]
            for request, scores, features in zip(batch, *shares, strict=True):
                request.outputs.set_result((scores, features))
        except Exception as error:
            for request in batch:
                request.outputs.set_exception(error)


def share_passes(network: LabelingNetwork) -> None:
    """Makes the network batch the calls that reach it from several threads."""
    vars(network)["forward"] = _BatchedForward(network)


@contextmanager
def passes_shared(network: LabelingNetwork) -> Iterator[None]:
    """As `share_passes`, until the block ends."""
    share_passes(network)
    try:
        yield
    finally:
        del vars(network)["forward"]
