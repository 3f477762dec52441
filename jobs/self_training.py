"""`--unlabelled`: a first model labels further photos, and its confident pixels help to train the next."""

import logging
from collections.abc import Callable

from scenelab.models.errors import InputError
from scenelab.pipeline.compute.placement import Workers
from scenelab.pipeline.data.datasets import SELF_LABELLED, Dataset
from scenelab.pipeline.recipe import Recipe
from scenelab.pipeline.self_label import self_label
from scenelab.pipeline.store.digests import digest
from scenelab.pipeline.store.users import in_use
from scenelab.pipeline.tracker.model_lookup import find_model
from scenelab.pipeline.train import train
from scenelab.pipeline.training.progress import Step
from scenelab.pipeline.training.run_folder import RunFolder, RunRecord
from scenelab.pipeline.training.run_start import stored_record
from scenelab.pipeline.unlabelled_shards import counted, extended, store_unlabelled
from scenelab.pipeline.workspace import Workspace, checked_name

log = logging.getLogger(__name__)


def with_self_labelled(
    workspace: Workspace,
    dataset: Dataset,
    recipe: Recipe,
    name: str,
    source: str,
    workers: Workers | None = None,
    on_step: Callable[[Step], None] = lambda step: None,
    on_embedded: Callable[[int, int], None] = lambda done, total: None,
    on_labelled: Callable[[int, int], None] = lambda done, total: None,
) -> tuple[Dataset, Recipe]:
    """Trains the run NAME-first, and gives the data set and the recipe for the run `name`.

    If the recipe has a teacher, that takes the place of the first run, and the photos are stored unlabelled.
    """
    first, splits = checked_name(f"{checked_name(name)}-first"), recipe.data.train_splits
    if SELF_LABELLED in dataset.manifest.splits:
        raise InputError(
            dataset.reference, f"it has a split {SELF_LABELLED!r} already.", "give the version without it."
        )
    dataset.images(splits)  # which refuses an unknown one
    second, folder = (
        recipe.changed({"data.train_splits": [*splits, SELF_LABELLED]}),
        RunFolder(workspace.run(name)),
    )
    if record := folder.has_progress() and RunRecord.read(folder.record):  # to refuse it before any work
        stored_record(folder, second, Dataset.open(workspace, f"{record.dataset}@{record.dataset_version}"))
    with in_use(dataset.folder):
        unlabelled = store_unlabelled(workspace, dataset, source, splits, recipe.execution.engine)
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
        train(workspace, dataset, recipe, first, workers, on_step, on_embedded=on_embedded)
        teacher = find_model(workspace, first)
        labelled = self_label(
            workspace, dataset, teacher, unlabelled, recipe.execution, on_embedded, on_labelled
        )
    return labelled, second
