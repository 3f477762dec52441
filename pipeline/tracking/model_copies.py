"""A model lies both in its run and in MLflow, so either copy can repair the other."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from scenelab.models.errors import ExplainedError
from scenelab.models.inference.verdicts import OperatingPoint
from scenelab.models.saved.card import ModelCard
from scenelab.models.saved.documents import (
    CARD_FILE,
    PROVENANCE_FILE,
    WEIGHTS_FILE,
    amend,
    is_intact,
    write_whole,
)
from scenelab.models.saved.tensor_files import is_sound
from scenelab.pipeline.storage.buckets import Location
from scenelab.pipeline.storage.workspace import Workspace
from scenelab.pipeline.tracking.connection import as_default_store, connect, if_tracked, reachable
from scenelab.pipeline.tracking.downloads import download_model, forget_downloads
from scenelab.pipeline.tracking.model_lookup import find_model
from scenelab.pipeline.tracking.run_folder import RunFolder, RunRecord


def is_sound_model(folder: Location) -> bool:
    """Whether a folder has an undamaged card and weights."""
    return ModelCard.read_if_sound(folder / CARD_FILE) is not None and is_sound(folder / WEIGHTS_FILE)


def copy_model(source: Location, target: Location) -> None:
    """Copies the files of a sound model. The card goes last, as it marks a whole one."""
    has_provenance = (source / PROVENANCE_FILE).exists() and is_intact(source / PROVENANCE_FILE)
    for name in (WEIGHTS_FILE, PROVENANCE_FILE, CARD_FILE) if has_provenance else (WEIGHTS_FILE, CARD_FILE):
        write_whole(target / name, (source / name).read_bytes())


@contextmanager
def model_with(workspace: Workspace, run: RunFolder, point: OperatingPoint | None) -> Iterator[Path]:
    """Yields a copy of a run's model as it was when it had this operating point."""
    with workspace.scratch() as copy:
        copy_model(run.model, copy)
        amend(copy / CARD_FILE, "operating_point", point)
        yield copy


def set_operating_point(workspace: Workspace, name: str, point: OperatingPoint) -> None:
    """Stores it in a run's model, and in MLflow's copy.

    A registered version never changes. The run gives up that copy, and its next promotion logs another.
    """
    run = RunFolder(workspace.run(name))
    with run.locked(), reachable(workspace), as_default_store(workspace):
        before = ModelCard.read(run.model / CARD_FILE).operating_point
        if before == point:
            return
        record = RunRecord.read(run.record)
        client = connect(workspace)
        model_id = (record.logged_model or "").removeprefix("models:/")
        versions = client.search_model_versions(f"run_id = '{record.mlflow_run_id}'")
        is_registered = any(version.source == record.logged_model for version in versions)
        if record.logged_model and is_registered:
            record.earlier_models[record.logged_model] = before
        record.model_copy(update={"logged_model": None}).write(run.record)  # until both copies agree again
        amend(run.model / CARD_FILE, "operating_point", point)
        if model_id and not is_registered and if_tracked(client, client.get_logged_model, model_id):
            card = find_model(workspace, name) / CARD_FILE
            client.log_model_artifact(model_id, str(card), "artifacts/model")
            forget_downloads()
            record.write(run.record)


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


def repair_from_run(workspace: Workspace, run: RunFolder, model_id: str, target: Location) -> None:
    """Copies a run's model, if it is sound, over one of its logged models, which keeps its own threshold."""
    if not is_sound_model(run.model):
        return
    earlier = RunRecord.read(run.record).earlier_models
    if (uri := f"models:/{model_id}") in earlier:
        with model_with(workspace, run, earlier[uri]) as copy:
            copy_model(copy, target)
    else:
        copy_model(run.model, target)
