"""`dag_scan`: checks its arguments, and calls the operator that has a kernel for each device."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from scenelab.models.ops.operators import define_operator
from scenelab.models.ops.scan import PREDECESSORS, cpu
from scenelab.models.ops.scan.layout import empty_maps, laid_out
from scenelab.models.ops.scan.wavefront import wavefront_backward, wavefront_scan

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
    if torch.onnx.is_in_onnx_export():  # a placeholder, which `models.onnx` replaces by a loop
        name = f"{ONNX_DOMAIN}::DagScan"
        settings: dict[str, Any] = {"neighborhood": neighborhood, "shared": int(is_shared)}
        return torch.onnx.ops.symbolic(
            name, (drive, weight), settings, dtype=dtype, shape=drive.shape, version=1
        )
    if is_shared:
        return _scan(drive, weight, neighborhood == 8)
    with torch.autocast(drive.device.type, enabled=False):
        return wavefront_scan(drive, weight, neighborhood)


def plain_scan(drive: Tensor, weight: Tensor, corner: bool) -> Tensor:
    return empty_maps(drive).copy_(wavefront_scan(drive, weight, 8 if corner else 4))


def plain_scan_backward(grad: Tensor, hidden: Tensor, weight: Tensor, corner: bool) -> tuple[Tensor, Tensor]:
    errors, grad_weight = wavefront_backward(grad, hidden, weight, 8 if corner else 4)
    return empty_maps(hidden).copy_(errors), grad_weight


def _scan_on_cpu(drive: Tensor, weight: Tensor, corner: bool) -> Tensor:
    hidden = empty_maps(drive)
    cpu.scan_forward(laid_out(drive, hidden).numpy(), weight.contiguous().numpy(), hidden.numpy(), corner)
    return hidden


def _scan_backward_on_cpu(
    grad: Tensor, hidden: Tensor, weight: Tensor, corner: bool
) -> tuple[Tensor, Tensor]:
    errors = empty_maps(hidden)
    by_image = weight.new_empty(len(hidden), *weight.shape)
    given = laid_out(grad, errors).numpy(), laid_out(hidden, errors).numpy(), weight.contiguous().numpy()
    cpu.scan_backward(*given, errors.numpy(), by_image.numpy(), corner)
    return errors, by_image.sum(0)


_scan = define_operator(
    "scan",
    "(Tensor drive, Tensor weight, bool corner) -> Tensor",
    plain=plain_scan,
    cpu=_scan_on_cpu,
    cuda="scenelab.models.ops.scan.gpu:scan",
    shapes=lambda drive, weight, corner: empty_maps(drive),
)
_scan_backward = define_operator(
    "scan_backward",
    "(Tensor grad, Tensor hidden, Tensor weight, bool corner) -> (Tensor, Tensor)",
    plain=plain_scan_backward,
    cpu=_scan_backward_on_cpu,
    cuda="scenelab.models.ops.scan.gpu:scan_backward",
    shapes=lambda grad, hidden, weight, corner: (empty_maps(hidden), weight.new_empty(weight.shape)),
)


def _save_for_backward(ctx: Any, inputs: tuple[Tensor, Tensor, bool], output: Tensor) -> None:
    ctx.save_for_backward(output, inputs[1])
    ctx.corner = inputs[2]


@once_differentiable
def _backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    return *_scan_backward(grad, *ctx.saved_tensors, ctx.corner), None


torch.library.register_autograd("scenelab::scan", _backward, setup_context=_save_for_backward)
