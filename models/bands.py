"""Photos with other bands than grey or RGB: which of them a network takes, and on what scale."""

import numpy as np
from pydantic import BaseModel

MOST_BANDS = 16


class OtherBandsError(ValueError):
    """A photo does not have the bands of a model, or of its data set."""


class Bands(BaseModel):
    """A data set stores them, and so does a model of it. Figures are of the split `train`."""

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

    @property
    def used(self) -> list[int]:
        return sorted(set(self.channels))

    def listed(self, bands: list[int] | None = None) -> str:
        return ", ".join(self.names if bands is None else [self.names[band] for band in bands])

    def scaled(self, values: np.ndarray) -> np.ndarray:
        """From stored values [H, W, bands] to [H, W, channels]. 8 bits stay so, unless they need scaling.

        The photo has all the bands, or just the used ones.
        """
        count, used = values.shape[2], self.used
        if count not in (len(self.names), len(used)):
            own = f"{count} band{'s' * (count > 1)}"
            raise OtherBandsError(f"it has {own}, and the model takes {len(self.names)}: {self.listed()}.")
        chosen = values[..., self.channels if count == len(self.names) else [*map(used.index, self.channels)]]
        if values.dtype == np.uint8 and set(self.ranges) == {(0, 255)}:
            return chosen
        return stretched(chosen, *np.transpose(self.ranges))


def stretched(values: np.ndarray, black: float | np.ndarray, white: float | np.ndarray) -> np.ndarray:
    """float32 from 0 to 255. What is not a number becomes black."""
    exact = np.result_type(values, np.float32)
    with np.errstate(over="ignore"):
        scaled = (values - np.asarray(black, exact)) * np.asarray(255 / (white - black), exact)
    return np.fmin(np.fmax(scaled, 0, out=scaled), 255, out=scaled).astype(np.float32, copy=False)
