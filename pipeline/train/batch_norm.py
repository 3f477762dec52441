"""Batch normalisation over the images of all workers.

PyTorch's SyncBatchNorm runs only on GPUs, where each layer makes the host wait. It also cannot leave out a
worker that only stands in, or a pass that the other workers do not make.
"""

from collections.abc import Callable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.autograd.function import once_differentiable
from torch.overrides import TorchFunctionMode

from scenelab.pipeline.train.distributed import all_sum


class SharedBatchNorm(TorchFunctionMode):
    """Within it, each layer that trains takes all workers' statistics. All must run the same layers."""

    def __init__(self, is_stand_in: bool) -> None:
        super().__init__()
        self.is_counted = not is_stand_in

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if function is F.batch_norm and kwargs["training"]:
            return self._normalised(*args, **kwargs)
        return function(*args, **kwargs or {})

    def _normalised(
        self,
        maps: Tensor,
        running_mean: Tensor | None,
        running_var: Tensor | None,
        weight: Tensor | None,
        bias: Tensor | None,
        training: bool,
        momentum: float,
        eps: float,
    ) -> Tensor:
        variance, mean = torch.var_mean(maps.detach().float(), _all_but_channels(maps), correction=0)
        mean = mean.double()  # as the variance is a difference of squares
        moments = torch.stack([torch.ones_like(mean), mean, variance.addcmul(mean, mean)])
        sums = all_sum(moments * (self.is_counted * maps.numel() // len(mean)))
        count = sums[0]
        mean, square = sums[1:] / count
        variance = square.addcmul(mean, mean, value=-1).clamp(min=0)
        count, mean, variance = torch.stack([count, mean, variance]).float()
        if running_mean is not None and running_var is not None:
            running_mean.lerp_(mean, momentum)
            running_var.lerp_(variance * count / (count - 1).clamp(min=1), momentum)
        return _Normalise.apply(maps, weight, bias, mean, variance, count, eps, self.is_counted)


class _Normalise(torch.autograd.Function):
    """Its gradient allows for the part that the maps have in the given mean and variance."""

    @staticmethod
    def forward(
        ctx: Any,
        maps: Tensor,
        weight: Tensor | None,
        bias: Tensor | None,
        mean: Tensor,
        variance: Tensor,
        count: Tensor,
        eps: float,
        is_counted: bool,
    ) -> Tensor:
        ctx.save_for_backward(maps, weight, mean, variance, count)
        ctx.eps, ctx.is_counted = eps, is_counted
        return F.batch_norm(maps, mean, variance, weight, bias, eps=eps)

    @staticmethod
    @once_differentiable
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        maps, weight, mean, variance, count = ctx.saved_tensors
        axes = _all_but_channels(maps)
        by_channel = (-1, *[1] * (maps.ndim - 2))
        standard = F.batch_norm(maps.float(), mean, variance, eps=ctx.eps)
        grad = grad.float()
        grad_bias, grad_weight = grad.sum(axes), (grad * standard).sum(axes)
        shift, tilt = (all_sum(torch.stack([grad_bias, grad_weight])) / count).view(2, *by_channel)
        gain = (variance + ctx.eps).rsqrt() * (ctx.is_counted * (1 if weight is None else weight))
        grad_maps = (grad - shift).addcmul_(standard, tilt, value=-1).mul_(gain.view(by_channel))
        grads = grad_maps, grad_weight, grad_bias, None, None, None, None, None
        return tuple(
            each if needed else None for each, needed in zip(grads, ctx.needs_input_grad, strict=True)
        )


def _all_but_channels(maps: Tensor) -> list[int]:
    return [0, *range(2, maps.ndim)]
