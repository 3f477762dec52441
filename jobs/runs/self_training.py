"""`--unlabelled`: a first model labels further photos, and its confident pixels help to train the next."""

import logging

from scenelab.models.errors import InputError
from scenelab.pipeline.context import Context
from scenelab.pipeline.data.datasets import SELF_LABELLED, Dataset
from scenelab.pipeline.labels.self_label import self_label
from scenelab.pipeline.labels.unlabelled_shards import counted, extended, store_unlabelled
from scenelab.pipeline.recipe import Recipe
from scenelab.pipeline.storage.digests import digest
from scenelab.pipeline.storage.users import in_use
from scenelab.pipeline.storage.workspace import checked_name
from scenelab.pipeline.tracking.model_lookup import find_model
from scenelab.pipeline.tracking.run_folder import RunFolder, RunRecord
from scenelab.pipeline.train.run_start import stored_record
from scenelab.pipeline.train.stage import train

log = logging.getLogger(__name__)


def with_self_labelled(
    context: Context,
    dataset: Dataset,
    recipe: Recipe,
    name: str,
    source: str,
) -> tuple[Dataset, Recipe]:
    """Trains the run NAME-first, and returns the data set and the recipe for the run `name`.

    If the recipe has a teacher, that takes the place of the first run, and the photos are stored unlabelled.
    """
    first = checked_name(f"{checked_name(name)}-first")
    splits = recipe.data.train_splits
    if SELF_LABELLED in dataset.manifest.splits:
        raise InputError(
            dataset.reference, f"it has a split {SELF_LABELLED!r} already.", "give the version without it."
        )
    dataset.images(splits)  # which refuses an unknown one
    second = recipe.changed({"data.train_splits": [*splits, SELF_LABELLED]})
    _refuse_other_settings(context, name, second)
    with in_use(dataset.folder):
        unlabelled = store_unlabelled(context, dataset, source, splits)
        added = sum(shard.images for shard in unlabelled.shards)
        left_out = f" Left out, as {counted(unlabelled.left_out)}." if unlabelled.left_out else ""
        labeller = recipe.train.teacher or f"The run {first}"
        log.info("%s will label %s photos for %s.%s", labeller, f"{added:,}", name, left_out)
        if recipe.train.teacher:
            content = [
                dataset.manifest.version,
                [s.file for s in unlabelled.shards],
                dict(unlabelled.pixel_sizes),
            ]
            return extended(dataset, unlabelled, digest(content)[:12]), second
        train(context, dataset, recipe, first)
        teacher = find_model(context.workspace, first)
        labelled = self_label(context, dataset, teacher, unlabelled, recipe.execution)
    return labelled, second


def _refuse_other_settings(context: Context, name: str, recipe: Recipe) -> None:
    """Raises before any work if the run `name` was started with another recipe."""
    folder = RunFolder(context.workspace.run(name))
    if folder.has_progress():
        record = RunRecord.read(folder.record)
        stored_record(
            folder, recipe, Dataset.open(context.workspace, f"{record.dataset}@{record.dataset_version}")
        )
