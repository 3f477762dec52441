"""The card of a saved model: everything about it but its weights."""

import json
from pathlib import Path
from typing import Any

from pydantic import BaseModel, Field, ValidationError, field_serializer, model_validator

from scenelab.models.errors import InputError
from scenelab.models.images.bands import Bands
from scenelab.models.images.labels import Colour
from scenelab.models.inference.calibration import Calibration
from scenelab.models.inference.familiarity import TrainingPhotos
from scenelab.models.inference.verdicts import OperatingPoint
from scenelab.models.levels import StoredLevels
from scenelab.models.losses.class_weights import ClassStatistics
from scenelab.models.recipe import SettledRecipe
from scenelab.models.saved.documents import CARD_FILE, Document, NewerFormatError
from scenelab.models.saved.migrations import migrated_card


class CurvePoint(BaseModel):
    epoch: int
    loss: float
    validation_mean_iou: float | None = None


class ModelCard(Document):
    """Everything about a model but its weights."""

    KIND = "model"
    format_version: int = 4
    recipe: SettledRecipe
    """What it was trained with. The section `execution` is not stored."""
    classes: list[str]
    palette: list[Colour]
    normalisation: dict[str, list[float]]
    """`mean` and `std` of RGB values in 0–1. The network applies them itself."""
    statistics: ClassStatistics
    """Of the training splits."""
    dataset: str
    dataset_version: str
    mlflow_run_id: str | None = None
    ancestry: list[tuple[str, str]] = Field(default_factory=list)
    """The data set, as NAME@VERSION, and the split of every earlier training that it builds on."""
    levels: StoredLevels = None
    """Of the training photos, if their data set stores them."""
    curve: list[CurvePoint] = Field(default_factory=list)
    out_of_time: bool = False
    """Whether `train.max_minutes` shortened its training."""
    calibration: Calibration | None = None
    """Of a single pass, with its CRF if it has one. None if no split was held out for validation."""
    training_photos: TrainingPhotos | None = None
    least_areas: list[int] | None = None
    """For each class, in the training photos' pixels: a smaller region is a speck. Chosen on validation."""
    tile_pixels: int | None = None
    """A larger picture is labelled in tiles. For a single pass at the trained scale, with any CRF."""
    mask_style: dict[str, Any] | None = None
    """How the masks of its data set spell each class, for drafts in the format `source`."""
    sample_scores: list[float] | None = Field(None, exclude_if=lambda value: value is None)
    """With the user's own parts: scores that their code must still give when the model is loaded."""
    operating_point: OperatingPoint | None = None
    """Of a single pass, with its CRF if it has one. `scenelab threshold` adds it."""

    @property
    def bands(self) -> Bands | None:
        return self.levels.bands if self.levels else None

    @property
    def pixel_size(self) -> float | None:
        return self.levels.pixel_size if self.levels else None

    @model_validator(mode="before")
    @classmethod
    def _migrate(cls, content: Any) -> Any:
        return migrated_card(content)

    @field_serializer("recipe")
    def _without_execution(self, recipe: SettledRecipe) -> dict[str, Any]:
        return recipe.model_dump(mode="json", exclude={"execution"})

    @classmethod
    def _unreadable(cls, origin: object, error: Exception) -> InputError:
        problems = error.errors() if isinstance(error, ValidationError) else []
        for problem in problems:
            section, *key = problem["loc"] or [""]
            if section == "recipe" and problem["type"] in ("extra_forbidden", "literal_error"):
                name = ".".join(map(str, key)).partition(".literal[")[0]  # which names a member of a union
                cause = f"its recipe has a {name} that this scenelab does not know."
                return NewerFormatError(origin, cause, "upgrade scenelab.")
        return super()._unreadable(origin, error)


def recipe_as_stored(model: Path) -> dict[str, Any]:
    """Returns the recipe in a model's folder without migrations or newer keys, so that its digest lasts."""
    return json.loads((model / CARD_FILE).read_bytes())["recipe"]
