"""The precision in which a device computes."""

import torch

from scenelab.models.nn.tensor_cores import fastest_gpu_dtype
from scenelab.pipeline.recipe import TrainConfig


def compute_dtype(config: TrainConfig, device: torch.device) -> torch.dtype:
    """Returns the recipe's precision, or else the fastest that the device has."""
    if config.precision != "auto":
        return getattr(torch, config.precision)
    if device.type == "cuda":
        return fastest_gpu_dtype()
    return torch.bfloat16 if torch.cpu.get_capabilities().get("avx512_bf16") else torch.float32
