"""`dag_scan`: checks its arguments, and picks the implementation by device."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from scenelab.models.scan import PREDECESSORS, cpu
from scenelab.models.scan.wavefront import wavefront_scan
from scenelab.models.threads import use_torch_threads

ONNX_DOMAIN = "scenelab"


def dag_scan(drive: Tensor, weight: Tensor, neighborhood: int = 8) -> Tensor:
    """The hidden layers of Eq. 5: h[v] = relu(drive[v] + weight[d] @ Σ h[predecessors of v]).

    `drive` [B, 4, H, W, D] holds U x + b for the directions SE, SW, NW and NE, each in image
    orientation; SE starts at the top left. `weight` is [4, D, D], or [4, D, P × D] to hold a matrix for
    each of the P predecessors: in the row, in the column and at the corner.

    The result is shaped like `drive`. It is float64 for float64 input and otherwise float32, also under
    autocast: the state sums long paths, for which half precision is too coarse.
    """
    if neighborhood not in PREDECESSORS:
        raise ValueError(f"neighborhood must be 4 or 8, not {neighborhood!r}")
    if drive.ndim != 5 or drive.shape[1] != 4:
        raise ValueError(f"drive must be [B, 4, H, W, D], not {list(drive.shape)}")
    size = drive.shape[-1]
    if weight.shape not in ((4, size, size), (4, size, PREDECESSORS[neighborhood] * size)):
        raise ValueError(f"weight must be [4, {size}, {size}] for this drive, not {list(weight.shape)}")
    is_shared = weight.shape[2] == size
    dtype = torch.promote_types(drive.dtype, torch.float32)
    drive, weight = drive.to(dtype), weight.to(dtype)
    if torch.onnx.is_in_onnx_export():  # a placeholder, which `models.export` replaces by a loop
        name = f"{ONNX_DOMAIN}::DagScan"
        settings: dict[str, Any] = {"neighborhood": neighborhood, "shared": int(is_shared)}
        return torch.onnx.ops.symbolic(
            name, (drive, weight), settings, dtype=dtype, shape=drive.shape, version=1
        )
    if drive.device.type == "cpu" and is_shared:
        return _CompiledScan.apply(drive.contiguous(), weight.contiguous(), neighborhood == 8)
    with torch.autocast(drive.device.type, enabled=False):
        return wavefront_scan(drive, weight, neighborhood)


class _CompiledScan(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, drive: Tensor, weight: Tensor, corner: bool) -> Tensor:
        hidden = torch.empty_like(drive)
        use_torch_threads()
        cpu.scan_forward(drive.detach().numpy(), weight.detach().numpy(), hidden.numpy(), corner)
        ctx.save_for_backward(hidden, weight)
        ctx.corner = corner
        return hidden

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad_hidden: Tensor) -> tuple[Tensor, Tensor, None]:
        hidden, weight = ctx.saved_tensors
        grad_drive = torch.empty_like(hidden)
        grad_weight = weight.new_empty(len(hidden), *weight.shape)
        tensors = (grad_hidden.contiguous(), hidden, weight, grad_drive, grad_weight)
        use_torch_threads()
        cpu.scan_backward(*(tensor.detach().numpy() for tensor in tensors), ctx.corner)
        return grad_drive, grad_weight.sum(0), None
