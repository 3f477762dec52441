"""The Euclidean projection onto the probability simplex."""

import math
from typing import Any

import torch
from torch import Tensor

from scenelab.models.nn.crf import cpu
from scenelab.models.ops.operators import define_operator

LEAK_DEPTH = 1.0  # a leak from further below would push an entry on for ever, as it never has an effect


def project_simplex(x: Tensor, dim: int = -1, leak: float = 0.0) -> Tensor:
    """Returns the nearest point whose entries along `dim` are at least 0 and sum to 1.

    The exact gradient is zero for an entry that lands on 0. With `leak`, such an entry takes part in the
    backward pass with that weight, if it lay within `LEAK_DEPTH` of staying. The result is float64 for
    float64 input and otherwise float32.
    """
    if x.size(dim) == 0:
        raise ValueError(f"dimension {dim} of {list(x.shape)} is empty, so it has no simplex")
    dim %= x.ndim
    shape = math.prod(x.shape[:dim]), x.shape[dim], math.prod(x.shape[dim + 1 :])
    return _project(x.to(torch.promote_types(x.dtype, torch.float32)).reshape(shape), leak).view(x.shape)


def project_by_sorting(x: Tensor, dim: int) -> Tensor:
    """The plain version, for any device. The threshold is the largest (sum of the k highest − 1) / k."""
    shifted = (x - x.amax(dim, keepdim=True)).movedim(dim, -1)  # large inputs would otherwise lose digits
    sums = shifted.sort(descending=True).values.cumsum(-1)
    threshold = ((sums - 1) / torch.arange(1, x.size(dim) + 1, device=x.device)).amax(-1, keepdim=True)
    return (shifted - threshold).clamp(min=0).movedim(-1, dim)


def plain_project(x: Tensor, leak: float) -> Tensor:
    return project_by_sorting(x, 1).contiguous()


def _project_on_cpu(x: Tensor, leak: float) -> Tensor:
    result = x.new_empty(x.shape)
    cpu.project(x.contiguous().numpy(), result.numpy())
    return result


_project = define_operator(
    "project",
    "(Tensor x, float leak) -> Tensor",  # along the middle one of three axes
    plain=plain_project,
    cpu=_project_on_cpu,
    cuda="scenelab.models.nn.crf.gpu:project",
    shapes=lambda x, leak: x.new_empty(x.shape),
)


def _save_for_backward(ctx: Any, inputs: tuple[Tensor, float], output: Tensor) -> None:
    x, leak = inputs
    kept = output.detach()
    removed = x.detach() - kept  # the threshold, or less for an entry that lands on 0
    is_near = removed >= removed.amax(1, keepdim=True) - LEAK_DEPTH
    ctx.save_for_backward(kept.sign().clamp_(min=leak).mul_(is_near))


def _backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
    (active,) = ctx.saved_tensors
    passed = grad * active
    mean = passed.sum(1, keepdim=True) / active.sum(1, keepdim=True)
    return passed.addcmul(active, mean, value=-1), None


torch.library.register_autograd("scenelab::project", _backward, setup_context=_save_for_backward)
