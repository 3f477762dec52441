"""`--name RUN` without recipe options: the run goes on with the recipe that it stored. Imports no torch."""

import logging
from collections.abc import Iterable

from scenelab.pipeline.data.datasets import SELF_LABELLED
from scenelab.pipeline.recipe import StoredRecipe
from scenelab.pipeline.storage.workspace import Workspace
from scenelab.pipeline.tracking.run_folder import RunFolder, RunRecord

log = logging.getLogger(__name__)


def recipe_to_resume(
    workspace: Workspace, name: str | None, keys: Iterable[str] = (), unlabelled: bool = False
) -> StoredRecipe | None:
    """Returns the stored recipe of the run `name`, for a command that names no recipe and sets these `keys`.

    It is None if there is no such run, or if a key outside `execution` asks for another model.
    """
    if name is None or any(not key.startswith("execution.") for key in keys):
        return None
    names = [name, f"{name}-first"] if unlabelled else [name]
    folders = [RunFolder(workspace.run(run)) for run in names]
    folder = next((folder for folder in folders if folder.record.exists()), None)
    if folder is None:
        return None
    log.info("Using the stored recipe of the run %s", folder.path.name)
    recipe = StoredRecipe.model_validate(RunRecord.read(folder.record).recipe.model_dump())
    if unlabelled:  # which adds its split again
        splits = [split for split in recipe.data.train_splits if split != SELF_LABELLED]
        recipe = recipe.changed({"data.train_splits": splits})
    # Like `--workers`, the engine and the device belong to the command, which may run on another machine.
    return recipe.changed({"execution.engine": "auto", "execution.device": "auto"})
