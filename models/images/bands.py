"""Photos with other bands than grey or RGB: which of them a network takes, and on what scale."""

from collections.abc import Sequence
from operator import not_

import numpy as np
from pydantic import BaseModel, Field

from scenelab.models.images.band_names import OtherBandsError, band_keys, match_bands, shared_names

MOST_BANDS = 16


class Bands(BaseModel):
    """The bands of a data set, and of a model trained on it. The figures are of the split `train`."""

    names: list[str]
    """Of every band that the files have."""
    channels: list[int]
    """The band of each of the network's inputs. The first three are shown, and may repeat a band."""
    ranges: list[tuple[float, float]]
    """The stored values of each channel that become 0 and 255."""
    mean: list[float]
    """Of each channel, from 0 to 1. The first three keep the normalisation of their pretrained weights."""
    std: list[float]
    colours: list[list[float]]
    """[3, channels]: the principal components, in which a CRF compares two pixels."""
    aliases: list[str] = Field(default_factory=list, exclude_if=not_)
    """What the files call each band, if dataset.yaml gives other names."""

    @property
    def used(self) -> list[int]:
        return sorted(set(self.channels))

    def listed(self, bands: list[int] | None = None) -> str:
        return ", ".join(self.names if bands is None else [self.names[band] for band in bands])

    def recognises(self, stated: Sequence[str]) -> bool:
        """Whether any of these names is that of one of its bands."""
        return bool(shared_names(self.names, stated) or shared_names(self.aliases, stated))

    def places(self, count: int, stated: Sequence[str] = (), is_strict: bool = True) -> dict[int, int]:
        """Returns where a photo of `count` bands, whose names are `stated`, holds each used band."""
        names = max(self.names, self.aliases, key=lambda names: shared_names(names, stated))
        return match_bands(names, self.used, count, stated, is_strict)

    def scaled(self, values: np.ndarray, places: dict[int, int] | None = None) -> np.ndarray:
        """Maps stored values [H, W, bands] to [H, W, channels]. uint8 stays so, unless it needs scaling."""
        places = places or self.places(values.shape[2])
        chosen = values[..., [places[band] for band in self.channels]]
        if values.dtype == np.uint8 and set(self.ranges) == {(0, 255)}:
            return chosen
        return stretched(chosen, *np.transpose(self.ranges))


def channel_order(bands: Bands | None, earlier: Bands | None) -> list[int] | None:
    """Finds each channel of `bands` among those of `earlier`. Returns None if the two have other bands.

    Bands without names are matched by their place in the files.
    """
    if not bands or not earlier:
        return None if bands or earlier else [0, 1, 2]
    stated = bands.aliases if earlier.recognises(bands.aliases) else bands.names
    if any(band_keys(stated)) and any(band_keys(earlier.names)) and not earlier.recognises(stated):
        return None
    try:
        places = earlier.places(len(stated), stated)
    except OtherBandsError:
        return None
    taken = [places[band] for band in earlier.channels]
    if sorted(taken) != sorted(bands.channels):
        return None
    return [n if taken[n] == band else taken.index(band) for n, band in enumerate(bands.channels)]


def stretched(values: np.ndarray, black: float | np.ndarray, white: float | np.ndarray) -> np.ndarray:
    """Scales to float32 from 0 to 255. What is not a number becomes black."""
    exact = np.result_type(values, np.float32)
    with np.errstate(over="ignore"):
        scaled = (values - np.asarray(black, exact)) * np.asarray(255 / (white - black), exact)
    return np.fmin(np.fmax(scaled, 0, out=scaled), 255, out=scaled).astype(np.float32, copy=False)
