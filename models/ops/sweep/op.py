"""`gated_sweep`: checks its arguments, and calls the operator that has a kernel for each device."""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from scenelab.models.ops.operators import define_operator
from scenelab.models.ops.scan.op import ONNX_DOMAIN
from scenelab.models.ops.sweep import cpu, wavefront


def gated_sweep(maps: Tensor, gates: Tensor) -> Tensor:
    """The mean of four DAG sweeps h[v] = g₀ x[v] + Σ gₚ h[p], over `maps` [B, H, W, C].

    `gates` [B, H, W, 4, 4] are positive. They hold the directions SE, SW, NW and NE, and for each the cell's
    own input and its predecessors in the row, in the column and at the corner. They are divided by their
    sum over the inputs that exist. So every state is an average of inputs, and is bounded at any size.

    The result is shaped like `maps`. It is float64 for float64 input and otherwise float32.
    """
    if maps.ndim != 4 or gates.shape != (*maps.shape[:3], 4, 4):
        raise ValueError(f"gates {list(gates.shape)} must be [B, H, W, 4, 4] for maps {list(maps.shape)}")
    dtype = torch.promote_types(maps.dtype, torch.float32)
    maps, gates = maps.to(dtype), gates.to(dtype)
    if torch.onnx.is_in_onnx_export():  # a placeholder, which `models.onnx` replaces by a loop
        name = f"{ONNX_DOMAIN}::GatedSweep"
        return torch.onnx.ops.symbolic(name, (maps, gates), dtype=dtype, shape=maps.shape, version=1)
    return _sweep(maps.contiguous(), gates.contiguous())


def _empty(*tensors: Tensor) -> tuple[Tensor, ...]:
    return tuple(tensor.new_empty(tensor.shape) for tensor in tensors)


def _sweep_on_cpu(maps: Tensor, gates: Tensor) -> Tensor:
    (out,) = _empty(maps)
    cpu.sweep_forward(*(part.contiguous().numpy() for part in (maps, gates, out)))
    return out


def _sweep_backward_on_cpu(grad: Tensor, maps: Tensor, gates: Tensor) -> tuple[Tensor, ...]:
    results = _empty(maps, gates)
    cpu.sweep_backward(*(part.contiguous().numpy() for part in (grad, maps, gates, *results)))
    return results


_sweep = define_operator(
    "sweep",
    "(Tensor maps, Tensor gates) -> Tensor",
    plain=wavefront.sweep,
    cpu=_sweep_on_cpu,
    cuda="scenelab.models.ops.sweep.gpu:sweep",
    shapes=lambda maps, gates: _empty(maps)[0],
)
_sweep_backward = define_operator(
    "sweep_backward",
    "(Tensor grad, Tensor maps, Tensor gates) -> (Tensor, Tensor)",
    plain=wavefront.sweep_backward,
    cpu=_sweep_backward_on_cpu,
    cuda="scenelab.models.ops.sweep.gpu:sweep_backward",
    shapes=lambda grad, maps, gates: _empty(maps, gates),
)


def _save_for_backward(ctx: Any, inputs: tuple[Tensor, Tensor], output: Tensor) -> None:
    ctx.save_for_backward(*inputs)


@once_differentiable
def _backward(ctx: Any, grad: Tensor) -> tuple[Tensor, ...]:
    return _sweep_backward(grad, *ctx.saved_tensors)


torch.library.register_autograd("scenelab::sweep", _backward, setup_context=_save_for_backward)
