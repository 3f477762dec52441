"""The optimiser, its learning-rate schedule and the precision."""

import torch
from torch import nn

from scenelab.models.nn.network import LabelingNetwork
from scenelab.pipeline.compute.precision import compute_dtype
from scenelab.pipeline.recipe import TrainConfig
from scenelab.pipeline.train.muon import Muon, suits_muon

WARM_UP_SHARE = 0.03


def build_optimizer(network: LabelingNetwork, config: TrainConfig) -> torch.optim.Optimizer:
    """Each group's `lr_scale` is its rate as a multiple of the schedule's."""
    scales = dict.fromkeys(network.backbone.body().parameters(), config.backbone_lr_scale)
    if network.details is not None:
        scales |= dict.fromkeys(network.details.parameters(), config.detail_lr_scale)
    if network.crf is not None:
        scales |= dict.fromkeys(network.crf.parameters(), config.crf_lr_scale)
    undecayed = set(network.deconvolution.parameters())  # zero is no neutral value for an interpolation
    # Pretrained weights were learned with another optimiser, and keep AdamW.
    own = set(network.parameters()) - set(network.backbone.body().parameters()) - undecayed
    own -= set(network.crf.parameters() if network.crf else ())
    if network.details and not network.config.has_own_details():
        own -= set(network.details.parameters())
    groups: dict[tuple[float, float, bool], list[nn.Parameter]] = {}
    for parameter in network.parameters():
        if parameter.requires_grad:
            decay = config.weight_decay if parameter.ndim > 1 and parameter not in undecayed else 0.0
            is_orthogonal = config.optimizer == "muon" and parameter in own and suits_muon(parameter)
            groups.setdefault((scales.get(parameter, 1.0), decay, is_orthogonal), []).append(parameter)
    listed = [
        {"params": some, "lr_scale": scale, "weight_decay": decay, "orthogonal": is_orthogonal}
        for (scale, decay, is_orthogonal), some in groups.items()
    ]
    if config.optimizer == "muon":
        return Muon(listed, config.lr, (config.momentum, 0.999))
    if config.optimizer == "sgd":
        # The fused one has no momentum to go on from when float16's scaler skips the first step.
        is_fused = network.mean.is_cuda and compute_dtype(config, network.mean.device) != torch.float16
        return torch.optim.SGD(listed, config.lr, momentum=config.momentum, fused=is_fused or None)
    return torch.optim.AdamW(listed, config.lr, betas=(config.momentum, 0.999), fused=True)


def learning_rate(config: TrainConfig, step: int, steps_per_epoch: int) -> float:
    """For the update numbered `step` from 0. It has no state for a checkpoint to keep."""
    peak = config.lr * (config.lr_scale or 1)
    if config.schedule == "exponential":
        return peak * 0.9 ** max(0, step // steps_per_epoch - 9)
    steps = config.epochs * steps_per_epoch
    return peak * min((step + 1) / max(1, WARM_UP_SHARE * steps), 1 - step / steps)
