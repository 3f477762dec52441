"""What a training's workers exchange. Every worker must make the same calls. Alone, they exchange nothing."""

from typing import TypeVar

import torch
import torch.distributed as dist
from torch import Tensor, nn

Value = TypeVar("Value")


def rank() -> int:
    return dist.get_rank() if dist.is_initialized() else 0


def world_size() -> int:
    return dist.get_world_size() if dist.is_initialized() else 1


def all_sum(tensor: Tensor) -> Tensor:
    """Sums the workers' tensors in place."""
    if world_size() > 1:
        dist.all_reduce(tensor)
    return tensor


def all_max(value: float, device: torch.device) -> float:
    """Returns the largest of the workers' values."""
    if world_size() == 1:
        return value
    largest = torch.tensor(value, dtype=torch.float64, device=device)
    dist.all_reduce(largest, dist.ReduceOp.MAX)
    return float(largest)


def broadcast(value: Value) -> Value:
    """Returns the first worker's value."""
    values = [value]
    if world_size() > 1:
        dist.broadcast_object_list(values)
    return values[0]


def broadcast_buffers(module: nn.Module) -> None:
    """Gives every worker the first one's batch statistics."""
    if world_size() > 1:
        for buffer in module.buffers():
            dist.broadcast(buffer, 0)
