"""How a run starts: from its stored record, or with a new one that settles every `auto` key."""

import logging
import uuid

from scenelab.models.errors import InputError
from scenelab.models.losses.class_weights import ClassStatistics
from scenelab.pipeline.data.datasets import Dataset
from scenelab.pipeline.recipe import Choice, Recipe
from scenelab.pipeline.storage.code_version import code_version
from scenelab.pipeline.tracking.run_folder import EDITION, RunFolder, RunRecord
from scenelab.pipeline.train.earlier_default import was_started_as

log = logging.getLogger(__name__)


def stored_record(folder: RunFolder, recipe: Recipe, dataset: Dataset) -> RunRecord | None:
    """The record to go on with. It keeps its stored recipe, and takes only `execution` from `recipe`.

    A run without a checkpoint holds nothing, so its name is free for other settings.
    """
    if not folder.record.exists():
        return None
    record = RunRecord.read(folder.record)
    if differences := record.differences(recipe, dataset):
        if not folder.has_progress():
            folder.drop_checkpoints()
            return None
        if record.dataset_version != dataset.manifest.version or not was_started_as(record, recipe):
            raise InputError(
                folder.path,
                f"this run was started with other settings: {'; '.join(differences)}.",
                "choose another --name, or repeat the first settings.",
            )
        log.warning(
            "An earlier release started %s. It keeps its recipe: %s", folder.path.name, "; ".join(differences)
        )
    record.recipe = record.recipe.model_copy(update={"execution": recipe.execution})
    return record


def first_record(
    recipe: Recipe,
    choices: dict[str, Choice],
    dataset: Dataset,
    statistics: ClassStatistics,
    workers: int,
    ancestry: list[tuple[str, str]],
) -> RunRecord:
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
        code=code_version(),
        edition=EDITION,
    )
