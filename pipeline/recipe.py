"""A recipe: every setting of one training. Imports no torch, so that it is checked at once."""

from collections.abc import Collection, Mapping
from contextlib import suppress
from operator import attrgetter
from typing import Any, Literal, get_args

from pydantic import (
    Field,
    PositiveFloat,
    SerializerFunctionWrapHandler,
    ValidationError,
    field_validator,
    model_serializer,
    model_validator,
)

from scenelab.models.nn.config import LossConfig, ModelConfig, Settings

AUTO = "auto"
AUTO_BACKBONE = "dinov2-small"
BackboneKey = Literal["train.backbone_lr_scale", "train.frozen_blocks", "train.freeze", "train.weight_decay"]
DataKey = Literal[
    "data.scale",
    "model.token",
    "train.frozen_features",
    "data.crop",
    "train.batch_size",
    "train.epochs",
    "train.head_epochs",
    "train.crf_epochs",
    "train.lr",
    "train.validate_every",
]
OpenKey = Literal["model.backbone", BackboneKey, DataKey]
OPEN_KEYS: tuple[OpenKey, ...] = get_args(OpenKey)
"""The keys that may be `auto`."""
GUIDED_HEAD = {
    "context": "dag8",
    "hidden": 32,
    "upsampling": "guided",
    "detail_backbone": "plain",
    "sweeps": True,
}
"""The keys of `model` that `default` and `quick` set for their head."""
HEAD_KEYS = {
    *GUIDED_HEAD,
    "features",
    "finest",
    "skip_channels",
    "subpixel",
    "subpixel_levels",
    "coarse_scores",
}

Engine = Literal["auto", "local", "ray"]
Device = Literal["auto", "cpu", "gpu"]


class DataConfig(Settings):
    train_splits: tuple[str, ...] = Field(("train",), min_length=1)
    """The splits to train on. Class weights follow them."""
    val_split: str | None = "val"
    """The split for the validation curves. Skipped when it is missing or trained on."""
    scale: float = Field(1.0, gt=0, le=8)
    """The network sees every image resized by this, in training and afterwards."""
    fineness: float | None = Field(None, ge=1, le=2)
    """Multiplies an `auto` scale, and tiles grow to match. The second stored view shrinks to pay for it."""
    crop: int | None = Field(256, ge=8)
    """Side of the random training crop, in pixels after scaling. Without it, whole images train."""
    zoom: tuple[PositiveFloat, PositiveFloat] = (0.75, 1.5)
    """Range of a further random scale."""
    rare_crops: float = Field(0.0, ge=0, le=1)
    """The share of crops that are placed over a class of the image, the likelier the smaller it is."""
    crops_per_decode: int | None = Field(None, ge=1, le=16)
    """Crops that are taken from a photo once it is decoded. By default 1, or more with `auto` epochs."""
    flip: bool = True
    """Mirror half of the training images left to right."""
    turns: bool | None = None
    """Quarter turns, for pictures that have no up. With an `auto` scale, the data decides."""
    views: int = Field(2, ge=1, le=6)
    """With stored features, the most views of each image that stand in for zoom, flips and turns."""
    jitter: float = Field(0.3, ge=0, lt=1)
    """Largest random change of brightness, contrast and saturation, as a fraction."""
    splice: float = Field(0.0, ge=0, le=1)
    """The share of updates in which each crop gets the left part of another, with its features and labels."""
    patches: int | None = Field(None, ge=1)
    """Train CNN-65 on this many 65×65 patches of each image, each with its centre's class."""

    @field_validator("train_splits", mode="before")
    @classmethod
    def _one_split_is_a_list(cls, value: object) -> object:
        return [value] if isinstance(value, str | int) else value


class TrainConfig(Settings):
    epochs: int = Field(24, ge=1)
    head_epochs: int = Field(0, ge=0)
    """Epochs before those, with the whole encoder frozen and a learning-rate schedule of their own."""
    crf_epochs: int = Field(0, ge=0)
    """Epochs after those, in which only the CRF trains. Without any, it trains with the rest."""
    effort: float = Field(1.0, gt=0, le=1000)
    """Multiplies the length of training, where `epochs` is `auto`."""
    max_minutes: float | None = Field(None, gt=0)
    """If the epochs would take longer, the rate's whole schedule is run through in this time."""
    batch_size: int = Field(4, ge=1)
    """Images in one update, over all workers."""
    optimizer: Literal["adamw", "sgd", "muon"] = "adamw"
    lr: float = Field(2e-3, gt=0)
    lr_scale: float | None = Field(None, gt=0)
    """Multiplies `lr`. By default 1, or more where an `auto` batch has grown for GPUs."""
    head_lr: float = Field(4e-3, gt=0)
    """`lr` for the `head_epochs`."""
    backbone_lr_scale: float = Field(0.5, gt=0)
    """The backbone's rate, as a multiple of `lr`."""
    detail_lr_scale: float = Field(0.25, gt=0)
    """The rate of `model.detail_backbone`, as a multiple of `lr`."""
    crf_lr_scale: float = Field(1.0, gt=0)
    """The CRF's rate, as a multiple of `lr`."""
    momentum: float = Field(0.9, ge=0, lt=1)
    """SGD's momentum, or AdamW's β₁."""
    weight_decay: float = Field(0.01, ge=0)
    schedule: Literal["linear", "exponential"] = "linear"
    """`linear` warms up and falls to zero. `exponential` is the paper's: ×0.9 each epoch after the tenth."""
    clip: float = Field(5.0, gt=0)
    """Largest norm of the gradient."""
    precision: Literal["auto", "float32", "bfloat16", "float16"] = "auto"
    """`auto` is mixed precision on a GPU and on a CPU with bfloat16 instructions, and else float32."""
    seed: int = Field(0, ge=0, lt=2**32)
    init_from: str | None = None
    """A model to start from: a run's name, a model folder or `models:/NAME@ALIAS`."""
    teacher: str | None = None
    """A model, named in the same way, whose probabilities are learned beside the labels."""
    freeze: Literal["none", "encoder", "backbone", "network"] = "none"
    """`encoder` is the pretrained part, `backbone` also the detail path, and `network` all but the CRF."""
    frozen_blocks: int = Field(0, ge=0)
    """A transformer's first blocks, which stay as they are, with its embeddings."""
    frozen_features: Literal["computed", "stored"] = "computed"
    """`stored` runs the backbone's frozen part once on each image, and trains on crops of its output."""
    validate_every: int = Field(5, ge=1)
    """Epochs between validations. The last epoch is always validated."""

    def parents(self) -> list[str]:
        """The models that it learns from, and whose training data therefore counts as its own."""
        return [model for model in (self.init_from, self.teacher) if model]

    def all_epochs(self) -> int:
        return self.head_epochs + self.epochs + self.crf_epochs


class ExecutionConfig(Settings):
    """These do not define the model, so they may change when a run is resumed."""

    engine: Engine = "auto"
    """`local` runs in the calling process. `auto` takes Ray for several workers, a cluster or large data."""
    device: Device = "auto"
    """For training and scoring. `auto` takes GPUs if the cluster has any, or can start any."""
    deterministic: bool = False
    """Use only operations that repeat exactly, which on a GPU is slower. On a CPU they all do."""
    max_feature_gb: float = Field(50, gt=0)
    """The most that a run's stored features may take, where `train.frozen_features` is `auto`."""
    checkpoint_minutes: float = Field(10, ge=0)
    """The longest time between checkpoints inside an epoch. All but very short epochs end with one."""
    max_failures: int = Field(10, ge=0)
    """How often lost workers are replaced without a new checkpoint in between. Preemptions do not count."""
    resize_minutes: float = Field(1, gt=0)
    """How often an elastic training looks for more nodes."""


class Choice(Settings):
    """What an `auto` key became."""

    value: bool | int | float | str
    reason: str
    short_of_memory: bool = False

    def text(self) -> str:
        if isinstance(self.value, bool):
            return str(self.value).lower()
        return self.value if isinstance(self.value, str) else f"{self.value:g}"


USUAL_DECAY = Choice(value=0.01, reason="the usual decay")


def backbone_choices(
    model: ModelConfig, init_from: object = None, freeze: object = AUTO, is_tuned: bool = False
) -> dict[str, Choice]:
    """The keys that depend on the backbone. It `is_tuned` if a key is set that says how to fine-tune it."""
    is_pretrained = model.pretrained or model.weights or init_from
    if is_pretrained and model.is_transformer():
        rate = Choice(value=0.02, reason="a pretrained transformer loses its features at a higher rate")
    else:
        rate = Choice(value=0.5, reason=f"{model.backbone} is no pretrained transformer")
    if is_pretrained and model.runs_on_own_patches():
        frozen = Choice(value=8, reason="a pretrained transformer's first blocks gain little from training")
    else:
        frozen = Choice(value=0, reason=f"{model.backbone} has no pretrained blocks to freeze")
    if frozen.value and not is_tuned:
        part = Choice(value="encoder", reason="such a transformer's features serve as they are")
    else:
        part = Choice(value="none", reason="the backbone is fine-tuned")
    if (part.value if freeze == AUTO else freeze) == "encoder":
        decay = Choice(value=0.5, reason="a head on frozen features would learn its images by heart")
        unused = {"reason": "it counts only if the backbone is fine-tuned"}
        rate, frozen = rate.model_copy(update=unused), frozen.model_copy(update=unused)
    else:
        decay = USUAL_DECAY
    return dict(zip(get_args(BackboneKey), (rate, frozen, part, decay), strict=True))


def _choices_for(model: ModelConfig, train: Mapping[str, Any], auto: Collection[str]) -> dict[str, Choice]:
    """For the `auto` keys among them. `train` holds that section's other values."""
    is_tuned = "train.head_epochs" in auto or bool(train.get("head_epochs"))
    is_tuned |= not {"train.backbone_lr_scale", "train.frozen_blocks"} <= set(auto)
    freeze = AUTO if "train.freeze" in auto else train.get("freeze")
    found = backbone_choices(model, train.get("init_from"), freeze, is_tuned)
    if train.get("optimizer") == "sgd":  # its decay passes through the momentum, and is ten times as strong
        found["train.weight_decay"] = USUAL_DECAY
    return {key: choice for key, choice in found.items() if key in auto}


class Recipe(Settings):
    model: ModelConfig = ModelConfig()
    data: DataConfig = DataConfig()
    loss: LossConfig = LossConfig()
    train: TrainConfig = TrainConfig()
    execution: ExecutionConfig = ExecutionConfig()
    auto: tuple[OpenKey, ...] = ()
    """The keys that are written `auto`. Those that follow from the data hold their defaults until a run
    first starts, and the others hold what suits the backbone."""

    def __eq__(self, other: object) -> bool:
        """Equal settings, wherever they came from."""
        return isinstance(other, Recipe) and self.flat() == other.flat()

    @model_validator(mode="before")
    @classmethod
    def _read_auto(cls, content: Any) -> Any:
        values = flatten(content) if isinstance(content, dict) else {}
        if not (auto := [key for key in OPEN_KEYS if values.get(key) == AUTO]):
            return content
        given = {key: value for key, value in values.items() if key not in auto}
        if "model.backbone" in auto:
            given["model.backbone"] = AUTO_BACKBONE
            if not given.get("train.init_from"):  # nothing else can decide it
                auto.remove("model.backbone")
        with suppress(ValidationError):  # it is reported with its key when the whole is validated
            model = ModelConfig.model_validate(nested(given).get("model", {}))
            given |= {
                k: c.value for k, c in _choices_for(model, nested(given).get("train", {}), auto).items()
            }
        return nested(given) | {"auto": auto}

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
        if self.data.patches and model.upsampling != "deconvolution":
            raise ValueError("data.patches trains no upsampling, so it needs model.upsampling=deconvolution")
        if self.data.patches and train.teacher:
            raise ValueError("train.teacher teaches whole crops, so it needs data.patches=null")
        if model.sweeps and model.upsampling == "deconvolution":
            raise ValueError("model.sweeps works on finer maps, so it needs model.upsampling=guided or skips")
        if model.token != 16 and model.upsampling != "guided":
            raise ValueError("a model.token other than 16 needs model.upsampling=guided")
        if self.data.rare_crops and (self.data.patches or not self.data.crop):
            raise ValueError("data.rare_crops places crops, so it needs data.crop and no data.patches")
        if train.freeze == "network" and (model.crf == "none" or train.init_from is None):
            raise ValueError(
                "train.freeze=network trains only a CRF, so it needs model.crf and train.init_from"
            )
        if train.frozen_features == "stored" and not self.can_store_features():
            raise ValueError(
                "train.frozen_features=stored needs train.freeze or train.frozen_blocks, and no data.patches"
            )
        return self

    def can_store_features(self) -> bool:
        return (self.train.freeze != "none" or self.train.frozen_blocks > 0) and not self.data.patches

    def backbone_choices(self) -> dict[str, Choice]:
        return _choices_for(self.model, vars(self.train), self.auto)

    def open_keys(self) -> list[str]:
        """Those that are `auto`. A value that `model_copy` has put there stands."""
        held = {key: attrgetter(key)(Recipe()) for key in self.auto} | {"model.backbone": AUTO_BACKBONE}
        held |= {key: choice.value for key, choice in self.backbone_choices().items()}
        return [key for key in self.auto if attrgetter(key)(self) == held[key]]

    def flat(self) -> dict[str, Any]:
        """By dotted key, as `--set` takes them."""
        return flatten(self.model_dump(mode="json"))

    def defining(self) -> dict[str, Any]:
        """The dotted keys that decide what is learned."""
        return flatten(self._by_effect().model_dump(mode="json", exclude={"execution"}))

    def changed(self, values: Mapping[str, Any]) -> "Recipe":
        """With these dotted keys. Unlike `model_copy`, it checks them, and always ends a key's `auto`."""
        return Recipe.model_validate(nested(self.flat() | dict(values)))

    def starting_from(self, model: ModelConfig) -> "Recipe":
        """Settles an `auto` backbone as that of `model`. A network that stays frozen brings its head too."""
        follows, is_frozen = "model.backbone" in self.open_keys(), self.train.freeze == "network"
        taken = {"backbone", "any_size"} if follows else set()
        if follows and is_frozen:
            taken |= {"upsampling", "coarse_scores", "sweeps"}
        if is_frozen and self.model.upsampling == "guided":
            preset = ModelConfig.model_validate(GUIDED_HEAD)
            taken |= {key for key in HEAD_KEYS if getattr(self.model, key) == getattr(preset, key)}
        return self.changed(flatten({"model": model.model_dump(include=taken)})) if taken else self

    def frozen_part(self) -> dict[str, Any]:
        """The dotted keys that a CRF's training must share with the network that it is added to."""
        free = {"pretrained", "weights", "detail_weights", "bounded", "token_dropout", "crf", "potentials"}
        seen = {"scale": self.data.scale, "fineness": self.data.fineness or 1}
        return flatten({"model": self.model.model_dump(exclude=free), "data": seen})

    def lacks_of(self, trained: "Recipe") -> dict[str, Any]:
        """The values that it must take over to freeze that network. Those it leaves open will follow."""
        ours = self.frozen_part()
        follows = self.open_keys() + ([] if self.data.fineness else ["data.fineness"])
        return {
            k: value for k, value in trained.frozen_part().items() if ours[k] != value and k not in follows
        }

    def identity(self) -> dict[str, Any]:
        """What a name is derived from. Defaults are left out, so a key that is added later renames no run."""
        return self._by_effect().model_dump(mode="json", exclude_defaults=True, exclude={"execution"})

    def _by_effect(self) -> "Recipe":
        """With values in place of `auto`, wherever they do not depend on the data."""
        return self.model_copy(update={"auto": tuple(key for key in self.auto if key in get_args(DataKey))})


SettledRecipe = Recipe
"""A recipe in which no key is `auto`."""


def flatten(sections: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in sections.items():
        is_section = isinstance(value, dict) and prefix.count(".") < 8  # a dict may hold itself
        flat |= flatten(value, f"{prefix}{key}.") if is_section else {f"{prefix}{key}": value}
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
