"""Which of a source's bands are used and shown, and their ranges and moments on the training split."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from scenelab.models.errors import InputError
from scenelab.models.images.band_names import RGB, OtherBandsError, band_keys, match_bands
from scenelab.models.images.bands import MOST_BANDS, Bands
from scenelab.models.images.rasters import Raster
from scenelab.models.levels import Levels, round_range
from scenelab.models.photos import OUTLIERS, no_data_mask, rgb_places
from scenelab.pipeline.formats.description import Description

SAMPLED_SIDE = 256
LEAST_STD = 0.01


class BandMeasures(NamedTuple):
    """What one photo's tags state, and the statistics of its measured values."""

    count: int  # type: ignore[assignment]
    ends_in_transparency: bool = False
    pixels: int = 0
    low: tuple[float, ...] = ()
    high: tuple[float, ...] = ()
    mean: tuple[float, ...] = ()
    covariance: tuple[float, ...] = ()
    names: tuple[str, ...] = ()
    no_data: float | None = None
    is_stretched: bool = False
    """Whether its pixels have another size on the ground than in its map's units."""

    def has_count(self, count: int) -> bool:
        """Whether it has that many bands, with or without a last one of transparency."""
        return count in (self.count, self.count - self.ends_in_transparency)


def measure_bands(raster: Raster, always: bool = False) -> BandMeasures:
    """Measures a photo. Grey and RGB need no statistics, unless they are named or `always` is set."""
    is_named = raster.bands > 1 and raster.band_names
    measures = (
        _statistics(raster)
        if raster.further is not None or always or is_named
        else BandMeasures(raster.bands)
    )
    return measures._replace(
        names=raster.band_names,
        no_data=raster.stated_no_data,
        is_stretched=bool(raster.map_pixel and raster.map_pixel.is_stretched),
    )


def _statistics(raster: Raster) -> BandMeasures:
    rows, columns = (slice(None, None, max(1, side // SAMPLED_SIDE)) for side in raster.size[::-1])
    values = raster.values()[rows, columns]
    missing = no_data_mask(raster)
    is_clear = raster.has_alpha and not _holds_data(values[..., -1])
    values = values.reshape(-1, raster.bands) if missing is None else values[~missing[rows, columns]]
    if not len(values):
        return BandMeasures(raster.bands, is_clear)
    low, high = np.quantile(values * 1.0, [OUTLIERS, 1 - OUTLIERS], axis=0, method="nearest")
    parts = low, high, values.mean(0, float), np.cov(values.T, bias=True)
    lows, highs, means, covariance = (tuple(np.ravel(part).tolist()) for part in parts)
    return BandMeasures(raster.bands, is_clear, len(values), lows, highs, means, covariance)


def _holds_data(alpha: np.ndarray) -> bool:
    """Transparency is clear or opaque nearly everywhere, or else the same all over."""
    return bool(((alpha > alpha.min()) & (alpha < alpha.max())).mean() > 0.25)


def usual_count(measures: Sequence[BandMeasures]) -> int:
    """Returns the commonest number of bands. Alpha counts if it holds data in half of those photos."""
    counts = Counter(photo.count for photo in measures)
    count = max(counts, key=lambda count: (counts[count], count), default=3)
    clear = sum(photo.ends_in_transparency for photo in measures if photo.count == count)
    return count - (2 * clear > counts[count])


def _usual_names(measures: Sequence[BandMeasures], count: int) -> list[str]:
    """Returns the bands' names in their commonest order, if most of the photos that name them agree."""
    named = [photo.names[:count] for photo in measures if photo.names and photo.has_count(count)]
    if not named:
        return []
    keys, photos = Counter(frozenset(band_keys(names)) for names in named).most_common(1)[0]
    if 2 * photos < len(named) or (photos == 1 and len(named) > 1) or not any(keys):
        return []
    return list(Counter(names for names in named if set(band_keys(names)) == keys).most_common(1)[0][0])


def _are_rgb(names: Sequence[str]) -> bool:
    return sorted(band_keys(names)) == sorted(RGB)


def choose_bands(
    measures: Sequence[BandMeasures], training: Sequence[BandMeasures], is_deep: bool, stated: Description
) -> Bands | None:
    """Chooses and measures the bands. None for grey and RGB, unless dataset.yaml chooses among them."""
    count = len(stated.bands) or usual_count(measures)
    in_files = _usual_names(measures, count)
    is_plain = count == 1 or (count == 3 and (not in_files or _are_rgb(in_files)))
    if not measures or (is_plain and not stated.chooses_bands()):
        return None
    if not any(photo.has_count(count) for photo in measures):
        cause = f"`bands` names {count}, and the photos have {usual_count(measures)}."
        raise InputError(stated.path, cause, "name them all in their order, and choose with `use_bands`.")
    names = stated.bands or in_files or [f"band {number + 1}" for number in range(count)]
    bands = Bands(names=names, channels=_channels(names, stated), ranges=[], mean=[], std=[], colours=[])
    if in_files and set(band_keys(in_files)) != set(band_keys(names)):
        places = match_bands(names, range(count), count, in_files, is_strict=False)
        bands.aliases = [in_files[places[band]] for band in range(count)]
    photos = _by_channel(training, bands) or _by_channel(measures, bands)
    if not photos:
        raise InputError(stated.path.parent, "every pixel of its photos is no-data.", "check that tag.")
    return _with_statistics(bands, photos, is_deep, stated)


def _with_statistics(
    bands: Bands, photos: list[tuple[BandMeasures, list[int]]], is_deep: bool, stated: Description
) -> Bands:
    """Adds the channels' ranges, means, deviations and principal components, pooled over these photos."""
    low, high, means = (
        np.array([np.take(getattr(photo, key), channels) for photo, channels in photos])
        for key in ("low", "high", "mean")
    )
    ranges = [
        (stated.levels or round_range(black, white)) if is_deep else (0, 255)
        for black, white in zip(low.min(0), high.max(0), strict=True)
    ]
    weights = [photo.pixels for photo, _ in photos]
    within = [
        np.reshape(photo.covariance, (photo.count, -1))[np.ix_(channels, channels)]
        for photo, channels in photos
    ]
    covariance = np.average(within, 0, weights) + np.cov(means.T, bias=True, aweights=weights)
    black = np.array(ranges)[:, 0]
    span = np.ptp(ranges, axis=1)
    covariance /= np.outer(span, span)
    axes = np.linalg.eigh(covariance)[1].T[::-1][:3]
    return Bands(
        names=bands.names,
        aliases=bands.aliases,
        channels=bands.channels,
        ranges=ranges,
        mean=((np.average(means, 0, weights) - black) / span).round(3).tolist(),
        std=np.sqrt(covariance.diagonal()).clip(LEAST_STD).round(3).tolist(),
        colours=(axes * np.where(axes.sum(1, keepdims=True) < 0, -1, 1)).round(3).tolist(),
    )


def _by_channel(measures: Sequence[BandMeasures], bands: Bands) -> list[tuple[BandMeasures, list[int]]]:
    """Returns the photos that have statistics of these bands, each with its channels' places in its file."""
    found = []
    for photo in measures:
        if photo.pixels and photo.count >= len(bands.names):
            with suppress(OtherBandsError):  # it is reported as an error
                places = _places(photo, bands)
                found.append((photo, [places[band] for band in bands.channels]))
    return found


def _places(photo: BandMeasures, bands: Bands) -> dict[int, int]:
    count = min(photo.count, len(bands.names))
    return bands.places(count, photo.names[:count])


def _is_reordered(photo: BandMeasures, levels: Levels) -> bool:
    """Whether its file has the bands in another order than the data set. Raises if they are other bands."""
    if not photo.names:
        return False
    if not levels.bands:
        return rgb_places(photo.names, levels) != [0, 1, 2]
    return any(band != place for band, place in _places(photo, levels.bands).items())


def band_mismatch(photo: BandMeasures, levels: Levels) -> str | None:
    """Says why the names of its bands keep the photo out of a data set with these levels, if they do."""
    try:
        if not _is_reordered(photo, levels) or levels.uses_band_names:
            return None
    except OtherBandsError:
        pass
    names = levels.bands.listed() if levels.bands else ", ".join(RGB)
    return f"its bands are {', '.join(photo.names)}, and the others have {names}."


def with_tags(levels: Levels, measures: Sequence[BandMeasures], stated: Description) -> Levels:
    """Adds what the photos' tags state. The levels must have their bands and their pixel size."""
    is_rgb = not levels.bands and (_are_rgb(stated.bands) or _are_rgb(_usual_names(measures, 3)))
    values = Counter(photo.no_data for photo in measures if photo.no_data is not None)
    levels = levels.model_copy(
        update={"is_rgb": is_rgb, "no_data": values.most_common(1)[0][0] if values else None}
    )
    levels.needs_tags = any(
        (photo.is_stretched and levels.pixel_size)
        or (not band_mismatch(photo, levels) and _is_reordered(photo, levels))
        for photo in measures
    )
    return levels


def _channels(names: list[str], stated: Description) -> list[int]:
    """Returns the three shown bands, and then the other used ones."""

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
    by_name = {key: band for band, key in enumerate(band_keys(names)) if band in used}
    shown = places("show_bands", stated.show_bands) or (
        [by_name[name] for name in RGB] if by_name.keys() >= set(RGB) else used[: 3 if len(used) > 2 else 1]
    )
    if len(shown) not in (1, 3) or not set(shown) <= set(used):
        cause = "`show_bands` is not one or three of the used bands."
        raise InputError(stated.path, cause, "give those for red, green and blue, or one for grey.")
    return shown * (3 // len(shown)) + [band for band in used if band not in shown]
