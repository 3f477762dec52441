"""A model lies both in its run and in MLflow, so either copy can repair the other."""

from scenelab.models.errors import ExplainedError
from scenelab.models.saved.card import ModelCard
from scenelab.models.saved.documents import CARD_FILE, PROVENANCE_FILE, WEIGHTS_FILE, is_intact, write_whole
from scenelab.models.saved.tensor_files import is_sound
from scenelab.pipeline.storage.buckets import Location
from scenelab.pipeline.storage.workspace import Workspace
from scenelab.pipeline.tracking.downloads import download_model
from scenelab.pipeline.tracking.run_folder import RunFolder, RunRecord


def is_sound_model(folder: Location) -> bool:
    """Whether a folder has an undamaged card and weights."""
    return ModelCard.read_if_sound(folder / CARD_FILE) is not None and is_sound(folder / WEIGHTS_FILE)


def copy_model(source: Location, target: Location) -> None:
    """Copies the files of a sound model. The card goes last, as it marks a whole one."""
    has_provenance = (source / PROVENANCE_FILE).exists() and is_intact(source / PROVENANCE_FILE)
    for name in (WEIGHTS_FILE, PROVENANCE_FILE, CARD_FILE) if has_provenance else (WEIGHTS_FILE, CARD_FILE):
        write_whole(target / name, (source / name).read_bytes())


def repair_from_mlflow(workspace: Workspace, run: RunFolder) -> bool:
    """Copies a finished run's model back from MLflow. Returns whether MLflow had a sound one."""
    try:
        uri = RunRecord.read(run.record).logged_model
        copy = download_model(workspace, uri) if uri else None
    except ExplainedError:
        return False
    if copy is None or not is_sound_model(copy):
        return False
    copy_model(copy, run.model)
    return True
