"""A run's folder, and the record of what it was started with."""

from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Literal, get_args

from pydantic import Field

from scenelab.models.losses.class_weights import ClassStatistics
from scenelab.models.saved.documents import CARD_FILE, Document
from scenelab.pipeline.data.datasets import Dataset
from scenelab.pipeline.recipe import Choice, Recipe
from scenelab.pipeline.storage.buckets import Location
from scenelab.pipeline.storage.locks import locked
from scenelab.pipeline.storage.ownership import remove_stored
from scenelab.pipeline.storage.stored_files import CHECKPOINTS
from scenelab.pipeline.tracking.history import Epoch, Stage

EDITION = 3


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
    choices: dict[str, Choice] | None = None
    """For the `auto` keys, made when the run first started. None in the oldest runs."""
    code: str | None = None
    """The version of the code that started it. None in release 2ed16f9 and before."""
    edition: int = 1
    """Of the built-in recipes when it started."""
    tags: dict[str, str] = Field(default_factory=dict)
    """Of its MLflow run, from the study or the retraining that made it."""

    def settled_recipe(self) -> Recipe:
        chosen = {key: choice.value for key, choice in (self.choices or {}).items()}
        return self.recipe.changed(chosen | {"train.batch_size": self.batch_size})

    def differences(self, recipe: Recipe, dataset: Dataset) -> list[str]:
        before = self.recipe.defining() | {"data set version": self.dataset_version}
        now = recipe.starting_from(self.recipe.model).defining() | {
            "data set version": dataset.manifest.version
        }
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

    def checkpoints_of(self, stage: Stage) -> Location:
        names = {"Training the head": "head-checkpoints", "Training the CRF": "crf-checkpoints"}
        return self.path / names[stage] if stage in names else self.checkpoints

    def drop_checkpoints(self) -> None:
        """Once it has finished, its model holds all that is needed."""
        for folder in set(map(self.checkpoints_of, get_args(Stage))):
            remove_stored(folder, CHECKPOINTS)

    def has_model(self) -> bool:
        return (self.model / CARD_FILE).exists()

    def state(self) -> Literal["new", "unfinished", "finished"]:
        if not self.record.exists():
            return "new"
        return "finished" if self.has_model() and RunRecord.read(self.record).history else "unfinished"

    def has_progress(self) -> bool:
        return self.has_model() or any(any(self.checkpoints_of(s).glob("epoch-*")) for s in get_args(Stage))

    def locked(self) -> AbstractContextManager[None]:
        return locked(
            self.path, "another process is training this run.", "wait for it, or choose another --name."
        )
