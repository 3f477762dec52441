"""The record and the network with which a training starts, or goes on."""

from copy import deepcopy
from functools import partial

import torch

from scenelab.models.images.bands import Bands
from scenelab.models.model import Model
from scenelab.models.nn.network import LabelingNetwork
from scenelab.pipeline.compute.executor import Executor
from scenelab.pipeline.compute.this_computer import own_cores, own_random_state
from scenelab.pipeline.context import Context
from scenelab.pipeline.data.class_counts import class_statistics, warn_of_absent_classes
from scenelab.pipeline.data.datasets import Dataset
from scenelab.pipeline.features.embed import feature_room
from scenelab.pipeline.recipe import Choice, Recipe
from scenelab.pipeline.storage.workspace import Workspace
from scenelab.pipeline.tracking.history import Stage
from scenelab.pipeline.tracking.model_lookup import ancestry_from, find_model
from scenelab.pipeline.tracking.run_folder import RunFolder, RunRecord
from scenelab.pipeline.train.autoconfig.measures import measure_data, measure_footprint
from scenelab.pipeline.train.autoconfig.orientation import sided_pair
from scenelab.pipeline.train.autoconfig.rules import Room, choose, inherited_choices
from scenelab.pipeline.train.checkpoint import Checkpoint, Checkpoints
from scenelab.pipeline.train.initialization import initial_network, takes_head
from scenelab.pipeline.train.loop import TrainingData
from scenelab.pipeline.train.phases import phases
from scenelab.pipeline.train.rehearsal import Rehearsal
from scenelab.pipeline.train.run_start import first_record
from scenelab.pipeline.train.teach import Teacher


def new_run(
    context: Context, executor: Executor, dataset: Dataset, data: TrainingData, asked: Recipe
) -> tuple[RunRecord, LabelingNetwork]:
    """Settles every `auto` key, once. From here on, the record says how the run trains."""
    workspace = context.workspace
    start = _starting_model(workspace, asked)
    teacher = Teacher.of(workspace, asked.train.teacher, dataset) if asked.train.teacher else None
    recipe = asked.starting_from(start.network.config) if start else asked
    network = initial_network(recipe, data.classes, start, data.bands)
    has_head = start is not None and takes_head(network, start, data.classes)
    trained = Recipe.model_validate(start.card.recipe) if start and has_head else None
    choices = inherited_choices(recipe, trained) if trained else {}
    if recipe.data.flip and (pair := sided_pair(data.classes)):
        choices["data.flip"] = Choice(value=False, reason="a mirror would exchange {} and {}".format(*pair))
    if recipe.open_keys():
        room = Room(
            executor.worker_memory(),
            executor.worker_range[0],
            measure_footprint(network, recipe),
            executor.world_size,
            feature_room(dataset, recipe.execution) if "train.frozen_features" in recipe.open_keys() else 0,
            partial(_storing_seconds, network, dataset, data, executor),
            has_head,
            executor.on_gpus,
        )
        so_far = recipe.changed({key: choice.value for key, choice in choices.items()})
        frozen_at = trained.data.scale if trained and recipe.train.freeze == "network" else None
        choices |= choose(so_far, measure_data(data.train, data.validation), room, frozen_at)
    statistics = class_statistics(context, dataset, recipe.data.train_splits, recipe.loss)
    warn_of_absent_classes(statistics)
    parents = [model.card for model in (start, teacher and teacher.model) if model]
    record = first_record(
        recipe, choices, dataset, statistics, executor.world_size, ancestry_from(workspace, parents)
    )
    network.use_token(record.settled_recipe().model.token)
    record.teacher = teacher.key if teacher else None
    return record, network


def _storing_seconds(
    network: LabelingNetwork, dataset: Dataset, data: TrainingData, executor: Executor, recipe: Recipe
) -> float:
    """On GPUs it counts as nothing."""
    if executor.on_gpus:
        return 0
    network = deepcopy(network).eval()
    network.use_token(recipe.model.token)
    here = Rehearsal(network, dataset, data).storing_seconds(recipe)
    return here if executor.is_local else here * own_cores() / executor.fair_share()


def _starting_model(workspace: Workspace, recipe: Recipe) -> Model | None:
    return Model.load(find_model(workspace, recipe.train.init_from)) if recipe.train.init_from else None


def newest_checkpoints(folder: RunFolder, recipe: Recipe) -> dict[Stage, Checkpoint]:
    found = {p.stage: Checkpoints(folder.checkpoints_of(p.stage)).newest() for p in phases(recipe)}
    return {stage: checkpoint for stage, checkpoint in found.items() if checkpoint}


def resumed_network(
    workspace: Workspace,
    recipe: Recipe,
    classes: list[str],
    saved: dict[Stage, Checkpoint],
    bands: Bands | None = None,
) -> LabelingNetwork:
    """With a checkpoint, it needs neither published weights nor the model that the run once started from."""
    if not saved:
        return initial_network(recipe, classes, _starting_model(workspace, recipe), bands)
    with own_random_state():
        torch.manual_seed(recipe.train.seed)  # for a CRF whose phase has yet to begin
        network = LabelingNetwork(recipe.model.offline(), len(classes), bands)
    network.load_state_dict(network.state_dict() | next(iter(saved.values())).weights)
    return network
