"""Muon (Jordan et al., 2024): momentum that is orthogonalised, so that all directions learn alike."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

MOMENTUM = 0.95
NEWTON_SCHULZ, ITERATIONS = (3.4445, -4.775, 2.0315), 5
ADAM_RMS = 0.2  # of an AdamW update, which Muon's is scaled to, so that both take one rate
FEWEST_SIDE = 16


def suits_muon(weight: Tensor) -> bool:
    """A linear layer's or a convolution's, unless it is too narrow to have directions worth evening out."""
    return weight.ndim in (2, 4) and min(len(weight), weight[0].numel()) >= FEWEST_SIDE


def orthogonalised(matrix: Tensor) -> Tensor:
    """With the same singular vectors, and singular values near 1."""
    if len(matrix) > matrix.shape[1]:
        return orthogonalised(matrix.T).T
    a, b, c = NEWTON_SCHULZ
    matrix = matrix / (matrix.norm() + 1e-7)
    for _ in range(ITERATIONS):
        gram = matrix @ matrix.T
        matrix = torch.addmm(matrix, torch.addmm(gram, gram, gram, beta=b, alpha=c), matrix, beta=a)
    return matrix


class Muon(torch.optim.Optimizer):
    """For the groups that are marked `orthogonal`, and AdamW for the others.

    PyTorch's own takes no convolutions, and works in bfloat16, which many CPUs only emulate.
    """

    def __init__(self, groups: Iterable[dict[str, Any]], lr: float, betas: tuple[float, float]) -> None:
        super().__init__(groups, {"lr": lr, "betas": betas, "weight_decay": 0.0, "orthogonal": False})

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            for weight in group["params"]:
                if weight.grad is not None:
                    state = self.state[weight]
                    update = (
                        _muon(weight.grad, state)
                        if group["orthogonal"]
                        else _adam(weight.grad, state, *group["betas"])
                    )
                    weight.mul_(1 - group["lr"] * group["weight_decay"]).sub_(update, alpha=group["lr"])


def _muon(gradient: Tensor, state: dict[str, Tensor]) -> Tensor:
    if not state:
        state["momentum"] = torch.zeros_like(gradient)
    ahead = gradient.lerp(state["momentum"].lerp_(gradient, 1 - MOMENTUM), MOMENTUM).flatten(1)  # Nesterov's
    return orthogonalised(ahead.contiguous()).reshape(gradient.shape) * (ADAM_RMS * max(ahead.shape) ** 0.5)


def _adam(gradient: Tensor, state: dict[str, Tensor], first: float, second: float) -> Tensor:
    if not state:
        state |= {
            "step": torch.zeros(()),
            "mean": torch.zeros_like(gradient),
            "square": torch.zeros_like(gradient),
        }
    steps = float(state["step"].add_(1))
    mean, square = (
        state["mean"].lerp_(gradient, 1 - first),
        state["square"].lerp_(gradient.square(), 1 - second),
    )
    return mean / (1 - first**steps) / ((square / (1 - second**steps)).sqrt_() + 1e-8)
