"""Cuts a picture that is too large for memory, or for a transformer, into overlapping tiles.

`onnx/tiles.py` repeats this arithmetic as graph nodes, from the same constants.
"""

import math
from itertools import pairwise, product
from typing import NamedTuple

MEMORY = 2.6e9  # bytes for the network's pass over one tile
# Bytes for each pixel that the network sees. The first is VGG's, the hungriest of the usual backbones.
NETWORK_BYTES, CLASS_BYTES, CRF_CLASS_BYTES = 750, 12, 40
MARGIN = 128  # pixels of the network's input that are seen for context, and labelled by the neighbour
MARGINS_PER_SIDE = 8  # a small tile has a narrower margin, so that its side is at least so many
ALIGNMENT = 32  # tiles then share the whole picture's grid of cells, at any usual stride
CROPS_PER_TILE, LEAST_CROP = 6, 256  # for a transformer; 640×480, after scaling, is always one tile

Window = tuple[slice, slice]
"""Rows and columns."""


class Tile(NamedTuple):
    seen: Window
    """The part of the picture that the network is given."""
    labelled: Window
    """The same without the margins. The tiles' labelled parts cover the picture exactly once."""

    def inner(self) -> Window:
        """Returns `labelled`, relative to `seen`."""
        rows, columns = (
            slice(part.start - whole.start, part.stop - whole.start)
            for part, whole in zip(self.labelled, self.seen, strict=True)
        )
        return rows, columns


def tiles(height: int, width: int, most_pixels: int, scale: float = 1) -> list[Tile]:
    """Returns tiles of at most `most_pixels`, row by row, for a network that resizes them by `scale`."""
    side = math.isqrt(most_pixels)
    margin = min(round(MARGIN / scale), side // MARGINS_PER_SIDE)
    step = ALIGNMENT if margin >= ALIGNMENT else 1
    margin -= margin % step
    rows = _spans(height, max(side, most_pixels // width), margin, step)
    tallest = max(seen.stop - seen.start for seen, _ in rows)
    columns = _spans(width, most_pixels // tallest, margin, step)
    return [Tile((row[0], column[0]), (row[1], column[1])) for row, column in product(rows, columns)]


def _spans(length: int, most: int, margin: int, step: int) -> list[tuple[slice, slice]]:
    """Returns what each tile sees and labels along one axis. They meet at multiples of `step`."""
    if length <= most:
        return [(slice(0, length), slice(0, length))]
    count = math.ceil(length / max(1, most - 2 * margin - step))
    starts = [length * number // count // step * step for number in range(count)]
    return [
        (slice(max(0, start - margin), min(length, stop + margin)), slice(start, stop))
        for start, stop in pairwise([*starts, length])
    ]


def max_memory_tile(classes: int, has_crf: bool, scale: float, is_averaged: bool = False) -> int:
    """Returns the pixels of the picture that fit in `MEMORY`, when the network sees it resized by `scale`."""
    network_bytes, score_bytes = bytes_per_pixel(classes, has_crf)
    copies = 3 if is_averaged else int(scale != 1)  # of the scores, at the picture's size
    return int(MEMORY / (scale**2 * network_bytes + copies * score_bytes))


def bytes_per_pixel(classes: int, has_crf: bool) -> tuple[int, int]:
    """Returns the memory for a pixel that the network sees, and for one in a copy of the scores."""
    return NETWORK_BYTES + classes * (CRF_CLASS_BYTES if has_crf else CLASS_BYTES), 4 * classes + 16


def max_vit_tile(crop: int, scale: float) -> int:
    """Returns the pixels of the picture that a transformer labels at once, after training on `crop`.

    Its position embeddings are stretched over whatever it sees, and accuracy drops on larger token grids.
    """
    return int(CROPS_PER_TILE * (max(crop, LEAST_CROP) / scale) ** 2)


def vit_crop(crop: int | None, fineness: float | None) -> int | None:
    """Returns the crop that limits a transformer's tiles, from `data.crop` and `data.fineness`."""
    return crop and max(crop, round(LEAST_CROP * (fineness or 1)))
