"""The photos on which an export is tried, as arrays of stored values: what its input `image` takes."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from itertools import cycle
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from PIL import Image

from scenelab.models.errors import InputError
from scenelab.models.images.labels import LabelMap, resized_labels, scaled_size
from scenelab.models.images.pixel_sizes import pixel_size_of
from scenelab.models.levels import Levels
from scenelab.models.photos import band_places, to_rgb, with_rgb_first, zoom_for
from scenelab.pipeline.data.datasets import Dataset, Images, evenly_spaced
from scenelab.pipeline.scores.class_matching import model_indices
from scenelab.pipeline.scores.coverage import Screening
from scenelab.pipeline.storage.workspace import Workspace

if TYPE_CHECKING:
    from scenelab.models.saved.card import ModelCard

CHECKED_SIZES = (211, 301), (360, 173)  # of the synthetic pictures
USUAL_PIXELS = 1 << 20  # a larger photo counts as several

Size = tuple[int, int]
TrialPhoto = tuple[np.ndarray, LabelMap | None]
"""Stored values, and their truth if it is known."""


class TrialData(NamedTuple):
    dataset: Dataset
    train: Images
    tried: Images
    """Those of the validation `split`. Without one, those of `train`."""
    split: str | None

    @classmethod
    def of(cls, workspace: Workspace, card: "ModelCard", given: Dataset | None) -> "TrialData | None":
        """Returns None if no data set is given, and the model's is not in this workspace."""
        try:
            dataset = given or Dataset.open(workspace, f"{card.dataset}@{card.dataset_version}")
        except InputError:
            return None
        config, present = card.recipe.data, list(dataset.manifest.splits)
        trained = [split for split in config.train_splits if split in present]
        is_held_out = config.val_split in present and config.val_split not in trained
        split = config.val_split if is_held_out else None
        train = dataset.images(trained or present[:1]).seen_with(card.levels)
        if not split:
            return cls(dataset, train, train, None)
        indices = model_indices(dataset.manifest.classes, card.classes, dataset.name, ignore_unknown=True)
        tried = dataset.images([split]).seen_with(card.levels).relabelled(indices)
        return cls(dataset, train, tried, split)

    def no_data(self) -> float | None:
        """Returns the no-data value of the first training photo."""
        return self.train.raster(self.train.row(0)[1]["image"]).stated_no_data


def trial_photos(
    data: TrialData | None, screening: Screening | None, levels: Levels, most: int
) -> list[Callable[[], TrialPhoto]]:
    """Returns a reader for each of at most `most` photos, among those that `screening` has chosen."""
    if data is None:
        return [partial(_synthetic, levels, size) for size in CHECKED_SIZES]
    most = math.ceil(most / max(1, math.prod(data.tried.largest) / USUAL_PIXELS))
    indices = screening.indices if screening else range(len(data.tried))
    return [partial(_stored, data, levels, indices[place]) for place in evenly_spaced(len(indices), most)]


def _stored(data: TrialData, levels: Levels, index: int) -> TrialPhoto:
    """Reads a photo for a model of these `levels`, and resizes it to the model's pixel size."""
    sample = data.tried[index]
    raster = with_rgb_first(data.tried.raster(data.tried.row(index)[1]["image"]), levels)
    if levels.bands:
        places = band_places(raster, levels)
        stand_in = places[levels.bands.channels[0]]  # for an unused band that the photo lacks
        values = raster.values()[..., [places.get(band, stand_in) for band in range(levels.stored_bands)]]
    elif levels.full_depth and isinstance(raster.content, np.ndarray):
        values = np.broadcast_to(np.atleast_3d(raster.content), (*raster.content.shape[:2], 3))
        values = ~values if raster.white_is_zero and values.dtype.kind == "u" else values
    elif levels.full_depth:
        values = _in_ranges(np.asarray(to_rgb(raster, None)), levels)
    else:
        values = np.asarray(sample.image)
    with pixel_size_of(f"the image {sample.id}"):
        size = scaled_size(values.shape, zoom_for(sample.picture, levels))
    image = resized(values.astype(np.float32 if levels.full_depth else np.uint8), size)
    return image, resized_labels(sample.labels, size) if data.split else None


def resized(values: np.ndarray, size: Size) -> np.ndarray:
    if values.shape[:2] == size:
        return values
    bands = (Image.fromarray(np.ascontiguousarray(band)) for band in np.moveaxis(values, 2, 0))
    return np.dstack([np.asarray(band.resize(size[::-1], Image.Resampling.BILINEAR)) for band in bands])


def middle(image: np.ndarray, truth: LabelMap | None, most_pixels: int) -> TrialPhoto:
    """Crops a photo of more than `most_pixels` to its middle."""
    size = scaled_size(image.shape, min(1, math.sqrt(most_pixels / math.prod(image.shape[:2]))))
    part = tuple(
        slice((whole - kept) // 2, (whole + kept) // 2)
        for whole, kept in zip(image.shape[:2], size, strict=True)
    )
    return image[part], None if truth is None else truth[part]


def with_gap(image: np.ndarray, no_data: float) -> np.ndarray:
    """Returns a copy whose left third has no data."""
    image = image.copy()
    image[:, : image.shape[1] // 3] = no_data
    return image


def mosaic(photos: Sequence[np.ndarray], size: Size) -> np.ndarray:
    """Fills a picture of this size with rows of the photos, which are not resized."""
    joined = np.empty((*size, photos[0].shape[2]), photos[0].dtype)
    turns = cycle(photos)
    height, width = (min(photo.shape[side] for photo in photos) for side in (0, 1))
    for top in range(0, size[0], height):
        for left in range(0, size[1], width):
            place = joined[top : top + height, left : left + width]
            place[:] = next(turns)[: place.shape[0], : place.shape[1]]
    return joined


def _synthetic(levels: Levels, size: Size) -> TrialPhoto:
    rng = np.random.default_rng(size)
    smooth = resized(rng.integers(0, 256, (7, 7, levels.stored_bands), np.uint8), size)
    image = (smooth + rng.normal(0, 8, smooth.shape)).clip(0, 255)
    return _in_ranges(image, levels) if levels.full_depth else image.astype(np.uint8), None


def _in_ranges(image: np.ndarray, levels: Levels) -> np.ndarray:
    """From the scale of 0 to 255 to stored values."""
    ranges = dict(zip(levels.bands.channels, levels.bands.ranges, strict=True)) if levels.bands else {}
    usual = levels.deep or (0, 255)
    black, white = np.transpose([ranges.get(band, usual) for band in range(levels.stored_bands)])
    return (black + image * (white - black) / 255).astype(np.float32)
