"""A recipe: every setting of one training. Imports no torch, so that it is checked at once."""

from collections.abc import Iterable, Mapping
from operator import attrgetter
from typing import Any, Literal, get_args

from pydantic import PrivateAttr, SerializerFunctionWrapHandler, model_serializer, model_validator

from scenelab.models.config import LossConfig, ModelConfig, Settings
from scenelab.pipeline.training.config import DataConfig, ExecutionConfig, TrainConfig

AUTO = "auto"
OpenKey = Literal["data.scale", "data.crop", "train.batch_size", "train.epochs", "train.validate_every"]
OPEN_KEYS: tuple[OpenKey, ...] = get_args(OpenKey)


class Choice(Settings):
    """What an `auto` key became."""

    value: int | float
    reason: str
    short_of_memory: bool = False


class Recipe(Settings):
    model: ModelConfig = ModelConfig()
    data: DataConfig = DataConfig()
    loss: LossConfig = LossConfig()
    train: TrainConfig = TrainConfig()
    execution: ExecutionConfig = ExecutionConfig()
    auto: tuple[OpenKey, ...] = ()
    """The keys whose value is written `auto`. They hold their defaults until a run first starts."""
    _presets: dict[str, Any] = PrivateAttr({})

    def __eq__(self, other: object) -> bool:
        """Equal settings, wherever they came from."""
        return isinstance(other, Recipe) and self.flat() == other.flat()

    @model_validator(mode="before")
    @classmethod
    def _read_auto(cls, content: Any) -> Any:
        values = flatten(content) if isinstance(content, dict) else {}
        if not (auto := [key for key in OPEN_KEYS if values.get(key) == AUTO]):
            return content
        return nested({key: value for key, value in values.items() if key not in auto}) | {"auto": auto}

    @model_serializer(mode="wrap")
    def _write_auto(self, plain: SerializerFunctionWrapHandler) -> dict[str, Any]:
        content = {name: section for name, section in plain(self).items() if name != "auto"}
        for section, name in (key.split(".") for key in self.open_keys()):
            content.setdefault(section, {})[name] = AUTO
        return content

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

    def open_keys(self) -> list[str]:
        """Those that are to be chosen from the data. A value that `model_copy` has put there stands."""
        return [key for key in self.auto if attrgetter(key)(self) == attrgetter(key)(Recipe())]

    def flat(self) -> dict[str, Any]:
        """By dotted key, as `--set` takes them."""
        return flatten(self.model_dump(mode="json"))

    def defining(self) -> dict[str, Any]:
        """The dotted keys that decide what is learned."""
        return flatten(self.model_dump(mode="json", exclude={"execution"}))

    def changed(self, values: Mapping[str, Any]) -> "Recipe":
        """With these dotted keys. Unlike `model_copy`, it checks them, and always ends a key's `auto`."""
        return Recipe.model_validate(nested(self.flat() | dict(values)))

    def with_presets(self, keys: Iterable[str]) -> "Recipe":
        """Notes the keys that the recipe `default` has set, and its user has not."""
        copy, values = self.model_copy(), self.flat()
        copy._presets = {key: values[key] for key in keys}
        return copy

    def plain(self) -> "Recipe":
        """Without those. Runs and models from when `default` was the recipe `resnet18` need this."""
        values, defaults = self.flat(), Recipe().flat()
        return self.changed({key: defaults[key] for key, was in self._presets.items() if values[key] == was})

    def starting_from(self, model: ModelConfig) -> "Recipe":
        """The plain recipe, if that can take more of the weights of `model`."""

        def likeness(recipe: Recipe) -> int:
            own = recipe.model
            same_head = (own.upsampling, own.coarse_scores) == (model.upsampling, model.coarse_scores)
            return 0 if own.body() != model.body() else 1 + same_head

        return max(self, self.plain(), key=likeness)

    def frozen_part(self) -> dict[str, Any]:
        """The dotted keys that a CRF's training must share with the network that it is added to."""
        free = {"pretrained", "weights", "detail_weights", "bounded", "crf", "potentials"}
        return flatten({"model": self.model.model_dump(exclude=free), "data": {"scale": self.data.scale}})

    def lacks_of(self, trained: "Recipe") -> dict[str, Any]:
        """The values that it must take over to freeze that network. An `auto` scale will follow by itself."""
        ours, follows = self.frozen_part(), self.open_keys()
        return {
            k: value for k, value in trained.frozen_part().items() if ours[k] != value and k not in follows
        }

    def identity(self) -> dict[str, Any]:
        """What a name is derived from. Defaults are left out, so a key that is added later renames no run."""
        return self.model_dump(mode="json", exclude_defaults=True, exclude={"execution"})


def flatten(sections: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in sections.items():
        flat |= flatten(value, f"{prefix}{key}.") if isinstance(value, dict) else {f"{prefix}{key}": value}
    return flat


def nested(values: dict[str, Any]) -> dict[str, Any]:
    sections: dict[str, Any] = {}
    for key, value in values.items():
        *path, name = key.split(".")
        place = sections
        for section in path:
            place = place.setdefault(section, {})
        place[name] = value
    return sections
