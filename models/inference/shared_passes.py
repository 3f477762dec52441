"""Lets the threads that label images on one GPU share forward passes."""

import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from typing import NamedTuple, TypeVar

import torch
from torch import Tensor

from scenelab.models.inference.tiling import largest_tile
from scenelab.models.nn.backbones.base import FrozenMaps
from scenelab.models.nn.network import LabelingNetwork

THREADS_PER_GPU = 8  # which decode, resize and score

Outputs = tuple[Tensor, ...]
Result = TypeVar("Result")

_GPU_THREAD = ThreadPoolExecutor(1, "gpu")


def in_turn(function: Callable[..., Result], *arguments: object) -> Result:
    """On the one thread that runs networks on the GPU. cuDNN plans its layers anew for every thread."""
    return _GPU_THREAD.submit(torch.inference_mode()(function), *arguments).result()


class _Request(NamedTuple):
    images: Tensor
    resolution: float
    frozen: FrozenMaps | None
    outputs: Future[Outputs]

    def kind(self) -> tuple[object, ...]:
        return self.images.shape, self.resolution, self.frozen is None


class _Passes:
    """Whoever gets the network takes along the others that wait with images of the same size.

    So nobody waits for a batch to fill, and batches grow just when the network is the bottleneck.
    """

    def __init__(self, forward: Callable[..., Outputs], most_pixels: int) -> None:
        self._forward, self._most_pixels = forward, most_pixels
        self._waiting: dict[int, _Request] = {}
        self._turn = threading.Lock()

    def __call__(self, images: Tensor, resolution: float = 1.0, frozen: FrozenMaps | None = None) -> Outputs:
        own = self._waiting[threading.get_ident()] = _Request(images, resolution, frozen, Future())
        with self._turn:
            if not own.outputs.done():
                del self._waiting[threading.get_ident()]
                alike = [key for key, other in self._waiting.copy().items() if other.kind() == own.kind()]
                room = max(0, self._most_pixels // images[:, 0].numel() - 1)
                in_turn(self._run, [own, *map(self._waiting.pop, alike[:room])])
        return own.outputs.result()

    def _run(self, batch: list[_Request]) -> None:
        try:
            frozen = batch[0].frozen
            if frozen is not None:
                stages = zip(*(request.frozen.maps for request in batch if request.frozen), strict=True)
                frozen = FrozenMaps(frozen.blocks, [torch.cat(stage) for stage in stages])
            outputs = self._forward(
                torch.cat([request.images for request in batch]), batch[0].resolution, frozen
            )
            for request, *own in zip(batch, *(part.chunk(len(batch)) for part in outputs), strict=True):
                request.outputs.set_result(tuple(own))
        except Exception as error:
            for request in batch:
                request.outputs.set_exception(error)


def share_passes(network: LabelingNetwork) -> None:
    """A batch takes no more memory than the largest tile."""
    most_pixels = largest_tile(network.classes, network.crf is not None, 1)
    vars(network)["described"] = _Passes(network.described, most_pixels)


@contextmanager
def passes_shared(network: LabelingNetwork) -> Iterator[None]:
    share_passes(network)
    try:
        yield
    finally:
        del vars(network)["described"]
