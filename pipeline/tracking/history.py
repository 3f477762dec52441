"""What a training reports as it goes."""

from dataclasses import dataclass
from typing import Literal

from pydantic import BaseModel

from scenelab.models.inference.calibration import Calibration

Stage = Literal["Training", "Training the head", "Fine-tuning", "Training the CRF"]
HEAD_SHARE = 0.4  # of the time, where the head trains first


@dataclass(frozen=True)
class Step:
    done: int
    """Updates so far, in all epochs."""
    total: int
    """Under `train.max_minutes` this is a forecast, as is `epochs`."""
    epoch: int
    """From 1."""
    epochs: int
    loss: float
    """The mean of this epoch so far."""
    images_per_second: float
    stage: Stage = "Training"
    """The counts are of this phase."""
    data_wait: float = 0
    """The share of this epoch so far that was spent waiting for examples."""

    def __str__(self) -> str:
        return (
            f"epoch {self.epoch}/{self.epochs}  loss {self.loss:.3f}  {self.images_per_second:.1f} images/s"
        )


class Epoch(BaseModel):
    number: int
    """From 1."""
    loss: float
    lr: float
    images_per_second: float
    validation: dict[str, float] = {}
    workers: int | None = None
    """At its end."""
    images: int | None = None
    """Fewer than all, if the time ran out."""
    elapsed_seconds: float = 0
    """Of the whole training so far."""
    out_of_time: bool = False
    """`train.max_minutes` made this epoch the last."""
    calibration: Calibration | None = None
    """From the validation after the last epoch."""
    data_wait: float | None = None
    kernel_warnings: list[str] = []
    """Of GPU kernels that gave way to their plain versions, or ran unchecked."""


class PartialEpoch(BaseModel):
    """The sums over an epoch's first steps."""

    steps: int = 0
    images: int = 0
    pixels: int = 0
    summed_loss: float = 0
    seconds: float = 0
    waited_seconds: float = 0

    @property
    def data_wait(self) -> float:
        return self.waited_seconds / self.seconds if self.seconds else 0

    @property
    def loss(self) -> float:
        return self.summed_loss / max(self.pixels, 1)


def is_finished(history: list[Epoch], epochs: int) -> bool:
    return len(history) >= epochs or any(epoch.out_of_time for epoch in history)
