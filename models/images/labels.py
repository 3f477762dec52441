"""Label maps in memory: int16 class indices from 0, and VOID where a pixel has no class."""

import numpy as np
from numpy.typing import NDArray

VOID = -1

LabelMap = NDArray[np.int16]
Colour = tuple[int, int, int]


def no_data_label(classes: int) -> int:
    """Returns what a model's output holds where the photo has no data."""
    return 255 if classes <= 255 else 65535


def scaled_size(size: tuple[int, ...], scale: float) -> tuple[int, int]:
    return max(1, round(size[0] * scale)), max(1, round(size[1] * scale))


def resized_labels(
    labels: LabelMap,
    size: tuple[int, int],
    corner: tuple[int, int] = (0, 0),
    part: tuple[int, int] | None = None,
) -> LabelMap:
    """Resizes to `size` by the nearest pixel. With `part`, returns only a crop of that size at `corner`."""
    rows, columns = (
        (2 * (start + np.arange(count)) + 1) * length // (2 * side)
        for start, count, length, side in zip(corner, part or size, labels.shape[:2], size, strict=True)
    )
    return labels[rows, columns[0] : columns[-1] + 1].take(columns - columns[0], axis=1)
