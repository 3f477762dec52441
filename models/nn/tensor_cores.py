"""The 16-bit arithmetic without which a GPU multiplies matrices several times more slowly."""

from contextlib import AbstractContextManager, nullcontext

import torch
from torch import Tensor


def fastest_gpu_dtype() -> torch.dtype:
    return torch.bfloat16 if torch.cuda.is_bf16_supported(including_emulation=False) else torch.float16


def labelling_precision(inputs: Tensor) -> AbstractContextManager[object]:
    """Returns mixed precision where a GPU labels. A training, or a caller's autocast, keeps its own."""
    is_inference = not torch.is_grad_enabled() and not torch.compiler.is_compiling()
    if inputs.is_cuda and is_inference and not torch.is_autocast_enabled("cuda"):
        return torch.autocast("cuda", fastest_gpu_dtype())
    return nullcontext()
