"""Cuts large TIFFs and their labels into tiles, each of which is a sample."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from scenelab.models.images.labels import LabelMap
from scenelab.models.images.rasters import MOST_PIXELS
from scenelab.pipeline.formats.base import Listing, Reading, Sample
from scenelab.pipeline.formats.decoding import kept_label
from scenelab.pipeline.formats.problems import Assumption, OtherSize, Problem
from scenelab.pipeline.formats.windows import (
    LARGE_PIXELS,
    TIFFS,
    TILE,
    Header,
    Window,
    read_window,
    tiff_header,
    windows,
    within,
)

SMALLEST_TILE = 256
STRIPS = 5  # a lone image has this many strips of tiles, so that one can validate
SHEET_RIM = 0.1  # neighbouring map sheets share a margin, which does not make them one group


def with_large_images_cut(listing: Listing, reading: Reading, validation: float) -> Listing:
    """Replaces each large image by its tiles.

    The tiles of an image form a group. If it alone trains, its last strips are for `validation`.
    """
    training = [sample for sample in listing.samples if sample.split in ("train", "val")]
    tiffs = [sample.image for sample in listing.samples if sample.image.suffix.lower() in TIFFS]
    headers = dict(zip(tiffs, reading.parallel(tiff_header, tiffs), strict=True))
    samples = []
    for sample in listing.samples:
        is_alone = len(training) == 1 and sample is training[0] and sample.split == "train"
        try:
            tiles = _tiles(sample, headers.get(sample.image), reading.description.tile, is_alone)
        except Problem as problem:
            listing.problems.append(problem)
            continue
        samples += _in_strips(tiles, validation) if tiles and is_alone else tiles or [sample]
        if tiles and is_alone and validation:
            cause = "it is the only training image, so validation is a block at its lower or right edge."
            fix = "add other images, for scores that hold elsewhere."
            listing.problems.append(Assumption(sample.image, cause, fix))
    return replace(listing, samples=samples)


def _tiles(sample: Sample, header: Header | None, side: int | None, is_alone: bool) -> list[Sample]:
    """Returns none for an image that stays whole, as several of grey or RGB do while they can be decoded."""
    if not header or not header.has_windows or sample.more_images:
        return []
    height, width = size = header.size
    most = TILE**2 if is_alone else MOST_PIXELS if header.bands in (1, 3) else LARGE_PIXELS
    if not (math.prod(size) > most if side is None else 0 < side < max(size)):
        return []
    for path in (sample.label, *sample.more_labels) if sample.opens_label and not sample.is_aligned else ():
        own = mask.size if (mask := tiff_header(path)) else kept_label(path).size[::-1]
        if own != size:  # which no tile would show
            cause = f"the label is {own[1]}×{own[0]}, but its image {sample.image.name} is {width}×{height}."
            raise OtherSize(path, cause, "export the label again on the image's own grid.")
    side = side or (min(TILE, max(SMALLEST_TILE, -(-max(size) // STRIPS))) if is_alone else TILE)
    sheet = sample.footprint and sample.footprint.without_rim(SHEET_RIM)
    return [
        replace(
            sample,
            id=f"{sample.id}-y{window.top:06}-x{window.left:06}",
            read_image=partial(read_window, window=window),
            read_label=partial(_read_label, sample.read_label, window),
            group=sample.group or f"{sample.split}/{sample.id}".casefold(),
            window=window,
            pixel_size=sample.pixel_size or header.pixel_size,
            footprint=None if window.top or window.left else sheet,  # the first has it, for its whole group
        )
        for window in windows(*size, side)
    ]


def _in_strips(tiles: list[Sample], validation: float) -> list[Sample]:
    """Each strip across the longer side is a group."""
    parts = [tile.window for tile in tiles if tile.window]
    (_, height), (_, width) = parts[-1].spans()
    starts = [part.left if width > height else part.top for part in parts]
    strips = sorted(set(starts))
    trained = strips[: max(1, len(strips) - math.ceil(round(validation * len(strips), 6)))]
    held_out: dict[str, Any] = {"split": "val", "origin": "a block of the only image"}
    return [
        replace(tile, group=f"{tile.group} strip {start}", **({} if start in trained else held_out))
        for tile, start in zip(tiles, starts, strict=True)
    ]


def _read_label(read: Callable[[Path], LabelMap], window: Window, path: Path) -> LabelMap:
    with within(window):
        return read(path)
