"""The keys of a recipe, and the settled recipe that a training runs and a model's card keeps.

The docstring of each key is its entry in the manual. The sections `model` and `loss` are in `nn/config.py`.
Imports no torch.
"""

from collections.abc import Mapping
from functools import reduce
from operator import getitem
from typing import Any, Literal, Self

from pydantic import Field, PositiveFloat, field_validator, model_validator

from scenelab.models.nn.config import (
    Arguments,
    LossConfig,
    ModelConfig,
    PartPath,
    Settings,
    SettingsWithParts,
)

Engine = Literal["auto", "local", "ray"]
Device = Literal["auto", "cpu", "gpu"]

LARGEST_SCALE = 8
MAX_NESTING = 8  # a YAML mapping may contain itself


class DataConfig(SettingsWithParts):
    """The data and its augmentation."""

    PART_KEYS = ("augmentation",)

    train_splits: tuple[str, ...] = Field(("train",), min_length=1)
    """The splits to train on. The class weights are computed from them."""
    val_split: str | None = "val"
    """The split for the validation curves. There is no validation if it is missing or is trained on."""
    scale: float = Field(1.0, gt=0, le=LARGEST_SCALE)
    """Every image is resized by this factor before the network sees it, in training and afterwards.

    `auto` brings the median image near 640×480 pixels, as long as the thinnest class stays 6 pixels wide. It
    enlarges only for DINOv2 or `model.any_size` without the guided decoder, and by at most 1.5. For
    `vgg-conv5` with a deconvolution it is 1, but a copy of CamVid or SIFT Flow gets the paper's size.
    """
    fineness: float | None = Field(None, ge=1, le=2, exclude_if=lambda value: value is None)
    """Not a key that users set. Models of version 0.1, and runs that take over their head, carry it: it
    multiplied their `auto` scale, enlarges their tiles and shrinks their second stored view."""
    crop: int | None = Field(256, ge=8)
    """The side of the random training crop, in pixels after scaling. With `null`, whole images train.

    `auto` is half of the shorter side, from 192 to 384. For a head on stored features it is 128, or 96 with
    the guided decoder. It shrinks, down to 64, if one image would not fit in memory.
    """
    zoom: tuple[PositiveFloat, PositiveFloat] = (0.75, 1.5)
    """The range of a further random scale factor in training."""
    rare_crops: float = Field(0.0, ge=0, le=1)
    """The share of crops that are placed over one of the image's classes. Smaller classes are likelier."""
    crops_per_decode: int | None = Field(None, ge=1, le=16)
    """The crops that are taken from a photo once it is decoded. If unset, it is 1, or with `auto` epochs one
    for each megapixel, up to 8."""
    flip: bool = True
    """Mirror half of the training images from left to right. It is turned off if two classes' names differ
    only in left and right."""
    turns: bool | None = None
    """Quarter turns, and with `flip` all mirror images, for pictures that have no up. If it is unset and the
    scale is `auto`, the data decides."""
    views: int = Field(2, ge=1, le=6)
    """With stored features, the most views of each image that stand in for zoom, flips and turns."""
    jitter: float = Field(0.3, ge=0, lt=1)
    """The largest random change of brightness, contrast and saturation, as a fraction."""
    splice: float = Field(0.0, ge=0, le=1)
    """The share of updates in which each crop gets the left part of another, with its labels (CutMix)."""
    augmentation: PartPath | None = None
    """[Your own augmentation](extending.md) as `module:Class`, with arguments in `data.augmentation_args`. It
    follows the others. The backbone must see its pixels, so no features are stored."""
    augmentation_args: Arguments = Field(default_factory=dict)
    patches: int | None = Field(None, ge=1)
    """Train CNN-65 on this many 65×65 patches of each image, each labelled with its centre's class."""

    @field_validator("train_splits", mode="before")
    @classmethod
    def _one_split_is_a_list(cls, value: object) -> object:
        return [value] if isinstance(value, str | int) else value


class TrainConfig(Settings):
    """The optimiser, the schedule and the weights to start from."""

    epochs: int = Field(24, ge=1)
    """The passes over the training images.

    `auto` makes `train.effort` × 1,000 × √images crops, where an image with the area of more than five crops
    counts as several.
    """
    crf_epochs: int = Field(0, ge=0)
    """Further epochs in which only the CRF trains. It is dropped if it lowers the validation's mean IoU. With
    0, the CRF trains with the rest.

    `auto` is a tenth of `train.epochs`.
    """
    effort: float = Field(1.0, gt=0, le=1000)
    """Multiplies the length of the training, if `train.epochs` is `auto`."""
    max_minutes: float | None = Field(None, gt=0)
    """A time budget. If the epochs would take longer, the rate's whole schedule runs within this time."""
    batch_size: int = Field(4, ge=1)
    """The images in one update, over all workers, and at least one for each.

    `auto` is 4, or 8 from 5,000 images on, or 12 for a head on stored features. Each GPU gets up to four
    times that, as long as 1,000 updates remain. It shrinks to fit in memory.
    """
    optimizer: Literal["adamw", "sgd", "muon"] = "adamw"
    """`muon` orthogonalises the updates of the linear layers and convolutions in the head, `cnn65` and
    `tiny`, and is AdamW elsewhere. It takes AdamW's rates."""
    lr: float = Field(2e-3, gt=0)
    """The learning rate.

    `auto` is `train.head_lr` with a frozen encoder. Otherwise it is 0.002, or half of that to fine-tune on
    stored features with the trained head of `train.init_from`.
    """
    lr_scale: float | None = Field(None, gt=0)
    """Multiplies `train.lr`. If unset, it is 1, or the root of an `auto` batch's growth for GPUs."""
    head_lr: float = Field(4e-3, gt=0)
    """What an `auto` learning rate is with a frozen encoder."""
    backbone_lr_scale: float = Field(0.5, gt=0)
    """The backbone's rate, as a multiple of `train.lr`.

    `auto` is 0.02 for a pretrained transformer, which is recognised by its name, and otherwise 0.5.
    """
    detail_lr_scale: float = Field(0.25, gt=0)
    """The rate of `model.detail_backbone`, as a multiple of `train.lr`.

    `auto` is 1 for `plain` and `light`, and 0.25 for a timm CNN.
    """
    crf_lr_scale: float = Field(1.0, gt=0)
    """The CRF's rate, as a multiple of `train.lr`."""
    momentum: float = Field(0.9, ge=0, lt=1)
    """SGD's momentum, or AdamW's β₁."""
    weight_decay: float = Field(0.01, ge=0)
    """The optimiser's weight decay.

    `auto` is 0.5 with a frozen encoder. Otherwise, or with SGD, 0.01.
    """
    schedule: Literal["linear", "exponential"] = "linear"
    """`linear` warms up and falls to zero. `exponential` is the paper's: ×0.9 each epoch after the tenth."""
    clip: float = Field(5.0, gt=0)
    """The largest norm of the gradient."""
    precision: Literal["auto", "float32", "bfloat16", "float16"] = "auto"
    """`auto` is mixed precision on GPUs and on CPUs with bfloat16 instructions, and otherwise float32."""
    seed: int = Field(0, ge=0, lt=2**32)
    """The seed of the initial weights, the order of the images and the augmentation."""
    init_from: str | None = None
    """A model to start from: a run's name, a model folder or `models:/NAME@ALIAS`. If its classes differ,
    only its backbone is taken."""
    teacher: str | None = None
    """A model, named in the same way, whose probabilities are learned beside the labels."""
    freeze: Literal["none", "encoder", "backbone", "network"] = "none"
    """`encoder` freezes the backbone's pretrained part, `backbone` also the detail backbone, and `network`
    all but the CRF.

    `auto` is `encoder` for a pretrained DINOv2 or transformer with `model.any_size`, if `train.frozen_blocks`
    and `train.backbone_lr_scale` are `auto` too. Otherwise it is `none`.
    """
    frozen_blocks: int = Field(0, ge=0)
    """Freeze this many of a transformer's first blocks with its embeddings, or of a CNN's first stages. A
    stage ends at each of a timm CNN's feature maps, and at each pooling layer of `vgg-conv5`.

    `auto` is 8 for a pretrained DINOv2 or transformer with `model.any_size`, and otherwise 0.
    """
    frozen_features: Literal["computed", "stored"] = "computed"
    """`stored` runs the backbone's frozen part once on each image, and trains on crops of its output.

    `auto` stores them if they fit, the training is long enough to repay it, and on CPUs it should take no
    more than twice `train.max_minutes`.
    """
    validate_every: int = Field(5, ge=1)
    """The epochs between validations. The last epoch is always validated.

    `auto` gives at most five validations, and fewer if they would take more than about a tenth of the time.
    """

    def parents(self) -> list[str]:
        """Returns the models that it learns from, whose training data therefore counts as seen."""
        return [model for model in (self.init_from, self.teacher) if model]

    def all_epochs(self) -> int:
        """Returns the epochs of the network and of its CRF together."""
        return self.epochs + self.crf_epochs


class ExecutionConfig(Settings):
    """These keys do not define the model, so they may change when a run is resumed."""

    engine: Engine = "auto"
    """`local` runs in the calling process. `auto` takes Ray for several workers, a cluster or large data."""
    device: Device = "auto"
    """For training and scoring. `auto` takes GPUs if the computer or cluster has any, or can start any."""
    deterministic: bool = False
    """Use only operations that repeat exactly, which on a GPU is slower. On a CPU they all do."""
    max_feature_gb: float = Field(50, gt=0)
    """The most that a run's stored features may take, if `train.frozen_features` is `auto`."""
    checkpoint_minutes: float = Field(10, ge=0)
    """The longest time between checkpoints within an epoch. All but very short epochs end with one."""
    max_failures: int = Field(10, ge=0)
    """How often lost workers are replaced without a new checkpoint in between. Preemptions do not count."""
    resize_minutes: float = Field(1, gt=0)
    """How often a run with a range of workers looks for more nodes."""


class RecipeSections(Settings):
    """What a settled recipe has in common with one that may still hold `auto`."""

    model: ModelConfig = ModelConfig()
    """The network."""
    data: DataConfig = DataConfig()
    """The data and its augmentation."""
    loss: LossConfig = LossConfig()
    """The loss."""
    train: TrainConfig = TrainConfig()
    """The training."""
    execution: ExecutionConfig = ExecutionConfig()
    """Where the training runs, and how it survives faults."""

    @model_validator(mode="after")
    def _sections_agree(self) -> Self:
        model, data, train = self.model, self.data, self.train
        if data.patches and (model.backbone, model.context, model.crf) != ("cnn65", "none", "none"):
            raise ValueError("data.patches needs model.backbone=cnn65, model.context=none and model.crf=none")
        if data.patches and model.upsampling != "deconvolution":
            raise ValueError("data.patches trains no upsampling, so it needs model.upsampling=deconvolution")
        if data.patches and train.teacher:
            raise ValueError("train.teacher teaches whole crops, so it needs data.patches=null")
        if data.augmentation and (data.patches or train.teacher):
            raise ValueError(
                "data.augmentation may move pixels, so it needs no data.patches or train.teacher"
            )
        if not (self.loss.cross_entropy or self.loss.iou or self.loss.term or train.teacher):
            raise ValueError("with loss.cross_entropy=0, the loss needs loss.iou, loss.term or train.teacher")
        if model.sweeps and model.upsampling == "deconvolution":
            raise ValueError("model.sweeps works on finer maps, so it needs model.upsampling=guided or skips")
        if model.token != 16 and model.upsampling != "guided":
            raise ValueError("a model.token other than 16 needs model.upsampling=guided")
        if data.rare_crops and (data.patches or not data.crop):
            raise ValueError("data.rare_crops places crops, so it needs data.crop and no data.patches")
        if train.freeze == "network" and (model.crf == "none" or train.init_from is None):
            raise ValueError(
                "train.freeze=network trains only a CRF, so it needs model.crf and train.init_from"
            )
        if train.frozen_features == "stored" and not self.can_store_features():
            raise ValueError(
                "train.frozen_features=stored needs train.freeze or train.frozen_blocks, "
                "and no data.patches, data.augmentation or model.network"
            )
        return self

    def can_store_features(self) -> bool:
        """Returns whether a part of the backbone is frozen, and sees whole images as they are."""
        is_frozen = self.train.freeze != "none" or self.train.frozen_blocks > 0
        return is_frozen and not (self.data.patches or self.data.augmentation or self.model.network)

    def sections_with_parts(self) -> dict[str, SettingsWithParts]:
        """Returns the sections that may name the user's own parts."""
        return {name: section for name, section in self if isinstance(section, SettingsWithParts)}

    def __getitem__(self, key: str) -> Any:
        """Returns a section, or the value of a dotted key, as model.json holds it."""
        return reduce(getitem, key.split("."), self.model_dump(mode="json"))

    def flat(self) -> dict[str, Any]:
        """Returns every value by its dotted key, as `--set` takes them."""
        return flatten(self.model_dump(mode="json"))

    def changed(self, values: Mapping[str, Any]) -> Self:
        """Returns a checked copy with these values, which are given by dotted key."""
        return self.model_validate(nested(self.flat() | dict(values)))


class SettledRecipe(RecipeSections):
    """A recipe in which every key has the value that the training uses."""

    def defining(self) -> dict[str, Any]:
        """Returns the dotted keys that decide what is learned."""
        return flatten(self.model_dump(mode="json", exclude={"execution"}))

    def frozen_differences(self, trained: "SettledRecipe") -> dict[str, Any]:
        """Returns the values of `trained` that this recipe must take over to freeze that network."""
        free = {"pretrained", "weights", "detail_weights", "bounded", "token_dropout", "crf", "potentials"}
        needed = flatten({"model": trained.model.model_dump(exclude={*free, "code"})})
        needed["data.scale"] = trained.data.scale
        current = self.flat()
        return {key: value for key, value in needed.items() if current.get(key) != value}


def flatten(sections: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    """Turns nested sections into values by dotted key."""
    flat: dict[str, Any] = {}
    for key, value in sections.items():
        if isinstance(value, dict) and prefix.count(".") < MAX_NESTING:
            flat |= flatten(value, f"{prefix}{key}.")
        else:
            flat[f"{prefix}{key}"] = value
    return flat


def nested(values: Mapping[str, Any]) -> dict[str, Any]:
    """Turns values by dotted key into nested sections."""
    sections: dict[str, Any] = {}
    for key, value in values.items():
        *path, name = key.split(".")
        place = sections
        for section in path:
            place = place.setdefault(section, {})
        place[name] = value
    return sections
