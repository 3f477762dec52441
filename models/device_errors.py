"""Tells a device's failures that would only happen again from those that a restart may outlast."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from scenelab.models.errors import ExplainedError

TRAINING_FIX = "lower train.batch_size or data.crop under a new --name, or free some memory and repeat."
LABELLING_FIX = "end the other programs that use it, or give fewer --workers or --device cpu."
_HARDWARE = (
    "ECC error",
    "NVLink error",
    "busy or unavailable",
    "unspecified launch failure",
    "unknown error",
)


@contextmanager
def device_errors_explained(work: str, memory_fix: str) -> Iterator[None]:
    """PyTorch gives the cause in a message's first line, and ends with advice on debugging."""
    try:
        yield
    except (RuntimeError, MemoryError) as error:
        cause = str(error).strip().partition("\n")[0]
        is_cuda = cause.startswith(("CUDA error", "cuDNN error", "Triton Error"))
        if isinstance(error, torch.OutOfMemoryError) or (is_cuda and "out of memory" in cause):
            raise ExplainedError(work, f"the GPU ran out of memory ({cause[:200]}).", memory_fix) from error
        if isinstance(error, MemoryError) or "DefaultCPUAllocator" in cause:
            raise ExplainedError(work, "the computer ran out of memory.", memory_fix) from error
        if "does not have a deterministic implementation" in cause:
            raise ExplainedError(
                work,
                f"PyTorch has no deterministic version of {cause.split()[0]}.",
                "leave execution.deterministic out, or freeze the layers that use it.",
            ) from error
        if is_cuda and any(words in cause for words in _HARDWARE):
            raise RuntimeError(cause) from error
        if is_cuda:
            raise ExplainedError(
                work,
                f"{cause.rstrip('.')}.",
                "run `scenelab doctor`. If it finds nothing, CUDA_LAUNCH_BLOCKING=1 logs the place.",
            ) from error
        raise
