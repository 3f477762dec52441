"""A run's record: the stored one that it resumes with, or a new one, and the card that follows from it."""

import logging
import uuid

from scenelab.models.errors import InputError
from scenelab.models.model import Model
from scenelab.models.nn.network import LabelingNetwork
from scenelab.models.saved.card import CurvePoint, ModelCard
from scenelab.pipeline.compute.executor import Executor
from scenelab.pipeline.context import Context
from scenelab.pipeline.data.class_counts import class_statistics, warn_of_absent_classes
from scenelab.pipeline.data.datasets import Dataset
from scenelab.pipeline.features.teacher import Teacher
from scenelab.pipeline.recipe import Choice, Recipe, SettledRecipe
from scenelab.pipeline.storage.code_version import code_version
from scenelab.pipeline.tracking.model_lookup import ancestry_from, find_model
from scenelab.pipeline.tracking.run_folder import RunFolder, RunRecord
from scenelab.pipeline.train.autoconfig.measures import measure_for
from scenelab.pipeline.train.autoconfig.rules import settle
from scenelab.pipeline.train.initialization import initial_network, takes_head
from scenelab.pipeline.train.loader import TrainingData

log = logging.getLogger(__name__)


def stored_record(folder: RunFolder, recipe: Recipe, dataset: Dataset) -> RunRecord | None:
    """Returns the record to resume with, or None for a new run. It takes only `execution` from `recipe`.

    Other settings are an error, unless the run has no checkpoint: it then holds nothing, and starts afresh.
    """
    if not folder.record.exists():
        return None
    record = RunRecord.read(folder.record)
    differences = record.differences(recipe, dataset)
    if not differences:
        record.recipe = record.recipe.model_copy(update={"execution": recipe.execution})
        return record
    if not folder.has_progress():
        folder.drop_checkpoints()
        return None
    resume = f"give --name {folder.path.name} without --recipe and --set"
    if record.dataset_version != dataset.manifest.version:
        resume += f", and the data that it began with ({record.dataset}@{record.dataset_version})"
    raise InputError(
        folder.path,
        f"this run was started with other settings: {'; '.join(differences)}.",
        f"to resume it with its stored recipe, {resume}. For a new run, choose another --name.",
    )


def new_run(
    context: Context, executor: Executor, dataset: Dataset, data: TrainingData, recipe: Recipe
) -> tuple[RunRecord, LabelingNetwork]:
    """Builds the first network and settles the recipe. From here on, the record says how the run trains."""
    workspace = context.workspace
    start = Model.load(find_model(workspace, recipe.train.init_from)) if recipe.train.init_from else None
    teacher = Teacher.of(workspace, recipe.train.teacher, dataset) if recipe.train.teacher else None
    if start:
        recipe = recipe.starting_from(start.network.config)

    start_recipe = start.card.recipe if start else None
    network = initial_network(recipe.provisional(start_recipe), data.classes, start, data.bands)
    has_trained_head = start is not None and takes_head(network, start, data.classes)
    measures, budget = measure_for(recipe, executor, dataset, data, network)
    trained = start_recipe if has_trained_head else None
    settled, choices = settle(recipe, measures, budget, classes=data.classes, trained=trained)
    network.use_token(settled.model.token)
    _warn_of_raised_batch(recipe, settled, choices)

    statistics = class_statistics(context, dataset, settled.data.train_splits, settled.loss)
    warn_of_absent_classes(statistics)
    parents = [model.card for model in (start, teacher and teacher.model) if model]
    record = RunRecord(
        recipe=recipe,
        choices=choices,
        batch_size=settled.train.batch_size,
        dataset=dataset.name,
        dataset_version=dataset.manifest.version,
        statistics=statistics,
        mlflow_run_id="",
        key=uuid.uuid4().hex,
        ancestry=ancestry_from(workspace, parents),
        teacher=teacher.key if teacher else None,
        code=code_version(),
    )
    return record, network


def _warn_of_raised_batch(asked: Recipe, settled: SettledRecipe, choices: dict[str, Choice]) -> None:
    wanted = choices["train.batch_size"].value if "train.batch_size" in choices else asked.train.batch_size
    if settled.train.batch_size != wanted:
        log.warning(
            "The batch size rises from %d to %d, one image for each worker", wanted, settled.train.batch_size
        )


def model_card(record: RunRecord, dataset: Dataset, network: LabelingNetwork) -> ModelCard:
    """Returns the card that the run's model is saved with."""
    manifest = dataset.manifest
    return ModelCard(
        recipe=record.settled_recipe(),
        classes=manifest.classes,
        palette=manifest.palette,
        normalisation={"mean": list(network.backbone.mean), "std": list(network.backbone.std)},
        statistics=record.statistics,
        dataset=record.dataset,
        dataset_version=record.dataset_version,
        mlflow_run_id=record.mlflow_run_id,
        ancestry=record.ancestry,
        levels=dataset.model_levels(),
        mask_style=manifest.mask_style.model_dump(mode="json") if manifest.mask_style else None,
        curve=[
            CurvePoint(
                epoch=epoch.number, loss=epoch.loss, validation_mean_iou=epoch.validation.get("mean_iou")
            )
            for epoch in record.history
        ],
        out_of_time=any(epoch.out_of_time for epoch in record.history),
        calibration=record.history[-1].calibration if record.history else None,
    )
