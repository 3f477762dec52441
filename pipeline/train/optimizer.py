"""The optimisers: SGD, AdamW and Muon, with a learning rate and a decay for each part of the network."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn

from scenelab.models.nn.network import LabelingNetwork
from scenelab.pipeline.compute.precision import compute_dtype
from scenelab.pipeline.recipe import TrainConfig

ADAM_BETA_2 = 0.999
MUON_MOMENTUM = 0.95
MUON_MIN_SIDE = 16  # a narrower matrix has too few directions to even out
NEWTON_SCHULZ_COEFFICIENTS = 3.4445, -4.775, 2.0315
NEWTON_SCHULZ_STEPS = 5
ADAM_RMS = 0.2  # of an AdamW update. Muon's is scaled to it, so that both take one learning rate


def build_optimizer(network: LabelingNetwork, config: TrainConfig) -> torch.optim.Optimizer:
    """Returns the recipe's optimiser. Each group's `lr_scale` multiplies the schedule's learning rate."""
    groups = _parameter_groups(network, config)
    if config.optimizer == "muon":
        return Muon(groups, config.lr, (config.momentum, ADAM_BETA_2))
    if config.optimizer == "sgd":
        # The fused one has no momentum to go on from when float16's scaler skips the first step.
        is_fused = network.mean.is_cuda and compute_dtype(config, network.mean.device) != torch.float16
        return torch.optim.SGD(groups, config.lr, momentum=config.momentum, fused=is_fused or None)
    return torch.optim.AdamW(groups, config.lr, betas=(config.momentum, ADAM_BETA_2), fused=True)


def _parameter_groups(network: LabelingNetwork, config: TrainConfig) -> list[dict[str, Any]]:
    encoder = _parameters(network.backbone.body())
    details = _parameters(network.details)
    crf = _parameters(network.crf)
    deconvolution = _parameters(network.deconvolution)
    lr_scales = (
        dict.fromkeys(encoder, config.backbone_lr_scale)
        | dict.fromkeys(details, config.detail_lr_scale)
        | dict.fromkeys(crf, config.crf_lr_scale)
    )
    # Pretrained weights were learned with another optimiser, and keep AdamW.
    pretrained = encoder if network.config.has_built_in_details() else encoder | details
    without_muon = pretrained | deconvolution | crf

    groups: dict[tuple[float, float, bool], list[nn.Parameter]] = defaultdict(list)
    for parameter in network.parameters():
        if parameter.requires_grad:
            # Zero is no neutral value for an interpolation, so the deconvolution does not decay.
            decay = config.weight_decay if parameter.ndim > 1 and parameter not in deconvolution else 0.0
            orthogonal = (
                config.optimizer == "muon" and parameter not in without_muon and _is_matrix(parameter)
            )
            groups[lr_scales.get(parameter, 1.0), decay, orthogonal].append(parameter)
    return [
        {"params": parameters, "lr_scale": lr_scale, "weight_decay": decay, "orthogonal": orthogonal}
        for (lr_scale, decay, orthogonal), parameters in groups.items()
    ]


def _parameters(module: nn.Module | None) -> set[nn.Parameter]:
    return set() if module is None else set(module.parameters())


def _is_matrix(weight: Tensor) -> bool:
    """Tells whether it is the weight of a linear layer or a convolution, and wide enough for Muon."""
    return weight.ndim in (2, 4) and min(len(weight), weight[0].numel()) >= MUON_MIN_SIDE


class Muon(torch.optim.Optimizer):
    """Muon (Jordan et al., 2024) for the groups that are marked `orthogonal`, and AdamW for the others.

    It orthogonalises the momentum, so that all directions learn alike. PyTorch's and timm's do that in
    bfloat16, which many CPUs only emulate, and PyTorch's takes no convolutions.
    """

    def __init__(self, groups: Iterable[dict[str, Any]], lr: float, betas: tuple[float, float]) -> None:
        super().__init__(groups, {"lr": lr, "betas": betas, "weight_decay": 0.0, "orthogonal": False})

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            for weight in group["params"]:
                if weight.grad is None:
                    continue
                if group["orthogonal"]:
                    update = _muon_update(weight.grad, self.state[weight])
                else:
                    update = _adam_update(weight.grad, self.state[weight], *group["betas"])
                weight.mul_(1 - group["lr"] * group["weight_decay"]).sub_(update, alpha=group["lr"])


def _muon_update(gradient: Tensor, state: dict[str, Tensor]) -> Tensor:
    if not state:
        state["momentum"] = torch.zeros_like(gradient)
    momentum = state["momentum"].lerp_(gradient, 1 - MUON_MOMENTUM)
    nesterov = gradient.lerp(momentum, MUON_MOMENTUM).flatten(1).contiguous()
    return orthogonalised(nesterov).reshape(gradient.shape) * (ADAM_RMS * max(nesterov.shape) ** 0.5)


def orthogonalised(matrix: Tensor) -> Tensor:
    """Returns a matrix with the same singular vectors, and singular values near 1."""
    if len(matrix) > matrix.shape[1]:
        return orthogonalised(matrix.T).T
    a, b, c = NEWTON_SCHULZ_COEFFICIENTS
    matrix = matrix / (matrix.norm() + 1e-7)
    for _ in range(NEWTON_SCHULZ_STEPS):
        gram = matrix @ matrix.T
        matrix = torch.addmm(matrix, torch.addmm(gram, gram, gram, beta=b, alpha=c), matrix, beta=a)
    return matrix


def _adam_update(gradient: Tensor, state: dict[str, Tensor], beta_1: float, beta_2: float) -> Tensor:
    if not state:
        state["step"] = torch.zeros(())
        state["mean"] = torch.zeros_like(gradient)
        state["square"] = torch.zeros_like(gradient)
    steps = float(state["step"].add_(1))
    mean = state["mean"].lerp_(gradient, 1 - beta_1)
    square = state["square"].lerp_(gradient.square(), 1 - beta_2)
    return mean / (1 - beta_1**steps) / ((square / (1 - beta_2**steps)).sqrt_() + 1e-8)
