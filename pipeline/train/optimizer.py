"""The optimisers: SGD, AdamW and Muon, with a learning rate and a decay for each part of the network."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence
from torch.optim.adamw import adamw

from scenelab.models.nn.network import LabelingNetwork
from scenelab.pipeline.compute.precision import compute_dtype
from scenelab.pipeline.recipe import TrainConfig

ADAM_BETA_2 = 0.999
ADAM_EPSILON = 1e-8
MUON_MOMENTUM = 0.95
MUON_MIN_SIDE = 16  # a narrower matrix has too few directions to even out
NEWTON_SCHULZ_COEFFICIENTS = 3.4445, -4.775, 2.0315
NEWTON_SCHULZ_STEPS = 5
MOST_PADDING = 1 << 15  # numbers, which cost a CPU less than a batch of their own would
ADAM_RMS = 0.2  # of an AdamW update. Muon's is scaled to it, so that both take one learning rate


def build_optimizer(network: LabelingNetwork, config: TrainConfig) -> torch.optim.Optimizer:
    """Returns the recipe's optimiser. Each group's `lr_scale` multiplies the schedule's learning rate."""
    groups = _parameter_groups(network, config)
    dtype = compute_dtype(config, network.mean.device)
    if config.optimizer == "muon":
        return Muon(groups, config.lr, (config.momentum, ADAM_BETA_2), in_bfloat16=dtype == torch.bfloat16)
    if config.optimizer == "sgd":
        return _sgd(groups, config, is_fused=network.mean.is_cuda or dtype == torch.float16)
    return torch.optim.AdamW(groups, config.lr, betas=(config.momentum, ADAM_BETA_2), fused=True)


def _sgd(groups: list[dict[str, Any]], config: TrainConfig, is_fused: bool) -> torch.optim.SGD:
    sgd = torch.optim.SGD(groups, config.lr, momentum=config.momentum, fused=is_fused or None)
    if is_fused and config.momentum:  # it would stay uninitialised if float16's scaler skipped the first step
        for group in groups:
            for weight in group["params"]:
                sgd.state[weight]["momentum_buffer"] = torch.zeros_like(weight)
    return sgd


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
    without_muon = deconvolution | crf
    if network.config.has_published_weights():
        without_muon |= encoder
    if not network.config.has_built_in_details():
        without_muon |= details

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

    It orthogonalises the momentum, so that all directions learn alike. PyTorch's and timm's always do that in
    bfloat16, which many CPUs only emulate, and one matrix at a time. PyTorch's takes no convolutions.

    Like a fused optimiser, it skips an overflow of float16 on the device, so `GradScaler` need not wait to
    read `found_inf`. Call the scaler's `unscale_` first.
    """

    _step_supports_amp_scaling = True

    def __init__(
        self,
        groups: Iterable[dict[str, Any]],
        lr: float,
        betas: tuple[float, float],
        in_bfloat16: bool = False,
    ) -> None:
        # `fused` makes `load_state_dict` put the counts of steps where the fused AdamW needs them.
        defaults = {"lr": lr, "betas": betas, "weight_decay": 0.0, "orthogonal": False, "fused": True}
        super().__init__(groups, defaults)
        self.dtype = torch.bfloat16 if in_bfloat16 else torch.float32

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        found_inf = getattr(self, "found_inf", None)
        for group in self.param_groups:
            weights = [weight for weight in group["params"] if weight.grad is not None]
            if weights:
                update = self._muon if group["orthogonal"] else self._adamw
                update(weights, [weight.grad for weight in weights], group, found_inf)

    def _muon(
        self, weights: list[Tensor], gradients: list[Tensor], group: dict[str, Any], found_inf: Tensor | None
    ) -> None:
        momenta = self._states(weights, "momentum", torch.zeros_like)
        taken: Tensor | float = 1.0
        if found_inf is not None:  # an overflow then moves neither the momenta nor the weights
            is_finite = found_inf == 0
            gradients = [new.where(is_finite, old) for new, old in zip(gradients, momenta, strict=True)]
            taken = is_finite.float()
        torch._foreach_lerp_(momenta, gradients, 1 - MUON_MOMENTUM)
        nesterov = torch._foreach_lerp(gradients, momenta, MUON_MOMENTUM)
        updates = orthogonalised(nesterov, self.dtype)
        scales = [ADAM_RMS * max(len(weight), weight[0].numel()) ** 0.5 for weight in weights]
        torch._foreach_mul_(updates, scales)
        torch._foreach_mul_(updates, taken)
        torch._foreach_mul_(weights, 1 - taken * group["lr"] * group["weight_decay"])
        torch._foreach_sub_(weights, updates, alpha=group["lr"])

    def _adamw(
        self, weights: list[Tensor], gradients: list[Tensor], group: dict[str, Any], found_inf: Tensor | None
    ) -> None:
        adamw(
            weights,
            gradients,
            exp_avgs=self._states(weights, "mean", torch.zeros_like),
            exp_avg_sqs=self._states(weights, "square", torch.zeros_like),
            max_exp_avg_sqs=[],
            state_steps=self._states(weights, "step", lambda weight: weight.new_zeros(())),
            fused=True,
            found_inf=found_inf,
            amsgrad=False,
            beta1=group["betas"][0],
            beta2=group["betas"][1],
            lr=group["lr"],
            weight_decay=group["weight_decay"],
            eps=ADAM_EPSILON,
            maximize=False,
        )

    def _states(self, weights: list[Tensor], name: str, initial: Callable[[Tensor], Tensor]) -> list[Tensor]:
        for weight in weights:
            if name not in self.state[weight]:
                self.state[weight][name] = initial(weight)
        return [self.state[weight][name] for weight in weights]


def orthogonalised(tensors: Sequence[Tensor], dtype: torch.dtype = torch.float32) -> list[Tensor]:
    """Returns each matrix or convolution with the same singular vectors, and singular values near 1.

    Matrices with the same shorter side and a like size form one batch, filled up with rows of zeros.
    """
    matrices = [tensor.movedim(1, -1).flatten(1) for tensor in tensors]  # a view, with channels last
    tall = [matrix if len(matrix) >= matrix.shape[1] else matrix.T for matrix in matrices]
    batches = defaultdict(list)
    for index, matrix in enumerate(tall):
        batches[matrix.shape[1], matrix.numel() // MOST_PADDING].append(index)

    results = {}
    for indices in batches.values():
        batch = _newton_schulz(pad_sequence([tall[index] for index in indices], batch_first=True), dtype)
        for index, padded in zip(indices, batch, strict=True):
            matrix = padded[: len(tall[index])]
            matrix = matrix if tall[index] is matrices[index] else matrix.T
            results[index] = matrix.reshape(tensors[index].movedim(1, -1).shape).movedim(-1, 1)
    return [results[index] for index in range(len(tensors))]


def _newton_schulz(matrices: Tensor, dtype: torch.dtype) -> Tensor:
    """Orthogonalises a batch of tall matrices."""
    a, b, c = NEWTON_SCHULZ_COEFFICIENTS
    x = (matrices / (torch.linalg.matrix_norm(matrices, keepdim=True) + 1e-7)).to(dtype)
    for _ in range(NEWTON_SCHULZ_STEPS):
        gram = x.mT @ x
        x = torch.baddbmm(x, x, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), beta=a)
    return x.to(matrices)
