"""A run's folder, and the record of what it was started with."""

from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, Literal

from pydantic import Field, model_validator

from scenelab.models.inference.verdicts import OperatingPoint
from scenelab.models.losses.class_weights import ClassStatistics
from scenelab.models.saved.documents import CARD_FILE, Document
from scenelab.models.saved.migrations import migrated_run
from scenelab.pipeline.data.datasets import Dataset
from scenelab.pipeline.recipe import Choice, Recipe, SettledRecipe
from scenelab.pipeline.storage.buckets import Location
from scenelab.pipeline.storage.locks import locked
from scenelab.pipeline.storage.ownership import remove_stored
from scenelab.pipeline.storage.stored_files import CHECKPOINT_FOLDERS, CHECKPOINTS
from scenelab.pipeline.tracking.history import Epoch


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
    """What the models of `train.init_from` and `train.teacher` had been trained on."""
    teacher: str | None = None
    """The key of the teacher's soft labels. Its name may come to mean another model."""
    unsent: bool = False
    """It has finished, and MLflow has yet to get the model."""
    logged_model: str | None = None
    earlier_models: dict[str, OperatingPoint | None] = Field(default_factory=dict)
    """The logged models that registered versions hold with another threshold, each with its own."""
    choices: dict[str, Choice] | None = None
    """What was chosen for the `auto` keys when the run first started."""
    code: str | None = None
    """The version of the code that started it."""
    tags: dict[str, str] = Field(default_factory=dict)
    """Of its MLflow run, from the study or the retraining that made it."""
    pauses: dict[float, float] = Field(default_factory=dict)
    """The validation's mean IoU at each share of its training at which a search has paused it."""

    @model_validator(mode="before")
    @classmethod
    def _migrate(cls, content: Any) -> Any:
        return migrated_run(content)

    def model_ids(self) -> list[str]:
        """Returns the ids of all its logged models."""
        return [uri.removeprefix("models:/") for uri in (self.logged_model, *self.earlier_models) if uri]

    def settled_recipe(self) -> SettledRecipe:
        """Returns the recipe that the run trains with: the one that was asked for, with its choices."""
        chosen = {key: choice.value for key, choice in (self.choices or {}).items()}
        return self.recipe.provisional().changed(chosen | {"train.batch_size": self.batch_size})

    def differences(self, recipe: Recipe, dataset: Dataset) -> list[str]:
        """Describes each setting in which this recipe and data set differ from the run's."""
        before = self.recipe.defining()
        before["data set version"] = self.dataset_version
        now = recipe.starting_from(self.recipe.model).defining()
        now["data set version"] = dataset.manifest.version
        changed = [key for key in before | now if before.get(key) != now.get(key)]
        return [f"{key} was {before.get(key)} and is now {now.get(key)}" for key in changed]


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

    @property
    def crf_checkpoints(self) -> Location:
        return self.path / "crf-checkpoints"

    @property
    def head_checkpoints(self) -> Location:
        """Only version 0.1 wrote them, in the epochs in which the head trained alone."""
        return self.path / "head-checkpoints"

    def drop_checkpoints(self) -> None:
        """Removes every checkpoint. Once the run has finished, its model holds all that is needed."""
        for name in CHECKPOINT_FOLDERS:
            remove_stored(self.path / name, CHECKPOINTS)

    def has_model(self) -> bool:
        return (self.model / CARD_FILE).exists()

    def state(self) -> Literal["new", "unfinished", "finished"]:
        if not self.record.exists():
            return "new"
        return "finished" if self.has_model() and RunRecord.read(self.record).history else "unfinished"

    def is_complete(self) -> bool:
        """Returns whether it has finished, and MLflow has its model."""
        return self.state() == "finished" and not RunRecord.read(self.record).unsent

    def scores(self) -> dict[float, float]:
        """Returns the validation's mean IoU at each pause and at the end, by the share of the training."""
        if not self.record.exists():
            return {}
        record = RunRecord.read(self.record)
        last = record.history[-1].validation if self.state() == "finished" else {}
        return record.pauses | ({1: last["mean_iou"]} if "mean_iou" in last else {})

    def has_progress(self) -> bool:
        """Returns whether it holds a model or a checkpoint."""
        return self.has_model() or any(any((self.path / name).glob("epoch-*")) for name in CHECKPOINT_FOLDERS)

    def locked(self) -> AbstractContextManager[None]:
        return locked(
            self.path, "another process is training this run.", "wait for it, or choose another --name."
        )
