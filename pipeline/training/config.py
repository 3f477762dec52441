"""Settings of the batches, of the optimisation and of how a training is run."""

from typing import Literal

from pydantic import Field, PositiveFloat, field_validator

from scenelab.models.config import Settings


class DataConfig(Settings):
    train_splits: tuple[str, ...] = Field(("train",), min_length=1)
    """The splits to train on. Class weights follow them."""
    val_split: str | None = "val"
    """The split for the validation curves. Skipped when it is missing or trained on."""
    scale: float = Field(1.0, gt=0, le=8)
    """The network sees every image resized by this, in training and afterwards."""
    crop: int | None = Field(256, ge=8)
    """Side of the random training crop, in pixels after scaling. Without it, whole images train."""
    zoom: tuple[PositiveFloat, PositiveFloat] = (0.75, 1.5)
    """Range of a further random scale."""
    rare_crops: float = Field(0.0, ge=0, le=1)
    """The share of crops that are placed over a class of the image, the likelier the smaller it is."""
    flip: bool = True
    """Mirror half of the training images left to right."""
    jitter: float = Field(0.3, ge=0, lt=1)
    """Largest random change of brightness, contrast and saturation, as a fraction."""
    patches: int | None = Field(None, ge=1)
    """Train CNN-65 on this many 65×65 patches of each image, each with its centre's class."""

    @field_validator("train_splits", mode="before")
    @classmethod
    def _one_split_is_a_list(cls, value: object) -> object:
        return [value] if isinstance(value, str | int) else value


class TrainConfig(Settings):
    epochs: int = Field(24, ge=1)
    effort: float = Field(1.0, gt=0, le=1000)
    """Multiplies the length of training, where `epochs` is `auto`."""
    max_minutes: float | None = Field(None, gt=0)
    """If the epochs would take longer, the rate's whole schedule is run through in this time."""
    batch_size: int = Field(4, ge=1)
    """Images in one update, over all workers."""
    optimizer: Literal["adamw", "sgd"] = "adamw"
    lr: float = Field(2e-3, gt=0)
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
    freeze: Literal["none", "backbone", "network"] = "none"
    """`network` trains the CRF alone."""
    frozen_blocks: int = Field(0, ge=0)
    """A transformer's first blocks, which stay as they are, with its embeddings."""
    validate_every: int = Field(5, ge=1)
    """Epochs between validations. The last epoch is always validated."""


class ExecutionConfig(Settings):
    """These do not define the model, so they may change when a run is resumed."""

    device: Literal["auto", "cpu", "gpu"] = "auto"
    """`auto` trains on GPUs if the cluster has any, or can start any."""
    checkpoint_minutes: float = Field(10, ge=0)
    """The longest time between checkpoints inside an epoch. All but very short epochs end with one."""
    max_failures: int = Field(10, ge=0)
    """How often lost workers are replaced without a new checkpoint in between."""
    resize_minutes: float = Field(1, gt=0)
    """How often an elastic training looks for more nodes."""
