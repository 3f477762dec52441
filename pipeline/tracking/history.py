"""What a training reports as it goes."""

from dataclasses import dataclass

from pydantic import BaseModel

from scenelab.models.inference.calibration import Calibration


@dataclass(frozen=True)
class Step:
    """A phase's progress."""

    done: int
    """Updates so far, in all epochs."""
    total: int
    """Under `train.max_minutes` this is a forecast, as is `epochs`."""
    epoch: int
    """Counted from 1."""
    epochs: int
    loss: float
    """The mean of this epoch so far."""
    images_per_second: float

    def __str__(self) -> str:
        return (
            f"epoch {self.epoch}/{self.epochs}  loss {self.loss:.3f}  {self.images_per_second:.1f} images/s"
        )


@dataclass(frozen=True)
class Pause:
    """A training has come as far as it was asked to, and has saved a checkpoint."""

    validation: dict[str, float]


class Epoch(BaseModel):
    number: int
    """Counted from 1."""
    loss: float
    lr: float
    images_per_second: float
    validation: dict[str, float] = {}
    workers: int | None = None
    """The world size at its end."""
    images: int | None = None
    """Fewer than all, if the time ran out."""
    elapsed_seconds: float = 0
    """The time of the whole training so far."""
    out_of_time: bool = False
    """`train.max_minutes` made this epoch the last."""
    calibration: Calibration | None = None
    """Fitted in the validation after the last epoch."""
    data_wait: float | None = None
    """The share of its time that was spent waiting for examples."""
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
    def loss(self) -> float:
        return self.summed_loss / max(self.pixels, 1)

    @property
    def images_per_second(self) -> float:
        return self.images / self.seconds if self.seconds else 0

    @property
    def data_wait(self) -> float:
        return self.waited_seconds / self.seconds if self.seconds else 0


def is_finished(history: list[Epoch], epochs: int) -> bool:
    """Tells whether a training of this many epochs has had them all, or has run out of time."""
    return len(history) >= epochs or any(epoch.out_of_time for epoch in history)
