"""Finds a model by any of its names: a run, a folder or a registered model."""

import hashlib
import logging
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from scenelab.models.errors import InputError
from scenelab.models.saved.documents import CARD_FILE, PROVENANCE_FILE, WEIGHTS_FILE, is_intact, write_whole
from scenelab.pipeline.storage.buckets import BucketPath, Location
from scenelab.pipeline.storage.workspace import Workspace, is_name, name_from
from scenelab.pipeline.tracking.downloads import download_model, registered_version
from scenelab.pipeline.tracking.run_folder import RunFolder

if TYPE_CHECKING:
    from scenelab.models.model import Model
    from scenelab.models.saved.card import ModelCard

log = logging.getLogger(__name__)


def find_model(workspace: Workspace, reference: str | Path) -> Path:
    """Returns the local folder of a model given as a run's name, a folder or `models:/NAME@ALIAS`."""
    reference = str(reference)
    if reference.startswith("models:/"):
        return download_model(workspace, reference)
    folder: Location = (
        BucketPath.parse(reference) if "://" in reference else Path(reference).expanduser().resolve()
    )
    if isinstance(folder, BucketPath):
        if workspace.bucket and folder.key.is_relative_to(workspace.bucket.key):
            folder = replace(folder, options=workspace.bucket.options)
        folder.check_access()
    places = [RunFolder(workspace.run(reference)).model] if is_name(reference) else []
    for place in [*places, folder, RunFolder(folder).model]:
        if isinstance(place, BucketPath) and (place / CARD_FILE).exists():
            return _local_copy(workspace, place)
        if isinstance(place, Path) and (place / CARD_FILE).is_file():
            return place
    runs = workspace.names("runs")
    if reference in runs:
        raise InputError(reference, "this run has not finished.", "repeat its command, which resumes it.")
    raise InputError(
        reference,
        f"this is neither a run in {workspace.store} nor a folder with {CARD_FILE}.",
        f"give a model folder, or one of these runs: {', '.join(runs)}." if runs else "train a model first.",
    )


def pinned(workspace: Workspace, reference: str | Path) -> str:
    """Returns a name that goes on meaning this model when its alias moves, or in another directory."""
    reference = str(reference)
    if reference.startswith("models:/"):
        return registered_version(workspace, reference)
    folder = find_model(workspace, reference)
    is_run = is_name(reference) and folder == workspace.root / "runs" / reference / "model"
    return reference if is_run or "://" in reference else str(folder)


def _local_copy(workspace: Workspace, model: BucketPath) -> Path:
    """Returns a copy on this computer, which is kept while its card is the same and its files are sound."""
    from scenelab.models.saved.tensor_files import is_sound

    card = (model / CARD_FILE).read_bytes()
    if model.parent.parent == workspace.store / "runs":
        copy = workspace.root / "runs" / model.parent.name / "model"
    else:
        copy = workspace.root / "downloads" / hashlib.sha256(card).hexdigest()[:12] / name_from(model.name)
    if (
        not (copy / CARD_FILE).exists()
        or (copy / CARD_FILE).read_bytes() != card
        or not is_sound(copy / WEIGHTS_FILE)
        or ((copy / PROVENANCE_FILE).exists() and not is_intact(copy / PROVENANCE_FILE))
    ):
        write_whole(copy / WEIGHTS_FILE, (model / WEIGHTS_FILE).read_bytes())
        if (model / PROVENANCE_FILE).exists():
            write_whole(copy / PROVENANCE_FILE, (model / PROVENANCE_FILE).read_bytes())
        write_whole(copy / CARD_FILE, card)
    return copy


def load_model(reference: str | Path, workspace: str | Path | None = None, crf: bool = True) -> "Model":
    """Loads a model by its folder, its run's name or `models:/NAME@ALIAS`. It starts no Ray."""
    from scenelab.models.model import Model

    is_folder = (Path(reference) / CARD_FILE).is_file()  # which needs no workspace, nor a writable disk
    return Model.load(reference if is_folder else find_model(Workspace.at(workspace), reference), crf)


def trained_on(workspace: Workspace, card: "ModelCard") -> list[tuple[str, str]]:
    """Returns the data sets and splits that a model, or any that it descends from, has seen."""
    from scenelab.models.saved.card import ModelCard

    start, earlier = card.recipe.train.init_from, card.ancestry
    if start and not earlier:  # a card from before they were recorded
        try:
            parent = ModelCard.read(find_model(workspace, start) / CARD_FILE)
            earlier = trained_on(workspace, parent) if parent != card else []
        except InputError:
            log.warning("%s is gone, so the images that it was trained on are not known", start)
    direct = [(f"{card.dataset}@{card.dataset_version}", split) for split in card.recipe.data.train_splits]
    return list(dict.fromkeys([*earlier, *direct]))


def ancestry_from(workspace: Workspace, parents: "list[ModelCard]") -> list[tuple[str, str]]:
    """Returns what a model has seen through the `parents` that it starts from or is taught by."""
    return list(dict.fromkeys(part for card in parents for part in trained_on(workspace, card)))


def model_title(workspace: Workspace, folder: Path) -> str:
    """Returns the run's name, or for a model from elsewhere a name that follows from its weights."""
    if folder.parent.parent == workspace.root / "runs":
        return folder.parent.name
    return f"{name_from(folder.name)}-{weights_digest(folder)[:8]}"


def weights_digest(folder: Path) -> str:
    """Returns the SHA-256 of a model's weights."""
    with (folder / WEIGHTS_FILE).open("rb") as weights:
        return hashlib.file_digest(weights, "sha256").hexdigest()
