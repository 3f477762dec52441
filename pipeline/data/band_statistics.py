"""Which of a source's bands are used and shown, and their ranges and moments on the training split."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from scenelab.models.bands import MOST_BANDS, Bands
from scenelab.models.errors import InputError
from scenelab.models.levels import round_range
from scenelab.models.photos import OUTLIERS, no_data_mask
from scenelab.models.rasters import Raster
from scenelab.pipeline.formats.description import Description

SAMPLED_SIDE = 256
RGB = ("red", "green", "blue")
LEAST_STD = 0.01


class BandMeasures(NamedTuple):
    """Of one photo's stored values, without those that were not measured."""

    count: int  # type: ignore[assignment]
    ends_in_transparency: bool = False
    pixels: int = 0
    low: tuple[float, ...] = ()
    high: tuple[float, ...] = ()
    mean: tuple[float, ...] = ()
    covariance: tuple[float, ...] = ()


def measure_bands(raster: Raster, always: bool = False) -> BandMeasures:
    """Grey and RGB need only their count, unless dataset.yaml chooses among them."""
    if raster.further is None and not always:
        return BandMeasures(raster.bands)
    rows, columns = (slice(None, None, max(1, side // SAMPLED_SIDE)) for side in raster.size[::-1])
    values, missing = raster.values()[rows, columns], no_data_mask(raster)
    is_clear = raster.has_alpha and not _holds_data(values[..., -1])
    values = values.reshape(-1, raster.bands) if missing is None else values[~missing[rows, columns]]
    if not len(values):
        return BandMeasures(raster.bands, is_clear)
    low, high = np.quantile(values * 1.0, [OUTLIERS, 1 - OUTLIERS], axis=0, method="nearest")
    parts = low, high, values.mean(0, float), np.cov(values.T, bias=True)
    return BandMeasures(raster.bands, is_clear, len(values), *(tuple(np.ravel(p).tolist()) for p in parts))


def _holds_data(alpha: np.ndarray) -> bool:
    """Transparency is clear or opaque nearly everywhere, or else the same all over."""
    return bool(((alpha > alpha.min()) & (alpha < alpha.max())).mean() > 0.25)


def usual_count(measures: Sequence[BandMeasures]) -> int:
    """The bands of most photos. An alpha band is one if it holds data in at least half of them."""
    counts = Counter(own.count for own in measures)
    count = max(counts, key=lambda count: (counts[count], count), default=3)
    clear = sum(own.ends_in_transparency for own in measures if own.count == count)
    return count - (2 * clear > counts[count])


def choose_bands(
    every: Sequence[BandMeasures], training: Sequence[BandMeasures], is_deep: bool, stated: Description
) -> Bands | None:
    """None for grey and RGB, unless dataset.yaml chooses among their bands."""
    count = len(stated.bands) or usual_count(every)
    if not every or (count in (1, 3) and not stated.chooses_bands()):
        return None
    if not any(own.count == count or own.count - own.ends_in_transparency == count for own in every):
        cause = f"`bands` names {count}, and the photos have {usual_count(every)}."
        raise InputError(stated.path, cause, "name them all in their order, and choose with `use_bands`.")
    names = stated.bands or [f"band {number + 1}" for number in range(count)]
    channels = _channels(names, stated)
    own = [m for m in training if m.pixels and m.count >= count] or [
        m for m in every if m.pixels and m.count >= count
    ]
    if not own:
        raise InputError(stated.path.parent, "every pixel of its photos is no-data.", "check that tag.")
    low, high, means = (
        np.array([np.take(getattr(m, k), channels) for m in own]) for k in ("low", "high", "mean")
    )
    ranges = [
        (stated.levels or round_range(black, white)) if is_deep else (0, 255)
        for black, white in zip(low.min(0), high.max(0), strict=True)
    ]
    weights = [m.pixels for m in own]
    within = [np.reshape(m.covariance, (m.count, -1))[np.ix_(channels, channels)] for m in own]
    covariance = np.average(within, 0, weights) + np.cov(means.T, bias=True, aweights=weights)
    black, span = np.array(ranges)[:, 0], np.ptp(ranges, axis=1)
    covariance /= np.outer(span, span)
    axes = np.linalg.eigh(covariance)[1].T[::-1][:3]
    return Bands(
        names=names,
        channels=channels,
        ranges=ranges,
        mean=((np.average(means, 0, weights) - black) / span).round(3).tolist(),
        std=np.sqrt(covariance.diagonal()).clip(LEAST_STD).round(3).tolist(),
        colours=(axes * np.where(axes.sum(1, keepdims=True) < 0, -1, 1)).round(3).tolist(),
    )


def _channels(names: list[str], stated: Description) -> list[int]:
    """The three shown bands, and then the other used ones."""

    def places(key: str, entries: list[str]) -> list[int]:
        known = {str(n + 1): n for n in range(len(names))} | {
            name.casefold(): n for n, name in enumerate(names)
        }
        if unknown := [entry for entry in entries if entry.casefold() not in known]:
            fix = f"give a number from 1 to {len(names)}, or a name from `bands`."
            raise InputError(stated.path, f"`{key}` has {unknown[0]!r}, which is no band.", fix)
        return [known[entry.casefold()] for entry in entries]

    used = list(dict.fromkeys(places("use_bands", stated.use_bands) or range(len(names))))
    if len(used) > MOST_BANDS:
        cause = f"the photos have {len(used)} bands, and a network takes up to {MOST_BANDS}."
        raise InputError(stated.path, cause, "choose some here, as in `use_bands: [4, 3, 2, 8]`.")
    by_name = {names[band].casefold(): band for band in used}
    shown = places("show_bands", stated.show_bands) or (
        [by_name[name] for name in RGB] if by_name.keys() >= set(RGB) else used[: 3 if len(used) > 2 else 1]
    )
    if len(shown) not in (1, 3) or not set(shown) <= set(used):
        cause = "`show_bands` is not one or three of the used bands."
        raise InputError(stated.path, cause, "give those for red, green and blue, or one for grey.")
    return shown * (3 // len(shown)) + [band for band in used if band not in shown]
