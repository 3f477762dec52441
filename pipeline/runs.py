"""A run's folder, and finding a model by any of its names."""

import hashlib
import logging
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from pydantic import Field

from scenelab.models.class_weights import ClassStatistics
from scenelab.models.errors import InputError
from scenelab.models.stored import CARD_FILE, WEIGHTS_FILE, Document, write_whole
from scenelab.pipeline.buckets import BucketPath, Location
from scenelab.pipeline.datasets import Dataset
from scenelab.pipeline.locks import locked
from scenelab.pipeline.recipe import Choice, Recipe
from scenelab.pipeline.training.progress import Epoch
from scenelab.pipeline.workspace import Workspace, is_name, name_from

if TYPE_CHECKING:
    from scenelab.models.model import Model, ModelCard

log = logging.getLogger(__name__)


class RunRecord(Document):
    """What a run was started with. `history` is filled in when it has finished."""

    KIND = "run"
    recipe: Recipe
    """As it was asked for."""
    batch_size: int
    """As it was settled when the run first started."""
    dataset: str
    dataset_version: str
    statistics: ClassStatistics
    mlflow_run_id: str
    history: list[Epoch] = Field(default_factory=list)
    key: str | None = None
    """A tag of its MLflow run. It is stored before that run is made, so a kill never leads to a second."""
    ancestry: list[tuple[str, str]] = Field(default_factory=list)
    """What the model of `train.init_from` had been trained on."""
    unsent: bool = False
    """It has finished, and MLflow has yet to get the model."""
    logged_model: str | None = None
    choices: dict[str, Choice] | None = None
    """For the `auto` keys, made when the run first started. None if `default` was `resnet18` then."""

    def settled_recipe(self) -> Recipe:
        chosen = {key: choice.value for key, choice in (self.choices or {}).items()}
        return self.recipe.changed(chosen | {"train.batch_size": self.batch_size})

    def differences(self, recipe: Recipe, dataset: Dataset) -> list[str]:
        before = self.recipe.defining() | {"data set version": self.dataset_version}
        now = recipe.defining() | {"data set version": dataset.manifest.version}
        return [f"{key} was {before[key]} and is now {now[key]}" for key in now if now[key] != before[key]]


@dataclass(frozen=True)
class RunFolder:
    path: Location

    @property
    def record(self) -> Location:
        return self.path / "run.json"

    @property
    def model(self) -> Location:
        return self.path / "model"

    @property
    def checkpoints(self) -> Location:
        return self.path / "checkpoints"

    def has_model(self) -> bool:
        return (self.model / CARD_FILE).exists()

    def state(self) -> Literal["new", "unfinished", "finished"]:
        if not self.record.exists():
            return "new"
        return "finished" if self.has_model() and RunRecord.read(self.record).history else "unfinished"

    def predates_set_up(self) -> bool:
        """Whether it was started when `default` was the recipe `resnet18`."""
        return self.record.exists() and RunRecord.read(self.record).choices is None

    def has_progress(self) -> bool:
        return self.has_model() or any(self.checkpoints.glob("epoch-*"))

    def locked(self) -> AbstractContextManager[None]:
        return locked(
            self.path, "another process is training this run.", "wait for it, or choose another --name."
        )


def find_model(workspace: Workspace, reference: str | Path) -> Path:
    """The folder of a model given as a run's name, a folder or `models:/NAME@ALIAS`."""
    reference = str(reference)
    if reference.startswith("models:/"):
        from scenelab.pipeline.tracking import download_model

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
    if reference in (runs := workspace.names("runs")):
        raise InputError(reference, "this run has not finished.", "repeat its command, which resumes it.")
    raise InputError(
        reference,
        f"this is neither a run in {workspace.store} nor a folder with {CARD_FILE}.",
        f"give a model folder, or one of the runs {', '.join(runs)}." if runs else "train a model first.",
    )


def _local_copy(workspace: Workspace, model: BucketPath) -> Path:
    """Kept for as long as its card is the same."""
    card = (model / CARD_FILE).read_bytes()
    if model.parent.parent == workspace.store / "runs":
        copy = workspace.root / "runs" / model.parent.name / "model"
    else:
        copy = workspace.root / "downloads" / hashlib.sha256(card).hexdigest()[:12] / name_from(model.name)
    if not (copy / CARD_FILE).exists() or (copy / CARD_FILE).read_bytes() != card:
        write_whole(copy / WEIGHTS_FILE, (model / WEIGHTS_FILE).read_bytes())
        write_whole(copy / CARD_FILE, card)
    return copy


def load_model(reference: str | Path, workspace: str | Path | None = None, crf: bool = True) -> "Model":
    """A model by its folder, its run's name or `models:/NAME@ALIAS`. It starts no Ray."""
    from scenelab.models.model import Model

    is_folder = (Path(reference) / CARD_FILE).is_file()  # which needs no workspace, nor a writable disk
    return Model.load(reference if is_folder else find_model(Workspace.at(workspace), reference), crf)


def trained_on(workspace: Workspace, card: "ModelCard") -> list[tuple[str, str]]:
    """The data sets and splits that a model, or any that it descends from, has seen."""
    from scenelab.models.model import ModelCard

    start, earlier = card.recipe["train"]["init_from"], card.ancestry
    if start and not earlier:  # a card from before they were recorded
        try:
            parent = ModelCard.read(find_model(workspace, start) / CARD_FILE)
            earlier = trained_on(workspace, parent) if parent != card else []
        except InputError:
            log.warning("%s is gone, so the images that it was trained on are not known", start)
    own = [(f"{card.dataset}@{card.dataset_version}", split) for split in card.recipe["data"]["train_splits"]]
    return list(dict.fromkeys([*earlier, *own]))


def model_title(workspace: Workspace, folder: Path) -> str:
    """Its run's name, or for a model from elsewhere a name that follows from its weights."""
    if folder.parent.parent == workspace.root / "runs":
        return folder.parent.name
    return f"{name_from(folder.name)}-{weights_digest(folder)[:8]}"


def weights_digest(folder: Path) -> str:
    with (folder / WEIGHTS_FILE).open("rb") as weights:
        return hashlib.file_digest(weights, "sha256").hexdigest()
