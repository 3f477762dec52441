"""Cuts a picture that is too large for memory, or for a transformer, into overlapping tiles."""

import math
from collections.abc import Mapping
from itertools import pairwise, product
from typing import Any, NamedTuple

MEMORY = 2.6e9  # bytes for the network's pass over one tile
# Bytes for each pixel that the network sees. The first is VGG's, the hungriest of the usual backbones.
NETWORK_BYTES, CLASS_BYTES, CRF_CLASS_BYTES = 750, 12, 40
MARGIN = 128  # pixels of the network's input that are seen for context, and labelled by the neighbour
ALIGNMENT = 32  # tiles then share the whole picture's grid of cells, at any usual stride
CROPS_PER_TILE, LEAST_CROP = 6, 256  # for a transformer; 640×480, after scaling, is always one tile

Window = tuple[slice, slice]


class Tile(NamedTuple):
    seen: Window
    labelled: Window
    """Like `seen`, in the picture. The tiles' labelled parts cover it exactly once."""

    def inner(self) -> Window:
        """`labelled` within `seen`."""
        rows, columns = (
            slice(part.start - whole.start, part.stop - whole.start)
            for part, whole in zip(self.labelled, self.seen, strict=True)
        )
        return rows, columns


def largest_tile(classes: int, has_crf: bool, scale: float, is_averaged: bool = False) -> int:
    """The pixels of the picture that fit in `MEMORY`, when the network sees it resized by `scale`."""
    network, scores = bytes_per_pixel(classes, has_crf)
    copies = 3 if is_averaged else int(scale != 1)  # of the scores, at the picture's own size
    return int(MEMORY / (scale**2 * network + copies * scores))


def bytes_per_pixel(classes: int, has_crf: bool) -> tuple[int, int]:
    """For a pixel that the network sees, and for one in a copy of the scores."""
    return NETWORK_BYTES + classes * (CRF_CLASS_BYTES if has_crf else CLASS_BYTES), 4 * classes + 16


def familiar_crop(data: Mapping[str, Any]) -> int | None:
    """The crop that a transformer's tiles go by, from a recipe's section `data`."""
    crop = data.get("crop")
    return crop and max(crop, round(LEAST_CROP * (data.get("fineness") or 1)))


def familiar_tile(crop: int, scale: float) -> int:
    """The pixels of the picture that a transformer labels well at once, after training on crops of `crop`.

    Its positions are stretched over whatever it sees, so on a much larger grid of patches it loses its way.
    """
    return int(CROPS_PER_TILE * (max(crop, LEAST_CROP) / scale) ** 2)


def margin_and_step(most_pixels: int, scale: float) -> tuple[int, int]:
    """What a tile sees beyond its edges, and of what its edges are multiples."""
    margin = min(round(MARGIN / scale), math.isqrt(most_pixels) // 8)
    step = ALIGNMENT if margin >= ALIGNMENT else 1
    return margin - margin % step, step


def tiles(height: int, width: int, most_pixels: int, scale: float = 1) -> list[Tile]:
    """`export/tiles.py` has the same arithmetic as ONNX nodes."""
    spacing = margin_and_step(most_pixels, scale)
    rows = _spans(height, max(math.isqrt(most_pixels), most_pixels // width), *spacing)
    columns = _spans(width, most_pixels // max(seen.stop - seen.start for seen, _ in rows), *spacing)
    return [Tile((row[0], column[0]), (row[1], column[1])) for row, column in product(rows, columns)]


def _spans(length: int, most: int, margin: int, step: int) -> list[tuple[slice, slice]]:
    if length <= most:
        return [(slice(0, length), slice(0, length))]
    count = math.ceil(length / max(1, most - 2 * margin - step))
    cuts = [length * part // count // step * step for part in range(count)]
    return [
        (slice(max(0, a - margin), min(length, b + margin)), slice(a, b))
        for a, b in pairwise([*cuts, length])
    ]
