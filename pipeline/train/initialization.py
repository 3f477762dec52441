"""The network that a training starts from: its first weights, and the layers that stay frozen."""

import logging

import torch
from torch import nn

from scenelab.models.errors import InputError
from scenelab.models.images.bands import Bands, channel_order
from scenelab.models.model import Model
from scenelab.models.nn.config import ModelConfig
from scenelab.models.nn.network import LabelingNetwork
from scenelab.models.nn.skips import Details
from scenelab.pipeline.compute.this_computer import own_random_state
from scenelab.pipeline.recipe import DataConfig, Recipe

log = logging.getLogger(__name__)


def initial_network(
    recipe: Recipe, classes: list[str], start: Model | None = None, bands: Bands | None = None
) -> LabelingNetwork:
    """With `start`, every layer that has the same shape there. With other classes, only its backbone."""
    with own_random_state():
        torch.manual_seed(recipe.train.seed)
        network = LabelingNetwork(recipe.model.offline() if start else recipe.model, len(classes), bands)
        if start and network.details and not _has_details(start, recipe.model):
            network.details.load_state_dict(Details(recipe.model, network.backbone.stride).state_dict())
    if recipe.train.frozen_blocks and not network.backbone.early_layers(recipe.train.frozen_blocks):
        raise InputError(
            "train.frozen_blocks",
            f"{recipe.model.backbone} is neither DINOv2 nor a transformer with model.any_size.",
            "leave the key out, or freeze all of the backbone with train.freeze=encoder.",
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
    shape = recipe.model.potentials.model_copy(update={"noise": theirs.potentials.noise})
    same_crf = (theirs.crf, theirs.potentials) == (recipe.model.crf, shape)
    order = channel_order(bands, start.card.bands)
    stays_bilinear = takes_loss_on_cells(network, recipe)
    taken = {
        name: tensor
        for name, tensor in start.network.state_dict().items()
        if name in own
        and own[name].shape == tensor.shape
        and (start.card.classes == classes or name.startswith(("backbone.", "details.")))
        and (_has_details(start, recipe.model) or not name.startswith("details."))
        and not (stays_bilinear and name.startswith("deconvolution."))
        and (same_crf or not name.startswith("crf."))
        and (order is not None or not name.startswith("band_path."))
    }
    if order and (first := "band_path.stages.0.0.0.weight") in taken:
        taken[first] = taken[first][:, order]
    network.load_state_dict(taken, strict=False)
    network.normalise(bands)
    network.constrain()
    fresh = sorted({name.partition(".")[0] for name, _ in network.named_parameters() if name not in taken})
    fresh = [part for part in fresh if part != "deconvolution" or not stays_bilinear]
    if recipe.train.freeze == "network":
        _check_same_network(recipe, start, classes)
        if order is None or order[:3] != [0, 1, 2]:  # the backbone takes the first three
            cause = "this run would freeze a network that was trained on other bands."
            raise InputError(recipe.train.init_from, cause, "leave train.freeze out.")
    log.info("Starting from %s%s", recipe.train.init_from, f", with new {', '.join(fresh)}" if fresh else "")
    return network


def takes_loss_on_cells(network: LabelingNetwork, recipe: Recipe) -> bool:
    """The deconvolution then gets no gradient, and has to be bilinear."""
    needs_pixels = network.crf is not None or recipe.train.teacher or recipe.model.deconvolution == "dense"
    return recipe.loss.on_cells and network.deconvolution.stride == 2 and not needs_pixels


def loss_pixel_step(network: LabelingNetwork, recipe: Recipe) -> int:
    """`loss.pixel_step`, as far as this network can skip pixels."""
    needs_all = network.crf is not None or recipe.train.teacher or recipe.data.patches
    return 1 if needs_all else min(recipe.loss.pixel_step, network.deconvolution.largest_step)


def takes_head(network: LabelingNetwork, start: Model, classes: list[str]) -> bool:
    """Whether `start` gives it trained weights for all but a CRF."""
    theirs = {name: parameter.shape for name, parameter in start.network.named_parameters()}
    return start.card.classes == classes and all(
        theirs.get(name) == parameter.shape
        for name, parameter in network.named_parameters()
        if not name.startswith("crf.")
    )


def _has_details(start: Model, config: ModelConfig) -> bool:
    return bool(start.network.details) and start.network.config.detail_backbone == config.detail_backbone


def _check_same_network(recipe: Recipe, start: Model, classes: list[str]) -> None:
    """A frozen network cannot adapt, so it must be the trained one exactly."""
    seen = start.card.recipe["data"]
    data = DataConfig(scale=seen["scale"], fineness=seen.get("fineness"))
    theirs = Recipe(model=start.network.config, data=data)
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
    if recipe.train.freeze == "encoder":
        frozen.append(network.backbone.body())
    if recipe.train.freeze == "backbone":
        frozen += filter(None, [network.backbone.body(), network.details])
    if recipe.train.freeze == "network":
        frozen += [layer for layer in network.children() if layer is not network.crf]
    return frozen
