"""The recipe's sections `model` and `loss`. The docstring of each key is its entry in the manual."""

import json
import re
from typing import Annotated, Any, ClassVar, Literal, Self, get_args

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    JsonValue,
    ValidationInfo,
    field_validator,
    model_validator,
)

from scenelab.models.parts import Part, is_part
from scenelab.models.user_code import code_digest

Context = Literal["none", "enn", "conv", "dag4", "dag8"]
Weighting = Literal["rare", "none", "inverse", "median"]
BUILT_IN_DETAILS = ("plain", "light")
# The families of timm's names.
_TRANSFORMERS = (
    r"(^|[_/])((flexi|max|maxx)?vit|deit3?|beit(v2|3)?|eva(02)?|swin(v2)?|cait|xcit|pvt|hiera|twins)(_|\.|$)"
)
_UNUSED_BY_A_NETWORK = {
    "backbone_args": {},
    "any_size": False,
    "token": 16,
    "token_dropout": 0,
    "context": "none",
    "context_args": {},
    "upsampling": "deconvolution",
    "sweeps": False,
}


class Settings(BaseModel):
    """A section of a recipe: immutable, and an unknown key is an error."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True)

    @field_validator("*", mode="before")
    @classmethod
    def _yes_is_no_number(cls, value: object, info: ValidationInfo) -> object:
        annotation = cls.model_fields[str(info.field_name)].annotation
        if isinstance(value, bool) and bool not in (annotation, *get_args(annotation)):
            raise ValueError("this key is no switch, and YAML reads yes, no, on and off as one")
        return value


def _checked_path(path: str) -> str:
    if not is_part(path):
        raise ValueError("write module:Class, such as idea:Mixer for the class Mixer in idea.py")
    return path


def _as_number(value: object) -> object:
    """YAML takes 1e-3 for text."""
    return (
        float(value) if isinstance(value, str) and re.fullmatch(r"[-+]?\d+\.?\d*e[-+]?\d+", value) else value
    )


PartPath = Annotated[str, AfterValidator(_checked_path)]
Arguments = Annotated[
    dict[str, Annotated[JsonValue, BeforeValidator(_as_number)]], Field(exclude_if=lambda value: not value)
]


class SettingsWithParts(Settings):
    """A section in which each of the `PART_KEYS` may name the user's class, with arguments in KEY_args."""

    PART_KEYS: ClassVar[tuple[str, ...]]

    code: str | None = Field(None, exclude_if=lambda value: value is None)
    """Not a key that users set. It is a digest of the parts' files, so that an edit makes another run."""

    @model_validator(mode="after")
    def _arguments_have_a_part(self) -> Self:
        for key in self.PART_KEYS:
            if getattr(self, f"{key}_args") and not self.part(key):
                raise ValueError(f"{key}_args is only for a {key} that is written as module:Class")
        return self

    def part(self, key: str) -> Part | None:
        """Returns the user's part that this key names, if it names one."""
        path = getattr(self, key)
        return Part(path, getattr(self, f"{key}_args")) if is_part(path) else None

    def parts(self) -> list[Part]:
        return list(filter(None, map(self.part, self.PART_KEYS)))

    def part_names(self) -> str:
        """Names the user's parts for a message."""
        return " or ".join(dict.fromkeys(part.path for part in self.parts()))

    def current_code(self) -> str | None:
        """Returns what `code` is for today's files. It refuses a part that the user has not allowed."""
        return code_digest(part.source() for part in self.parts())


class PotentialsConfig(Settings):
    """The shape of a CRF."""

    window: Literal[7, 9, 11] = 7
    """The side of the spatial kernels, in taps."""
    grid: int = Field(2, ge=1, le=32)
    """The spatial term works on cells of this many pixels each way, at 1 / grid² of the cost."""
    dilation: int = Field(1, ge=1, le=32)
    """The distance between the spatial kernels' taps, in cells."""
    rank: int | None = Field(None, ge=1)
    """This many mixtures of classes interact, in place of every pair. From about 100 classes on, try 16."""
    bilateral_window: Literal[3, 5, 7, 9, 11] = 7
    """The side of the bilateral term's window, in taps."""
    bilateral_dilation: int = Field(2, ge=1, le=32)
    """The distance between the bilateral term's taps, in pixels."""
    steps: int = Field(5, ge=1, le=100)
    """The steps of projected gradient descent in the inference."""
    cell: int = Field(1, ge=1, le=16)
    """Above 1, the descent works on cells of this many pixels, and the distances above count those cells."""
    fine_window: Literal[3, 5, 7] = 5
    """With such cells, the side in taps of a last bilateral term, which links the pixels themselves."""
    fine_dilation: int = Field(4, ge=1, le=32)
    """The distance between its taps, in pixels."""
    noise: float = Field(0.0, ge=0, le=10)
    """In training, the standard deviation of smooth noise on the class scores, for the CRF to remove."""

    def spacing(self) -> int:
        """Returns the pixels between the spatial kernels' taps."""
        return self.cell * self.grid * self.dilation

    def of_pixels(self) -> "PotentialsConfig":
        """Returns the shape of the last term, whose bilateral window is the fine one."""
        return PotentialsConfig(bilateral_window=self.fine_window, bilateral_dilation=self.fine_dilation)


class ModelConfig(SettingsWithParts):
    """The network: a backbone, a context layer, an upsampling and perhaps a CRF."""

    PART_KEYS = "network", "backbone", "context"

    network: PartPath | None = None
    """[Your own network](extending.md) as `module:Class`, with arguments in `model.network_args`. It replaces
    the backbone, the context layer and the upsampling."""
    network_args: Arguments = Field(default_factory=dict)
    backbone: str = "resnet18.a1_in1k"
    """`cnn65`, `vgg-conv5`, `tiny`, `dinov2-small`, `-base` or `-large`, a timm model with feature maps, or
    [your own](extending.md) as `module:Class`, with arguments in `model.backbone_args`.

    `auto` is the backbone of `train.init_from`, or else `dinov2-small`. The recipe `default` has it if
    `train.init_from` or `model.weights` is set.
    """
    backbone_args: Arguments = Field(default_factory=dict)
    pretrained: bool = True
    """Download the backbone's published weights, if it has any."""
    weights: str | None = None
    """A local file with those weights, in place of the download."""
    any_size: bool = False
    """Run a timm `vit_` or `deit3_` model on the image at its own size, as DINOv2 always does. Otherwise the
    image is resized for it.
    """
    stride: Literal[4, 8, 16, 32] = 8
    """The pixels for each cell of a timm backbone's feature map."""
    token: Literal[8, 12, 16, 24, 32] = 16
    """The pixels for each token of DINOv2, or with `any_size`. Smaller tokens are more accurate, and slower.
    Only the guided decoder takes others than 16.

    `auto` is 12 if the typical image then has at most 1,600 tokens, and otherwise 16. A head that is taken
    from `train.init_from` keeps its size.
    """
    token_dropout: float = Field(0.0, ge=0, lt=1)
    """The share of those tokens' channels, or of `vgg-conv5`'s, that each training step sets to zero."""
    features: int = Field(128, ge=1)
    """The channels of a timm backbone's feature map."""
    context: Context | PartPath = "dag8"
    """The context layer: the DAG-RNN with 4 or 8 neighbours (`dag4`, `dag8`), `enn` (no recurrence), `conv`
    (a 3×3 and a 1×1 convolution), `none`, or [your own](extending.md) as `module:Class`, with arguments in
    `model.context_args`.
    """
    context_args: Arguments = Field(default_factory=dict)
    hidden: int = Field(64, ge=1)
    """The size of the hidden state in each of the four directions, or the channels within `conv`."""
    recurrence: Literal["shared", "per_predecessor"] = "shared"
    """One recurrent matrix for all of a cell's predecessors, or one for each, which has no fast kernel."""
    bounded: bool = True
    """Keep ‖W‖₂ under 1 / predecessors, so that the state is bounded at any image size."""
    shortcut: bool = True
    """Add class scores that are computed directly from the backbone's features. The paper has none."""
    upsampling: Literal["deconvolution", "skips", "guided"] = "deconvolution"
    """`skips` merges finer feature maps in on the way up. `guided` merges the detail backbone's, up to
    pixels.
    """
    finest: Literal[2, 4, 8] = 4
    """The stride of the finest map of `skips`. Only `skips` has this key, `skip_channels`, `subpixel` and
    `coarse_scores`.
    """
    skip_channels: int = Field(16, ge=1)
    """The channels of a skip connection's level, for each pixel of its stride."""
    subpixel: bool = False
    """Add a sub-pixel convolution, with which each coarse cell predicts the finer cells within it."""
    subpixel_levels: Literal["first", "all"] = "first"
    """The levels that have one. `all` includes the class scores, which are then twice as fine as `finest`."""
    sweeps: bool = False
    """Gated DAG sweeps on the finer maps, which carry labels along thin structures and up to borders."""
    coarse_scores: bool = False
    """Add class scores read from the coarse map to those of the skips. Rare classes are learned sooner."""
    detail_backbone: str = "resnet18.a1_in1k"
    """Supplies the finer maps if the backbone has none: the first stages of a timm CNN, or a few small
    convolutions, `plain` or `light`, that train from nothing.
    """
    detail_weights: str | None = None
    """A local file with its weights, in place of the download."""
    deconvolution: Literal["per_class", "dense"] = "per_class"
    """One filter for each class, or with `dense` one for each pair of classes."""
    crf: Literal["none", "discrete", "continuous", "gaussian"] = "none"
    """The kind of CRF after the network. The keys `model.potentials.*` set its shape."""
    potentials: PotentialsConfig = PotentialsConfig()
    """The shape of the CRF."""

    @model_validator(mode="before")
    @classmethod
    def _network_is_the_backbone(cls, content: Any) -> Any:
        """To all other code, a whole network is a backbone that nothing follows but a CRF."""
        if isinstance(content, dict) and is_part(content.get("network")):
            return content | _UNUSED_BY_A_NETWORK | {"backbone": content["network"]}
        return content

    def body(self) -> str:
        """Names the pretrained part. Networks can pass its weights to each other if this is equal."""
        if arguments := self.network_args or self.backbone_args:
            return f"{self.backbone} with {json.dumps(arguments, sort_keys=True)}"
        return f"{self.backbone} with model.any_size" if self.any_size else self.backbone

    def is_patch_transformer(self) -> bool:
        """Returns whether it is a transformer that takes images of any size, and can freeze its blocks."""
        return self.any_size or self.backbone.startswith("dinov2-")

    def has_published_weights(self) -> bool:
        """Returns whether the backbone may have been pretrained. Those that are scenelab's own never are."""
        return self.backbone not in ("cnn65", "tiny")

    def has_built_in_details(self) -> bool:
        """Returns whether the detail backbone is one of scenelab's, which have no pretrained weights."""
        return self.detail_backbone in BUILT_IN_DETAILS

    def is_transformer(self) -> bool:
        """Tells a transformer by the backbone's name, as building it would take seconds."""
        return self.is_patch_transformer() or re.search(_TRANSFORMERS, self.backbone) is not None

    def offline(self) -> "ModelConfig":
        """Returns the same network without its published weights, for when others will be loaded into it."""
        return self.model_copy(update={"pretrained": False, "weights": None, "detail_weights": None})


class LossConfig(SettingsWithParts):
    """The loss. Void pixels count in none of its terms."""

    PART_KEYS = ("term",)

    cross_entropy: float = Field(1.0, ge=0)
    """The weight of the class-weighted cross-entropy, Eq. 6."""
    weighting: Weighting = "rare"
    """The class weights. `rare` is the paper's Eq. 8, and `none` weighs all alike. `inverse` and `median` are
    1 / frequency, scaled so that the mean pixel or the median class weighs 1.
    """
    k: float = Field(2.0, gt=0, le=100)
    """In Eq. 8, the factor by which the weight grows for each tenfold drop in frequency."""
    eta: float | None = Field(None, gt=0, le=1)
    """In Eq. 8, the frequency η below which a class is rare. If unset, it follows from the 85%–15% rule."""
    iou: float = Field(0.0, ge=0)
    """The weight of a soft IoU term that is added to the cross-entropy."""
    iou_over: Literal["crop", "batch"] = "crop"
    """Where that term sums its areas. Over a worker's batch, a class also pays in crops that lack it."""
    term: PartPath | None = None
    """[Your own term](extending.md) as `module:Class`, with arguments in `loss.term_args`."""
    term_args: Arguments = Field(default_factory=dict)
    term_weight: float = Field(1.0, ge=0)
    """The weight of that term."""
    on_cells: bool = False
    """Take the loss before a deconvolution that only doubles the size, which then stays bilinear. It has no
    effect with a CRF, a teacher, `loss.term` or a `dense` deconvolution.
    """
    pixel_step: Literal[1, 2, 4, 8, 16] = 1
    """Take the loss only on every such row and column, from a random start. The soft IoU then misses thinner
    objects. It has no effect with a teacher, or while a CRF trains. Without the guided decoder it is at most
    half the deconvolution's stride.
    """
    distillation: float = Field(1.0, ge=0)
    """The weight of the divergence from the probabilities of `train.teacher`, where there is one."""
    temperature: float = Field(2.0, ge=0.1, le=10)
    """Divides the teacher's and the student's class scores in that term."""
