"""The network that a training starts from or goes on with, and its layers that stay frozen."""

import logging

import torch
from torch import Tensor, nn

from scenelab.models.errors import InputError
from scenelab.models.images.bands import Bands, channel_order
from scenelab.models.model import Model
from scenelab.models.nn.config import ModelConfig
from scenelab.models.nn.network import LabelingNetwork
from scenelab.models.nn.skips import Details
from scenelab.pipeline.compute.this_computer import forked_rng
from scenelab.pipeline.recipe import SettledRecipe
from scenelab.pipeline.storage.workspace import Workspace
from scenelab.pipeline.tracking.model_lookup import find_model
from scenelab.pipeline.tracking.run_folder import RunFolder
from scenelab.pipeline.train.checkpoint import Checkpoint, Checkpoints
from scenelab.pipeline.train.loader import TrainingData
from scenelab.pipeline.train.objective import takes_loss_on_cells

log = logging.getLogger(__name__)

FIRST_BAND_LAYER = "band_path.stages.0.0.0.weight"


def initial_network(
    recipe: SettledRecipe, classes: list[str], start: Model | None = None, bands: Bands | None = None
) -> LabelingNetwork:
    """Builds the recipe's network from its seed, with those layers of the model `start` that fit."""
    with forked_rng():
        torch.manual_seed(recipe.train.seed)
        network = LabelingNetwork(recipe.model.offline() if start else recipe.model, len(classes), bands)
        if start and network.details and not _has_same_details(start, recipe.model):
            network.details.load_state_dict(Details(recipe.model, network.backbone.stride).state_dict())
    if recipe.train.frozen_blocks and not network.backbone.early_layers(recipe.train.frozen_blocks):
        raise InputError(
            "train.frozen_blocks",
            f"{recipe.model.backbone} cannot be cut into stages.",
            "leave the key out, or freeze all of the backbone with train.freeze=encoder. "
            "A vision transformer can be cut with model.any_size=true.",
        )
    if recipe.train.freeze in ("encoder", "backbone") and isinstance(network.backbone.body(), nn.Identity):
        raise InputError(
            "train.freeze",
            f"{recipe.model.backbone} has no attribute `encoder` that could be frozen.",
            "give that name to its pretrained layers, or leave the key out.",
        )
    if start is None:
        return network

    band_order = channel_order(bands, start.card.bands)
    _check_start(recipe, classes, start, band_order)
    inherited = _inherited_weights(network, recipe, classes, start, band_order)
    network.load_state_dict(inherited, strict=False)
    network.normalise(bands)
    network.constrain()

    new_parts = {name.partition(".")[0] for name, _ in network.named_parameters() if name not in inherited}
    if takes_loss_on_cells(network, recipe):
        new_parts.discard("deconvolution")
    note = f", with new {', '.join(sorted(new_parts))}" if new_parts else ""
    log.info("Starting from %s%s", recipe.train.init_from, note)
    return network


def resumed_network(
    workspace: Workspace,
    folder: RunFolder,
    recipe: SettledRecipe,
    data: TrainingData,
    saved: Checkpoint | None,
) -> LabelingNetwork:
    """Rebuilds a run's network. A checkpoint replaces both published weights and `train.init_from`."""
    # A run that version 0.1 left while its head trained alone goes on from those weights.
    saved = saved or Checkpoints(folder.head_checkpoints).newest()
    if saved is None:
        start = Model.load(find_model(workspace, recipe.train.init_from)) if recipe.train.init_from else None
        return initial_network(recipe, data.classes, start, data.bands)
    with forked_rng():
        torch.manual_seed(recipe.train.seed)  # for a CRF whose phase has yet to begin
        network = LabelingNetwork(recipe.model.offline(), len(data.classes), data.bands)
    saved.load_weights(network)
    return network


def _inherited_weights(
    network: LabelingNetwork,
    recipe: SettledRecipe,
    classes: list[str],
    start: Model,
    band_order: list[int] | None,
) -> dict[str, Tensor]:
    """Returns the tensors of `start` that have the same shape and the same meaning in the network."""
    trained = start.network.config
    potentials = recipe.model.potentials.model_copy(update={"noise": trained.potentials.noise})
    differs = {
        "details": not _has_same_details(start, recipe.model),
        "deconvolution": takes_loss_on_cells(network, recipe),
        "crf": (trained.crf, trained.potentials) != (recipe.model.crf, potentials),
        "band_path": band_order is None,
    }
    shapes = {name: tensor.shape for name, tensor in network.state_dict().items()}
    weights = {}
    for name, tensor in start.network.state_dict().items():
        part = name.partition(".")[0]
        suits_classes = start.card.classes == classes or part in ("backbone", "details")
        if shapes.get(name) == tensor.shape and suits_classes and not differs.get(part):
            weights[name] = tensor
    if band_order and FIRST_BAND_LAYER in weights:
        weights[FIRST_BAND_LAYER] = weights[FIRST_BAND_LAYER][:, band_order]
    return weights


def _has_same_details(start: Model, config: ModelConfig) -> bool:
    return bool(start.network.details) and start.network.config.detail_backbone == config.detail_backbone


def _check_start(
    recipe: SettledRecipe, classes: list[str], start: Model, band_order: list[int] | None
) -> None:
    """Refuses another backbone. A network that stays frozen cannot adapt, and must match in everything."""
    source = recipe.train.init_from
    if start.network.config.body() != recipe.model.body():
        raise InputError(
            source,
            f"its backbone is {start.network.config.body()}, and the recipe's is {recipe.model.body()}.",
            "set model.backbone to match, or leave train.init_from out.",
        )
    if recipe.train.freeze != "network":
        return
    needed = [f"{key}={value}" for key, value in recipe.frozen_differences(start.card.recipe).items()]
    if needed or start.card.classes != classes:
        fix = f"set {', '.join(needed)}" if needed else "train on the classes that it has"
        cause = "this run would freeze a network that differs from this trained one."
        raise InputError(source, cause, f"{fix}, or leave train.freeze out.")
    taken = list(range(start.network.channels if recipe.model.network else 3))  # by the backbone
    if band_order is None or band_order[: len(taken)] != taken:
        cause = "this run would freeze a network that was trained on other bands."
        raise InputError(source, cause, "leave train.freeze out.")


def takes_head(network: LabelingNetwork, start: Model, classes: list[str]) -> bool:
    """Tells whether `start` gives the network trained weights for all but a CRF."""
    shapes = {name: parameter.shape for name, parameter in start.network.named_parameters()}
    return start.card.classes == classes and all(
        shapes.get(name) == parameter.shape
        for name, parameter in network.named_parameters()
        if not name.startswith("crf.")
    )


def frozen_modules(network: LabelingNetwork, recipe: SettledRecipe) -> list[nn.Module | nn.Parameter]:
    """Returns the layers that the recipe does not train."""
    frozen: list[nn.Module | nn.Parameter] = []
    if recipe.data.patches and network.deconvolution is not None:
        frozen.append(network.deconvolution)
    if recipe.train.frozen_blocks:
        frozen += network.backbone.early_layers(recipe.train.frozen_blocks)
    if recipe.train.freeze in ("encoder", "backbone"):
        frozen.append(network.backbone.body())
    if recipe.train.freeze == "backbone" and network.details is not None:
        frozen.append(network.details)
    if recipe.train.freeze == "network":
        frozen += [layer for layer in network.children() if layer is not network.crf]
    return frozen
