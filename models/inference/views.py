"""The views of a picture whose probabilities are averaged: its mirror image, and other sizes."""

from collections.abc import Iterable
from dataclasses import dataclass

from scenelab.models.errors import InputError

SMALLEST_SCALE, LARGEST_SCALE = 0.25, 4


@dataclass(frozen=True, init=False)
class Views:
    flip: bool
    scales: tuple[float, ...]
    """Multiples of the size at which the model sees a picture, in rising order."""

    def __init__(self, flip: bool = False, scales: Iterable[float] = ()) -> None:
        object.__setattr__(self, "flip", flip)
        object.__setattr__(self, "scales", tuple(sorted(set(map(float, scales)))) or (1.0,))
        for scale in self.scales:
            if not SMALLEST_SCALE <= scale <= LARGEST_SCALE:
                raise InputError(
                    "--scale",
                    f"{scale:g} is not between {SMALLEST_SCALE} and {LARGEST_SCALE}.",
                    "give a multiple of the usual size, such as 0.75 or 1.25.",
                )

    def passes(self) -> list[tuple[float, bool]]:
        """Returns each view's scale, and whether it is mirrored."""
        return [(scale, mirrored) for scale in self.scales for mirrored in sorted({False, self.flip})]

    def ending(self) -> str:
        """Returns the suffix that keeps its results apart. That of a single pass is empty."""
        scales = () if self.scales == (1,) else self.scales
        return ("-flip" if self.flip else "") + "".join(f"-x{scale:g}" for scale in scales)

    def __str__(self) -> str:
        sizes = ", ".join(f"{scale:g}" for scale in self.scales)
        return f"{sizes} times the usual size" + (", each also mirrored" if self.flip else "")


SINGLE_PASS = Views()
