"""Gives samples their places and pixel sizes, and reads a label that has a grid of its own where it lies."""

import math
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from scenelab.models.images.georeference import Place, may_have_place, read_place, sidecars
from scenelab.models.images.labels import VOID, LabelMap
from scenelab.models.images.map_scale import map_pixel
from scenelab.models.images.pixel_sizes import sidecar_pixel_size
from scenelab.pipeline.formats.base import SETTINGS, Listing, ParallelMap, Sample
from scenelab.pipeline.formats.decoding import decoding
from scenelab.pipeline.formats.footprints import Footprint, covered_shares
from scenelab.pipeline.formats.problems import Problem, TwoReadings, Unpaired
from scenelab.pipeline.formats.tree import files
from scenelab.pipeline.formats.windows import Window, current_window, within

MOST_DRIFT = 0.51  # pixels. Tools disagree on whether coordinates mean a pixel's corner or its centre
FIX = "export it again on the image's own grid. If its place is wrong, save it without one."


def with_places(listing: Listing, paths: list[Path], parallel: ParallelMap) -> Listing:
    """Applies what the photos, the masks and their sidecars state. `paths` are all files of the source."""
    uses = Counter(sample.label for sample in listing.samples if sample.opens_label)
    placed = sorted(filter(may_have_place, {*uses, *(sample.image for sample in listing.samples)}))
    places = dict(zip(placed, parallel(read_place, placed), strict=True))
    labels = {path: places.get(path) for path in uses}
    copies = Counter(labels.values())
    annotated = {path.parent for path in paths if files.is_sidecar(path) and path not in uses}
    samples = []
    for sample in listing.samples:
        if sample.image.parent in annotated and (found := sidecar_pixel_size(sample.image)):
            sample = replace(sample, pixel_size=sample.pixel_size or found[0])
            listing.other_files[found[1]] = SETTINGS
        beside = [path for file in sample.files if file.parent in annotated for path in sidecars(file)]
        listing.other_files.update(dict.fromkeys(beside, SETTINGS))
        label = labels.get(sample.label)
        if photo := places.get(sample.image):
            pixel_size = sample.pixel_size or map_pixel(photo).ground
            sample = replace(sample, footprint=Footprint.of(photo), pixel_size=pixel_size)
        try:
            if photo and label and (uses[sample.label] > 1 or _drift(photo, label) > MOST_DRIFT):
                sample = _aligned(sample, photo, label, copies[label] > 1, listing.problems)
            samples.append(sample)
        except Unpaired as problem:
            listing.problems.append(problem)
    return replace(listing, samples=samples)


def _drift(photo: Place, label: Place) -> float:
    """How many pixels apart the two transforms put a corner of the photo."""
    apart = np.subtract(photo.corners(), photo._replace(transform=label.transform).corners())
    return np.abs(apart).max() / math.sqrt(abs(photo.transform.determinant))


def _aligned(sample: Sample, photo: Place, label: Place, is_copied: bool, doubts: list[Problem]) -> Sample:
    """A place says nothing if several masks have it, if its scale is absurd, or if it is on no known map."""
    west, south, east, north = box = label.box(photo.system)
    share = covered_shares(photo, np.array([box]))[0]
    scale = (east - west) * (north - south) / abs(photo.transform.determinant) / math.prod(label.shape)
    is_credible = not is_copied and 0.1 < scale < 10 and (share > 0 or (photo.system and label.system))
    cause = f"it lies elsewhere on the map than {sample.image.name}"
    if label.shape == photo.shape and not is_credible:
        doubts.append(TwoReadings(sample.label, f"{cause}. They are paired pixel by pixel.", FIX))
        return sample
    if not share > 0 or any(read_place(path) != label for path in sample.more_labels):
        cause += " or its other masks." if share > 0 else ", and covers none of it."
        raise Unpaired(sample.label, cause, FIX)
    if share < 1:
        cause += f", and is read where it lies. It covers {share:.0%} of the image, and the rest is void."
        doubts.append(TwoReadings(sample.label, cause, FIX))
    return replace(sample, read_label=partial(_read, sample.read_label, label, photo), is_aligned=True)


def _read(read: Callable[[Path], LabelMap], label: Place, photo: Place, path: Path) -> LabelMap:
    """Gives each pixel of the photo, or of its current tile, the label under its centre, or else void."""
    from rasterio import Affine
    from rasterio.warp import reproject

    top, left, height, width = current_window() or Window(0, 0, *photo.shape)
    tile = Place(photo.system, photo.transform @ Affine.translation(left, top), (height, width))
    west, south, east, north = tile.box(label.system)
    corners = np.array([(~label.transform @ (x, y))[::-1] for x in (west, east) for y in (south, north)])
    start = (corners.min(axis=0) - 1).clip(0, np.array(label.shape) - 1).astype(int)
    end = (corners.max(axis=0) + 2).clip(start + 1, label.shape).astype(int)
    with within(Window(*start.tolist(), *(end - start).tolist())):
        part = read(path)
    own = label.transform @ Affine.translation(*start[::-1])
    known = photo.system or label.system or "EPSG:3857"  # if neither states one, any serves for both
    grids = {"src_transform": own, "src_crs": label.system or known, "dst_transform": tile.transform}
    with decoding(path):
        return reproject(part, np.empty(tile.shape, np.int16), dst_crs=known, dst_nodata=VOID, **grids)[0]
