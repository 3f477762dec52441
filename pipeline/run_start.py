"""How a run starts: from its earlier record, or with a new one that freezes what the set-up chose."""

import logging
import uuid

from scenelab.models.errors import InputError
from scenelab.models.model import Model
from scenelab.models.network import LabelingNetwork
from scenelab.pipeline import cluster
from scenelab.pipeline.datasets import Dataset
from scenelab.pipeline.recipe import Choice, Recipe
from scenelab.pipeline.runs import RunFolder, RunRecord
from scenelab.pipeline.stats import class_statistics, warn_of_absent_classes
from scenelab.pipeline.storage import remove_folder
from scenelab.pipeline.training.choices import Room, choose
from scenelab.pipeline.training.loop import TrainingData
from scenelab.pipeline.training.measures import measure_data, measure_footprint
from scenelab.pipeline.training.placement import Workers, bounds, memory_per_worker, uses_gpus

log = logging.getLogger(__name__)


def earlier_record(folder: RunFolder, recipe: Recipe, dataset: Dataset) -> tuple[RunRecord | None, Recipe]:
    """With the recipe to go on with. A run without a checkpoint holds nothing, so its name is free."""
    if not folder.record.exists():
        return None, recipe
    record = RunRecord.read(folder.record)
    if not (differences := record.differences(recipe, dataset)):
        return record, recipe
    if not folder.has_progress():
        remove_folder(folder.checkpoints)
        return None, recipe
    may_be_plain = record.choices is None or recipe.train.init_from
    if may_be_plain and not record.differences(recipe.plain(), dataset):
        log.info("The run %s was started on top of `resnet18`, and stays so", folder.path.name)
        return record, recipe.plain()
    raise InputError(
        folder.path,
        f"this run was started with other settings: {'; '.join(differences)}.",
        "choose another --name, or repeat the first settings.",
    )


def set_up(
    recipe: Recipe,
    data: TrainingData,
    network: LabelingNetwork,
    start: Model | None,
    workers: Workers,
    side_by_side: int,
) -> dict[str, Choice]:
    if not recipe.open_keys():
        return {}
    capacity, (least, most) = cluster.Capacity.read(), bounds(workers)
    memory = memory_per_worker(capacity, least, uses_gpus(capacity, recipe.execution.device), side_by_side)
    room = Room(memory, least, measure_footprint(network, recipe), most)
    frozen_at = start.card.recipe["data"]["scale"] if start and recipe.train.freeze == "network" else None
    return choose(recipe, measure_data(data.train, data.validation), room, frozen_at)


def new_record(
    recipe: Recipe,
    choices: dict[str, Choice],
    dataset: Dataset,
    workers: int,
    ancestry: list[tuple[str, str]],
) -> RunRecord:
    statistics = class_statistics(dataset, recipe.data.train_splits, recipe.loss)
    warn_of_absent_classes(statistics)
    size = (
        int(choices["train.batch_size"].value) if "train.batch_size" in choices else recipe.train.batch_size
    )
    if workers > size:
        log.warning("The batch size rises from %d to %d, one image for each worker", size, workers)
    return RunRecord(
        recipe=recipe,
        choices=choices,
        batch_size=max(size, workers),
        dataset=dataset.name,
        dataset_version=dataset.manifest.version,
        statistics=statistics,
        mlflow_run_id="",
        key=uuid.uuid4().hex,
        ancestry=ancestry,
    )
