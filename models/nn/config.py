"""Settings of the network and of its loss. Imports no torch."""

import re
from typing import Literal, get_args

from pydantic import BaseModel, ConfigDict, Field, ValidationInfo, field_validator

Context = Literal["none", "enn", "conv", "dag4", "dag8"]
Weighting = Literal["rare", "none", "inverse", "median"]
OWN_DETAILS = ("plain", "light")
# The families of timm's names.
_TRANSFORMERS = (
    r"(^|[_/])((flexi|max|maxx)?vit|deit3?|beit(v2|3)?|eva(02)?|swin(v2)?|cait|xcit|pvt|hiera|twins)(_|\.|$)"
)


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


class PotentialsConfig(Settings):
    """The shape of a CRF."""

    window: Literal[7, 9, 11] = 7
    """Side of the spatial kernels, in taps."""
    grid: int = Field(2, ge=1, le=32)
    """The spatial term works on cells of this many pixels each way, at 1 / grid² of the cost."""
    dilation: int = Field(1, ge=1, le=32)
    """Cells between the spatial kernels' taps."""
    rank: int | None = Field(None, ge=1)
    """Let this many mixtures of classes interact, in place of every pair. For many classes."""
    bilateral_window: Literal[3, 5, 7, 9, 11] = 7
    """Side of the bilateral term's window, in taps."""
    bilateral_dilation: int = Field(2, ge=1, le=32)
    """Pixels between the bilateral term's taps."""
    steps: int = Field(5, ge=1, le=100)
    """Steps of projected gradient descent."""
    cell: int = Field(1, ge=1, le=16)
    """Above 1, the descent works on cells of this many pixels, and the distances above count those cells."""
    fine_window: Literal[3, 5, 7] = 5
    """With such cells, the side in taps of a last bilateral term, which links the pixels themselves."""
    fine_dilation: int = Field(4, ge=1, le=32)
    """Pixels between its taps."""
    noise: float = Field(0.0, ge=0, le=10)
    """In training, the spread of blotches that are added to the class scores, for the CRF to remove."""

    def spacing(self) -> int:
        """Pixels between the spatial kernels' taps."""
        return self.cell * self.grid * self.dilation

    def of_pixels(self) -> "PotentialsConfig":
        """With the fine term's window as the bilateral one."""
        return PotentialsConfig(bilateral_window=self.fine_window, bilateral_dilation=self.fine_dilation)


class ModelConfig(Settings):
    backbone: str = "resnet18.a1_in1k"
    """`cnn65`, `vgg-conv5`, `tiny`, `dinov2-small`, `-base` or `-large`, or the name of a timm model."""
    pretrained: bool = True
    """Start from the published weights, where the backbone has any."""
    weights: str | None = None
    """A local file with those weights, in place of the download."""
    any_size: bool = False
    """Run a timm vision transformer on the image's own patches, in place of the image at its trained size."""
    stride: Literal[4, 8, 16, 32] = 8
    """Pixels per cell of a timm backbone's feature map."""
    token: Literal[8, 12, 16, 24, 32] = 16
    """The same for DINOv2, and with `any_size`. Smaller tokens are more accurate, and slower."""
    token_dropout: float = Field(0.0, ge=0, lt=1)
    """The share of such tokens' channels that each step of training sets to zero."""
    features: int = Field(128, ge=1)
    """Channels of a timm backbone's feature map."""
    context: Context = "dag8"
    hidden: int = Field(64, ge=1)
    """Size of the hidden state of each of the four directions."""
    recurrence: Literal["shared", "per_predecessor"] = "shared"
    """One recurrent matrix for all predecessors of a cell, or one for each (section 3.2)."""
    bounded: bool = True
    """Keep ‖W‖₂ under 1 / predecessors, so that the state is bounded at any image size."""
    shortcut: bool = True
    """Add class scores read straight from the features to those of the context layer."""
    upsampling: Literal["deconvolution", "skips", "guided"] = "deconvolution"
    """`skips` joins finer feature maps on the way up. `guided` joins the detail path's, up to pixels."""
    finest: Literal[2, 4, 8] = 4
    """The stride of the finest of those maps."""
    skip_channels: int = Field(16, ge=1)
    """A skip's level has this many channels for each pixel of its stride, so that all cost the same."""
    subpixel: bool = False
    """Each coarse cell also predicts the features of every finer cell within it."""
    subpixel_levels: Literal["first", "all"] = "first"
    """Where it does so. `all` includes the class scores, which are then twice as fine as `finest`."""
    sweeps: bool = False
    """Gated DAG sweeps on the finer maps, which carry labels along thin structures and up to borders."""
    coarse_scores: bool = False
    """Add class scores read from the coarse map to those of the skips. Rare classes are learned sooner."""
    detail_backbone: str = "resnet18.a1_in1k"
    """Where the backbone has none, a timm CNN whose first stages give them, or a small `plain` or `light`."""
    detail_weights: str | None = None
    """A local file with its weights, in place of the download."""
    deconvolution: Literal["per_class", "dense"] = "per_class"
    crf: Literal["none", "discrete", "continuous", "gaussian"] = "none"
    potentials: PotentialsConfig = PotentialsConfig()

    def body(self) -> str:
        """Names the pretrained part. Networks can pass its weights to each other if this is equal."""
        return f"{self.backbone} with model.any_size" if self.any_size else self.backbone

    def runs_on_own_patches(self) -> bool:
        """Whether it is a transformer that takes images of any size, and whose blocks can be frozen."""
        return self.any_size or self.backbone.startswith("dinov2-")

    def has_own_details(self) -> bool:
        """Whether a detail path is one of scenelab's, which start from nothing."""
        return self.detail_backbone in OWN_DETAILS

    def is_transformer(self) -> bool:
        """By its name, as building it would take seconds."""
        return self.runs_on_own_patches() or re.search(_TRANSFORMERS, self.backbone) is not None

    def offline(self) -> "ModelConfig":
        """The same network without its published weights, for when others will be loaded into it."""
        return self.model_copy(update={"pretrained": False, "weights": None, "detail_weights": None})


class LossConfig(Settings):
    weighting: Weighting = "rare"
    """`rare` weighs classes by Eq. 8, `inverse` and `median` by 1 / frequency, and `none` all alike."""
    k: float = Field(2.0, gt=0, le=100)
    """Eq. 8's k: the factor for each tenfold drop in frequency."""
    eta: float | None = Field(None, gt=0, le=1)
    """Eq. 8's η. By default it follows from the 85%–15% rule."""
    iou: float = Field(0.0, ge=0)
    """The weight of a soft IoU term beside Eq. 6."""
    iou_over: Literal["crop", "batch"] = "crop"
    """Where that term sums its areas. Over a worker's batch, a class also pays in crops that lack it."""
    on_cells: bool = False
    """Where the deconvolution only doubles the size, leave it bilinear and take the loss before it."""
    pixel_step: Literal[1, 2, 4, 8, 16] = 1
    """Take the loss on every such row and column, from a random start. The deconvolution skips the others."""
    distillation: float = Field(1.0, ge=0)
    """The weight of the divergence from the probabilities of `train.teacher`, where there is one."""
    temperature: float = Field(2.0, ge=0.1, le=10)
    """Divides the teacher's and the student's class scores in that term."""
