"""A recipe: every setting of one training. Imports no torch, so that it is checked at once."""

from typing import Any

from pydantic import model_validator

from scenelab.models.config import LossConfig, ModelConfig, Settings
from scenelab.pipeline.training.config import DataConfig, ExecutionConfig, TrainConfig


class Recipe(Settings):
    model: ModelConfig = ModelConfig()
    data: DataConfig = DataConfig()
    loss: LossConfig = LossConfig()
    train: TrainConfig = TrainConfig()
    execution: ExecutionConfig = ExecutionConfig()

    @model_validator(mode="after")
    def _sections_agree(self) -> "Recipe":
        model, train = self.model, self.train
        if self.data.patches and (model.backbone, model.context, model.crf) != ("cnn65", "none", "none"):
            raise ValueError("data.patches needs model.backbone=cnn65, model.context=none and model.crf=none")
        if self.data.patches and model.upsampling == "skips":
            raise ValueError("data.patches trains no upsampling, so it needs model.upsampling=deconvolution")
        if self.data.rare_crops and (self.data.patches or not self.data.crop):
            raise ValueError("data.rare_crops places crops, so it needs data.crop and no data.patches")
        if train.freeze == "network" and (model.crf == "none" or train.init_from is None):
            raise ValueError(
                "train.freeze=network trains only a CRF, so it needs model.crf and train.init_from"
            )
        return self

    def flat(self) -> dict[str, Any]:
        """By dotted key, as `--set` takes them."""
        return flatten(self.model_dump(mode="json"))

    def defining(self) -> dict[str, Any]:
        """The dotted keys that decide what is learned."""
        return flatten(self.model_dump(mode="json", exclude={"execution"}))

    def frozen_part(self) -> dict[str, Any]:
        """The dotted keys that a CRF's training must share with the network that it is added to."""
        free = {"pretrained", "weights", "detail_weights", "bounded", "crf", "potentials"}
        return flatten({"model": self.model.model_dump(exclude=free), "data": {"scale": self.data.scale}})

    def identity(self) -> dict[str, Any]:
        """What a name is derived from. Defaults are left out, so a key that is added later renames no run."""
        return self.model_dump(mode="json", exclude_defaults=True, exclude={"execution"})


def flatten(nested: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in nested.items():
        flat |= flatten(value, f"{prefix}{key}.") if isinstance(value, dict) else {f"{prefix}{key}": value}
    return flat
