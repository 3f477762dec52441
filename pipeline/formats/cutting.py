"""Cuts large TIFFs and their labels into tiles, each of which is a sample."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

from scenelab.models.images.labels import LabelMap
from scenelab.models.images.rasters import MOST_PIXELS
from scenelab.pipeline.formats.base import Listing, Sample
from scenelab.pipeline.formats.decoding import decoding, kept_label
from scenelab.pipeline.formats.description import Description
from scenelab.pipeline.formats.problems import Assumption, OtherSize, Problem, TwoReadings
from scenelab.pipeline.formats.windows import (
    LARGE_PIXELS,
    TILE,
    Header,
    Window,
    opened_raster,
    read_window,
    require_geo,
    tiff_header,
    windows,
    within,
)

SMALLEST_TILE = 256
STRIPS = 5  # a lone image has this many strips of tiles, so that one can validate
SHEET_RIM = 0.1  # neighbouring map sheets share a margin, which does not make them one group
MOST_DRIFT = 0.5  # pixels between the corners of an image and of its mask


def with_large_images_cut(
    listing: Listing, description: Description, validation: float, can_cut: bool = True
) -> Listing:
    """Replaces each large image by its tiles.

    The tiles of an image form a group. If it alone trains, its last strips are for `validation`.

    Each GeoTIFF also gets its footprint. Of one that is cut, the first tile has it, for its whole group.
    """
    training = [sample for sample in listing.samples if sample.split in ("train", "val")]
    samples = []
    problems = list(listing.problems)
    for sample in listing.samples:
        is_alone = len(training) == 1 and sample is training[0] and sample.split == "train"
        header = tiff_header(sample.image)
        if not (header and can_cut and _is_cut(header, description.tile, is_alone)):
            samples.append(replace(sample, footprint=header.footprint) if header else sample)
            continue
        size = header.size
        sample = replace(sample, pixel_size=sample.pixel_size or header.pixel_size)
        require_geo(sample.image, "it is large enough to be cut into tiles")
        side = description.tile or (
            min(TILE, max(SMALLEST_TILE, -(-max(size) // STRIPS))) if is_alone else TILE
        )
        try:
            problems += _misfits(sample, size)
        except Problem as problem:
            problems.append(problem)
            continue
        tiles = [_tile(sample, window) for window in windows(*size, side)]
        tiles[0] = replace(tiles[0], footprint=header.footprint and header.footprint.without_rim(SHEET_RIM))
        samples += _in_strips(tiles, int(size[1] > size[0]), validation) if is_alone else tiles
        if is_alone and validation:
            cause = "it is the only training image, so validation is a block at its lower or right edge."
            problems.append(
                Assumption(sample.image, cause, "add other images, for scores that hold elsewhere.")
            )
    return replace(listing, samples=samples, problems=problems)


def _is_cut(header: Header, tile: int | None, is_alone: bool) -> bool:
    """Several photos of grey or RGB stay whole as long as they can be decoded."""
    if not header.has_windows:
        return False
    if tile is not None:
        return 0 < tile < max(header.size)
    return math.prod(header.size) > (
        TILE**2 if is_alone else MOST_PIXELS if header.bands in (1, 3) else LARGE_PIXELS
    )


def _misfits(sample: Sample, size: tuple[int, int]) -> list[Problem]:
    """Raises for a mask of another size, which no tile would show."""
    doubts = list[Problem]()
    for path in (sample.label, *sample.more_labels) if sample.opens_label else ():
        header = tiff_header(path)
        fix = "export the label again on the image's own grid."
        label_size = header.size if header else kept_label(path).size[::-1]
        if label_size != size:
            cause = (
                f"the label is {label_size[1]}×{label_size[0]}, "
                f"but its image {sample.image.name} is {size[1]}×{size[0]}."
            )
            raise OtherSize(path, cause, fix)
        if header and header.is_georeferenced and _drift(sample.image, path) > MOST_DRIFT:
            cause = f"it lies elsewhere on the map than {sample.image.name}. They are paired pixel by pixel."
            doubts.append(TwoReadings(path, cause, fix))
    return doubts


def _drift(photo: Path, label: Path) -> float:
    with decoding(label), opened_raster(photo) as image, opened_raster(label) as mask:
        return math.dist(~image.transform @ mask.transform @ (0, 0), (0, 0)) if image.crs else 0


def _tile(sample: Sample, window: Window) -> Sample:
    return replace(
        sample,
        id=f"{sample.id}-y{window.top:06}-x{window.left:06}",
        read_image=partial(_read_image, window),
        read_label=partial(_read_label, sample.read_label, window),
        group=sample.group or f"{sample.split}/{sample.id}".casefold(),
        window=window,
    )


def _in_strips(tiles: list[Sample], axis: int, validation: float) -> list[Sample]:
    """Each strip across the longer side is a group."""
    starts = [tile.window[axis] for tile in tiles if tile.window]
    strips = sorted(set(starts))
    trained = len(strips) - min(math.ceil(round(validation * len(strips), 6)), len(strips) - 1)
    return [
        replace(tile, group=f"{tile.group} strip {start}")
        if start in strips[:trained]
        else replace(
            tile, group=f"{tile.group} strip {start}", split="val", origin="a block of the only image"
        )
        for tile, start in zip(tiles, starts, strict=True)
    ]


def _read_image(window: Window, path: Path) -> bytes:
    with decoding(path):
        return read_window(path, window)


def _read_label(read: Callable[[Path], LabelMap], window: Window, path: Path) -> LabelMap:
    with within(window):
        return read(path)
