"""A recipe as the user wrote it, in which some keys may be `auto`.

`train.autoconfig.rules.settle` turns it into a `SettledRecipe` when a run first starts. The rules that need
only the backbone are here, as a run's name depends on their values. Imports no torch.
"""

from collections.abc import Collection, Mapping
from contextlib import suppress
from typing import Any, Literal, Self, get_args

from pydantic import SerializerFunctionWrapHandler, ValidationError, model_serializer, model_validator

from scenelab.models.nn.config import ModelConfig, Settings
from scenelab.models.recipe import (
    DataConfig,
    Device,
    Engine,
    ExecutionConfig,
    RecipeSections,
    SettledRecipe,
    TrainConfig,
    flatten,
    nested,
)
from scenelab.models.saved.migrations import without_removed_keys

__all__ = [
    "AUTO",
    "AUTO_KEYS",
    "Choice",
    "DataConfig",
    "Device",
    "Engine",
    "ExecutionConfig",
    "Recipe",
    "SettledRecipe",
    "StoredRecipe",
    "TrainConfig",
    "backbone_choices",
    "flatten",
    "nested",
]

AUTO = "auto"
AUTO_BACKBONE = "dinov2-small"

BackboneKey = Literal[
    "train.backbone_lr_scale",
    "train.frozen_blocks",
    "train.freeze",
    "train.weight_decay",
    "train.detail_lr_scale",
]
DataKey = Literal[
    "data.scale",
    "model.token",
    "train.frozen_features",
    "data.crop",
    "train.batch_size",
    "train.epochs",
    "train.crf_epochs",
    "train.lr",
    "train.validate_every",
]
AutoKey = Literal["model.backbone", BackboneKey, DataKey]
AUTO_KEYS: tuple[AutoKey, ...] = get_args(AutoKey)
"""The keys that may be `auto`."""

GUIDED_HEAD = ModelConfig(
    context="dag8", hidden=32, upsampling="guided", detail_backbone="plain", sweeps=True
)
"""The head of `default` and `quick`."""
HEAD_KEYS = (
    "context",
    "hidden",
    "upsampling",
    "detail_backbone",
    "sweeps",
    "features",
    "finest",
    "skip_channels",
    "subpixel",
    "subpixel_levels",
    "coarse_scores",
)


class Choice(Settings):
    """The value that was chosen for a key, and why."""

    value: bool | int | float | str
    reason: str
    short_of_memory: bool = False

    def text(self) -> str:
        """Returns the value as `--set` would take it."""
        if isinstance(self.value, bool):
            return str(self.value).lower()
        return self.value if isinstance(self.value, str) else f"{self.value:g}"


class Recipe(RecipeSections):
    """Every setting of one training, as it was asked for."""

    auto: tuple[AutoKey, ...] = ()
    """The keys that are `auto`. In the sections, one that follows the backbone holds the value that suits it,
    and one that follows the data holds its ordinary default."""

    @model_validator(mode="before")
    @classmethod
    def _read_auto(cls, content: Any) -> Any:
        values = flatten(content) if isinstance(content, dict) else {}
        auto = [key for key in AUTO_KEYS if values.get(key) == AUTO]
        if not auto:
            return content
        given = {key: value for key, value in values.items() if key not in auto}
        if "model.backbone" in auto:
            given["model.backbone"] = AUTO_BACKBONE
            # Only a model to start from could make it another.
            if given.get("model.network") or not given.get("train.init_from"):
                auto.remove("model.backbone")
        sections = nested(given)
        with suppress(ValidationError):  # it is reported with its full key when the whole is validated
            model = ModelConfig.model_validate(sections.get("model", {}))
            train = TrainConfig.model_validate(sections.get("train", {}))
            given |= {key: choice.value for key, choice in backbone_choices(model, train, auto).items()}
        return nested(given) | {"auto": auto}

    @model_serializer(mode="wrap")
    def _write_auto(self, serialize: SerializerFunctionWrapHandler) -> dict[str, Any]:
        content = {name: section for name, section in serialize(self).items() if name != "auto"}
        for key in self.auto:
            section, name = key.split(".")
            content.setdefault(section, {})[name] = AUTO
        return content

    def open_keys(self) -> list[str]:
        """Returns the keys that are `auto`."""
        return list(self.auto)

    def changed(self, values: Mapping[str, Any]) -> Self:
        """Returns a checked copy with these values, which are given by dotted key and may be `auto`."""
        return super().changed(without_removed_keys(values, "the recipe"))

    def identity(self) -> dict[str, Any]:
        """Returns what a run's name is derived from. Defaults are left out, so a new key renames no run."""
        recipe = self._with_backbone_values()
        return recipe.model_dump(mode="json", exclude_defaults=True, exclude={"execution"})

    def defining(self) -> dict[str, Any]:
        """Returns the dotted keys that decide what is learned. A resumed run must agree in all of them."""
        return flatten(self._with_backbone_values().model_dump(mode="json", exclude={"execution"}))

    def _with_backbone_values(self) -> Self:
        """An `auto` that needs no data means the same as its value, and is compared as that."""
        return self.model_copy(update={"auto": tuple(key for key in self.auto if key in get_args(DataKey))})

    def starting_from(self, start: ModelConfig) -> Self:
        """Returns it with the backbone of `start` for an `auto` one, and with its head if that is frozen."""
        is_frozen = self.train.freeze == "network"
        taken = set()
        if "model.backbone" in self.auto:
            taken |= {"network", "network_args", "backbone", "backbone_args", "any_size"}
            if is_frozen:
                taken |= {"upsampling", "coarse_scores", "sweeps"}
        if is_frozen and self.model.upsampling == "guided":  # a key that the user has changed stays
            taken |= {key for key in HEAD_KEYS if getattr(self.model, key) == getattr(GUIDED_HEAD, key)}
        return self.changed(flatten({"model": start.model_dump(include=taken)}))

    def provisional(self, start: SettledRecipe | None = None) -> SettledRecipe:
        """Returns it with stand-ins for the `auto` keys, to build its network before the data is measured.

        If the network of `start` stays frozen, the stand-ins are that network's values.
        """
        recipe = SettledRecipe(**{section: getattr(self, section) for section in SettledRecipe.model_fields})
        if start is None or self.train.freeze != "network":
            return recipe
        needed = recipe.frozen_differences(start)
        return recipe.changed({key: value for key, value in needed.items() if key in self.auto})


class StoredRecipe(Recipe):
    """One that comes from a run's record, and so has no say in what is imported."""


def backbone_choices(model: ModelConfig, train: TrainConfig, auto: Collection[str]) -> dict[str, Choice]:
    """Chooses those of the `auto` keys that follow from the backbone."""
    is_pretrained = model.pretrained or model.weights or train.init_from
    if is_pretrained and model.is_transformer():
        rate = Choice(value=0.02, reason="a pretrained transformer loses its features at a higher rate")
    else:
        rate = Choice(value=0.5, reason=f"{model.backbone} is no pretrained transformer")

    if is_pretrained and model.is_patch_transformer():
        blocks = Choice(value=8, reason="a pretrained transformer's first blocks gain little from training")
    else:
        blocks = Choice(value=0, reason=f"{model.backbone} has no pretrained blocks to freeze")

    asks_for_fine_tuning = "train.backbone_lr_scale" not in auto or "train.frozen_blocks" not in auto
    if blocks.value and not asks_for_fine_tuning:
        freeze = Choice(value="encoder", reason="such a transformer's features serve as they are")
    else:
        freeze = Choice(value="none", reason="the backbone is fine-tuned")

    decay = Choice(value=0.01, reason="the usual decay")
    if (freeze.value if "train.freeze" in auto else train.freeze) == "encoder":
        unused = "it counts only if the backbone is fine-tuned"
        rate = Choice(value=rate.value, reason=unused)
        blocks = Choice(value=blocks.value, reason=unused)
        if train.optimizer != "sgd":  # whose decay passes through the momentum, and is ten times as strong
            decay = Choice(value=0.5, reason="a head on frozen features would learn its images by heart")

    if model.has_built_in_details():
        detail_rate = Choice(value=1, reason="the detail backbone starts from random weights")
    else:
        detail_rate = Choice(value=0.25, reason="the usual rate for a timm CNN")

    choices = {
        "train.backbone_lr_scale": rate,
        "train.frozen_blocks": blocks,
        "train.freeze": freeze,
        "train.weight_decay": decay,
        "train.detail_lr_scale": detail_rate,
    }
    return {key: choice for key, choice in choices.items() if key in auto}
