"""What a training starts from: the network's first weights, the optimiser, its schedule and the precision."""

import logging

import torch
from torch import nn

from scenelab.models.config import ModelConfig
from scenelab.models.errors import InputError
from scenelab.models.model import Model
from scenelab.models.network import LabelingNetwork
from scenelab.models.skips import Details
from scenelab.pipeline.recipe import Recipe
from scenelab.pipeline.training.config import DataConfig, TrainConfig

log = logging.getLogger(__name__)

WARM_UP_SHARE = 0.03


def initial_network(recipe: Recipe, classes: list[str], start: Model | None = None) -> LabelingNetwork:
    """With `start`, every layer that has the same shape there. With other classes, only its backbone."""
    with torch.random.fork_rng([]):
        torch.manual_seed(recipe.train.seed)
        network = LabelingNetwork(recipe.model.offline() if start else recipe.model, len(classes))
        if start and network.details and not _has_details(start, recipe.model):
            network.details.load_state_dict(Details(recipe.model, network.backbone.stride).state_dict())
    if recipe.train.frozen_blocks and not network.backbone.early_layers(recipe.train.frozen_blocks):
        raise InputError(
            "train.frozen_blocks",
            f"{recipe.model.backbone} is neither DINOv2 nor a transformer with model.any_size.",
            "leave the key out, or freeze all of the backbone with train.freeze=backbone.",
        )
    if start is None:
        return network
    if start.network.config.body() != recipe.model.body():
        raise InputError(
            recipe.train.init_from,
            f"its backbone is {start.network.config.body()}, and the recipe's is {recipe.model.body()}.",
            "set model.backbone to match, or leave train.init_from out.",
        )
    own, theirs = network.state_dict(), start.network.config
    same_crf = (theirs.crf, theirs.potentials) == (recipe.model.crf, recipe.model.potentials)
    taken = {
        name: tensor
        for name, tensor in start.network.state_dict().items()
        if name in own
        and own[name].shape == tensor.shape
        and (start.card.classes == classes or name.startswith(("backbone.", "details.")))
        and (_has_details(start, recipe.model) or not name.startswith("details."))
        and (same_crf or not name.startswith("crf."))
    }
    network.load_state_dict(taken, strict=False)
    network.constrain()
    fresh = sorted({name.partition(".")[0] for name, _ in network.named_parameters() if name not in taken})
    if recipe.train.freeze == "network":
        _check_same_network(recipe, start, classes)
    log.info("Starting from %s%s", recipe.train.init_from, f", with new {', '.join(fresh)}" if fresh else "")
    return network


def _has_details(start: Model, config: ModelConfig) -> bool:
    return bool(start.network.details) and start.network.config.detail_backbone == config.detail_backbone


def _check_same_network(recipe: Recipe, start: Model, classes: list[str]) -> None:
    """A frozen network cannot adapt, so it must be the trained one exactly."""
    theirs = Recipe(model=start.network.config, data=DataConfig(scale=start.card.recipe["data"]["scale"]))
    needed = [f"{key}={value}" for key, value in recipe.lacks_of(theirs).items()]
    if needed or start.card.classes != classes:
        fix = f"set {', '.join(needed)}" if needed else "train on the classes that it has"
        raise InputError(
            recipe.train.init_from,
            "this run would freeze a network that differs from this trained one.",
            f"{fix}, or leave train.freeze out.",
        )


def frozen_modules(network: LabelingNetwork, recipe: Recipe) -> list[nn.Module | nn.Parameter]:
    frozen: list[nn.Module | nn.Parameter] = [network.deconvolution] if recipe.data.patches else []
    if recipe.train.frozen_blocks:
        frozen += network.backbone.early_layers(recipe.train.frozen_blocks)
    if recipe.train.freeze == "backbone":
        frozen += filter(None, [network.backbone.body(), network.details])
    if recipe.train.freeze == "network":
        frozen += [layer for layer in network.children() if layer is not network.crf]
    return frozen


def build_optimizer(network: LabelingNetwork, config: TrainConfig) -> torch.optim.Optimizer:
    """Each group's `lr_scale` is its rate as a multiple of the schedule's."""
    scales = dict.fromkeys(network.backbone.body().parameters(), config.backbone_lr_scale)
    if network.details is not None:
        scales |= dict.fromkeys(network.details.parameters(), config.detail_lr_scale)
    if network.crf is not None:
        scales |= dict.fromkeys(network.crf.parameters(), config.crf_lr_scale)
    undecayed = set(network.deconvolution.parameters())  # zero is no neutral value for an interpolation
    groups: dict[tuple[float, float], list[nn.Parameter]] = {}
    for parameter in network.parameters():
        if parameter.requires_grad:
            decay = config.weight_decay if parameter.ndim > 1 and parameter not in undecayed else 0.0
            groups.setdefault((scales.get(parameter, 1.0), decay), []).append(parameter)
    listed = [
        {"params": some, "lr_scale": scale, "weight_decay": decay} for (scale, decay), some in groups.items()
    ]
    if config.optimizer == "sgd":
        # The fused one has no momentum to go on from when float16's scaler skips the first step.
        is_fused = network.mean.is_cuda and compute_dtype(config, network.mean.device) != torch.float16
        return torch.optim.SGD(listed, config.lr, momentum=config.momentum, fused=is_fused or None)
    return torch.optim.AdamW(listed, config.lr, betas=(config.momentum, 0.999), fused=True)


def learning_rate(config: TrainConfig, step: int, steps_per_epoch: int) -> float:
    """For the update numbered `step` from 0. It has no state for a checkpoint to keep."""
    if config.schedule == "exponential":
        return config.lr * 0.9 ** max(0, step // steps_per_epoch - 9)
    steps = config.epochs * steps_per_epoch
    return config.lr * min((step + 1) / max(1, WARM_UP_SHARE * steps), 1 - step / steps)


def compute_dtype(config: TrainConfig, device: torch.device) -> torch.dtype:
    if config.precision != "auto":
        return getattr(torch, config.precision)
    if device.type == "cuda":
        return torch.bfloat16 if torch.cuda.is_bf16_supported(including_emulation=False) else torch.float16
    return torch.bfloat16 if torch.cpu._is_avx512_bf16_supported() else torch.float32
