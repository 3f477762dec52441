"""A photo in any mode or depth as the picture that a network takes."""

import logging
import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from scenelab.models.errors import InputError
from scenelab.models.images.band_names import RGB, OtherBandsError, band_keys, match_bands
from scenelab.models.images.bands import stretched
from scenelab.models.images.other_formats import other_format
from scenelab.models.images.pictures import Picture
from scenelab.models.images.pixel_sizes import converted, sidecar_pixel_size, zoom_between
from scenelab.models.images.rasters import (
    MOST_PIXELS,
    Raster,
    SeveralPicturesError,
    decode_raster,
    with_gdal_sidecars,
)
from scenelab.models.levels import Extent, Levels, Range, range_text

log = logging.getLogger(__name__)

Photo = Picture | Raster | Image.Image | np.ndarray | bytes | str | os.PathLike[str]

USUAL_NO_DATA = (-9999, -32767, -32768, -99999)  # files often have these without saying so
LARGEST_VALUE = 1e30  # or the extremes of their type
MOST_WHOLE_PIXELS = 4096**2  # with more bands or bits than 8-bit RGB
OUTLIERS = 1e-4  # the share of a photo's values that may lie past each end of its extent, as hot pixels do
BANDS_FIX = "give photos with the bands of the training photos, with the same names or in the same order."
_REASONS: dict[type, str] = {
    SeveralPicturesError: "it holds several pictures",
    UnidentifiedImageError: "no known picture format",
}


def read_picture(photo: Photo, levels: Levels | None = None) -> Picture:
    """Reads a PIL image, an array, or a file's path or content. `levels` are those of the model."""
    return read_photo(photo, levels)[0]


def read_photo(photo: Photo, levels: Levels | None = None) -> tuple[Picture, np.ndarray | None]:
    """Returns what `read_picture` does, and the photo's `no_data_mask`."""
    if isinstance(photo, Picture):
        return photo, None
    is_file = isinstance(photo, str | os.PathLike)
    name = os.fspath(photo) if isinstance(photo, str | os.PathLike) else "the photo"
    try:
        raster = _raster(photo, levels or Levels())
        picture = to_picture(raster, levels)
    except (InputError, TypeError):
        raise
    except OtherBandsError as error:
        raise InputError(name, str(error), BANDS_FIX) from error
    except Exception as error:  # each decoder has exceptions of its own
        if isinstance(photo, bytes | str | os.PathLike) and (known := other_format(photo)):
            raise InputError(name, *known) from error
        reason = _REASONS.get(type(error)) or getattr(error, "strerror", None) or error
        raise InputError(
            name, f"cannot be read as a photo ({reason}).", "give a whole JPEG, PNG or TIFF file."
        ) from error
    if is_file or isinstance(raster.content, np.ndarray):
        for doubt in photo_doubts(raster, levels):
            log.warning("%s: %s", name, doubt)
    return picture, no_data_mask(raster)


def _raster(photo: Photo, levels: Levels) -> Raster:
    if isinstance(photo, Raster):
        return photo
    if isinstance(photo, Image.Image):
        return Raster.of_picture(photo)
    if isinstance(photo, np.ndarray):
        is_photo = photo.ndim >= 2 and photo.size and (levels.bands or photo.shape[2:] in ((), (3,)))
        if not is_photo or not (photo.dtype == np.uint8 or levels.deep):
            raise InputError(
                f"an array of {photo.dtype} with the shape {photo.shape}",
                "it is not one 8-bit photo.",
                "give uint8 values as [H, W, 3] in RGB order, or [H, W] for grey. For several, give a list.",
            )
        return replace(Raster.of_array(photo), no_data=levels.no_data)
    if isinstance(photo, bytes):
        return decode_raster(photo)
    if not isinstance(photo, str | os.PathLike):
        raise TypeError(f"give a PIL image, a NumPy array or a path, not {type(photo).__name__}")
    path = Path(photo).expanduser()
    return with_sidecar(decode_raster(path.read_bytes()), path)


def most_whole_pixels(levels: Levels | None) -> int:
    """Returns the most pixels that are decoded at once. `predict` reads a larger TIFF tile by tile."""
    return MOST_WHOLE_PIXELS if levels and (levels.bands or levels.full_depth) else MOST_PIXELS


def with_sidecar(raster: Raster, path: Path) -> Raster:
    """Adds what files beside `path` state. A BIDS sidecar has the last word on the pixel size."""
    raster = with_gdal_sidecars(raster, path)
    found = sidecar_pixel_size(path)
    return replace(raster, pixel_size=found[0]) if found else raster


def to_picture(raster: Raster, levels: Levels | None) -> Picture:
    """Returns the channels that a network with these `levels` takes. What was not measured is black."""
    raster = with_rgb_first(raster, levels)
    if levels and levels.bands:
        values = levels.bands.scaled(raster.values(), band_places(raster, levels))
        if (missing := no_data_mask(raster)) is not None:
            values[missing] = 0
        picture = Picture.of(values)
    elif levels and levels.full_depth and isinstance(raster.content, np.ndarray):
        values = _brightness(raster)
        values = np.where(_is_measured(values, raster), stretched(values, *_deep_range(values, levels)), 0)
        picture = Picture((Image.fromarray(values),) * 3) if raster.is_grey else Picture.of(values)
    elif levels and levels.full_depth:  # so that a batch has one type
        picture = Picture.of(np.asarray(to_rgb(raster, None), np.float32))
    else:
        picture = Picture.of(to_rgb(raster, levels))
    return replace(picture, pixel_size=raster.pixel_size, map_pixel=raster.map_pixel)


def zoom_for(picture: Picture, levels: Levels | None) -> float:
    """Returns the zoom that gives the picture the pixel size of a model with these `levels`."""
    size = picture.pixel_size
    if picture.map_pixel and levels and not levels.uses_ground_sizes:
        size = converted(size, picture.map_pixel.ground, picture.map_pixel.projected)
    return zoom_between(size, levels.pixel_size if levels else None)


def band_places(raster: Raster, levels: Levels) -> dict[int, int]:
    """Returns where the photo holds each band that a model with `bands` uses."""
    assert levels.bands
    names = raster.band_names
    count = raster.bands
    if raster.has_alpha and count == len(levels.bands.names) + 1 and not levels.bands.recognises(names[-1:]):
        count -= 1
    return levels.bands.places(count, names[:count], is_strict=levels.uses_band_names)


def rgb_places(names: Sequence[str], levels: Levels) -> list[int]:
    """Returns where a photo with these bands holds red, green and blue, for a model without `bands`."""
    if len(names) < 3 or not levels.uses_band_names:
        return [0, 1, 2]
    keys = band_keys(names)
    if set(keys) >= set(RGB):
        return [keys.index(colour) for colour in RGB]
    if not levels.is_rgb:
        return [0, 1, 2]
    places = match_bands(RGB, range(3), 3, names[:3])
    return [places[band] for band in range(3)]


def with_rgb_first(raster: Raster, levels: Levels | None) -> Raster:
    """For a model without `bands`, moves the bands that the file names red, green and blue to the front."""
    if not levels or levels.bands or (first := rgb_places(raster.band_names, levels)) == [0, 1, 2]:
        return raster
    order = first + [band for band in range(raster.bands) if band not in first]
    moved = Raster.of_array(raster.values()[..., order])
    return replace(
        raster,
        content=moved.content,
        further=moved.further,
        has_alpha=raster.has_alpha and order[-1] == raster.bands - 1,
        band_names=tuple(raster.band_names[band] for band in order),
    )


def no_data_mask(raster: Raster) -> np.ndarray | None:
    """Returns where the photo has no data, as [H, W], or None if all was measured.

    A pixel lacks data if every band says so, or one is no number. In a GeoTIFF, so does one that is clear
    in its mask, or in an alpha band of only clear and opaque.
    """
    is_masked = raster.is_georeferenced and raster.has_alpha
    is_unsigned = isinstance(raster.content, Image.Image) or raster.content.dtype.kind in "ub"
    if raster.no_data is None and not is_masked and is_unsigned:
        return raster.masked
    values = raster.values()
    missing = np.asarray(~_is_measured(values[..., : raster.bands - raster.has_alpha], raster).any(axis=2))
    if values.dtype.kind == "f":
        missing |= ~np.isfinite(values).all(axis=2)
    if is_masked and np.isin(alpha := values[..., -1], (0, 255, 65535)).all():
        missing |= alpha == 0
    if raster.masked is not None:
        missing |= raster.masked
    return missing if missing.any() else None


def to_rgb(raster: Raster, levels: Levels | None) -> Image.Image:
    """Returns 8-bit RGB. Without `levels`, a deep photo is scaled as by the models that store none."""
    if levels and levels.bands:
        return to_picture(raster, levels).shown()
    raster = with_rgb_first(raster, levels)
    if isinstance(picture := raster.content, np.ndarray):
        values = _brightness(raster)
        if levels is None:
            picture = Image.fromarray(_scaled_by_guess(values))
        else:
            black, white = _deep_range(values, levels)
            scaled = np.where(_is_measured(values, raster), values.astype(np.float64) - black, 0)
            picture = Image.fromarray(
                (scaled * (255 / (white - black))).clip(0, 255).round().astype(np.uint8)
            )
    elif raster.white_is_zero:
        picture = ImageOps.invert(picture.convert("RGB"))
    return picture if picture.mode == "RGB" else picture.convert("RGB")


def extent(raster: Raster, pixels: np.ndarray | None = None) -> Extent:
    """Measures the darkest and the brightest level. `pixels` are an 8-bit photo's, if they are at hand."""
    if isinstance(raster.content, Image.Image):
        pixels = np.asarray(to_rgb(raster, None)) if pixels is None else pixels
        return Extent(int(pixels.min()), int(pixels.max()))
    values = _brightness(raster)
    values = values[_is_measured(values, raster)]
    low, high = np.quantile(values, [OUTLIERS, 1 - OUTLIERS], method="nearest") if values.size else (0, 0)
    return Extent(float(low), float(high), is_deep=True)


def photo_doubts(raster: Raster, levels: Levels | None) -> list[str]:
    """Says why a model with these `levels` may label the photo wrongly."""
    if levels and levels.bands:
        return _unlike_bands(raster, levels)
    raster = with_rgb_first(raster, levels)
    doubts = unused_bands(raster), _unlike_training(raster, levels), _unheeded_names(raster)
    return [doubt for doubt in doubts if doubt]


def _unheeded_names(raster: Raster) -> str | None:
    """An older model without `bands` cannot tell in which order its training photos had them."""
    keys = band_keys(raster.band_names)
    if not set(keys) >= set(RGB) or tuple(keys[:3]) == RGB:
        return None
    return (
        f"its bands are named {', '.join(raster.band_names)}, and this older model takes them in that order."
    )


def unused_bands(raster: Raster) -> str | None:
    """Says what `to_rgb` leaves out. An alpha band that is opaque everywhere holds nothing."""
    further = raster.further
    if further is None or (raster.has_alpha and further.min() == further.max() > 0):
        return None
    used, read = (1, "first is read, as grey") if raster.is_grey else (3, "first three are read, as RGB")
    alpha = (
        " The last is tagged as alpha, but may hold data such as near infrared." if raster.has_alpha else ""
    )
    return f"it has {used + further.shape[2]} bands, and only the {read}.{alpha}"


def _unlike_bands(raster: Raster, levels: Levels) -> list[str]:
    assert levels.bands
    doubts = []
    missing = no_data_mask(raster)
    values = np.asarray(to_picture(raster, levels))[::4, ::4]
    values = values if missing is None else values[~missing[::4, ::4]]
    if values.size and ((values == 255).mean() > 0.5 or values.max() < 16):
        effect = "it looks nearly black" if values.max() < 16 else "most of its levels are clipped"
        doubts.append(f"in the ranges of the training photos' bands, {effect}.")
    stated = raster.band_names
    if stated and any(band_keys(levels.bands.names)) and not levels.bands.recognises(stated):
        doubts.append(f"its bands are named {', '.join(stated)}, and are read as {levels.bands.listed()}.")
    is_last_used = not stated and raster.bands == len(levels.bands.names) == levels.bands.used[-1] + 1
    if (
        is_last_used
        and raster.has_alpha
        and raster.further is not None
        and not np.ptp(raster.further[..., -1])
    ):
        doubts.append(f"its last band is plain alpha, and is read as {levels.bands.names[-1]}.")
    return doubts


def _unlike_training(raster: Raster, levels: Levels | None) -> str | None:
    span = extent(raster)
    known = levels or Levels()
    deep = None
    if isinstance(values := raster.content, np.ndarray):
        deep = _deep_range(values, levels) if levels else (0, _guessed_white(values))
    low, high = span.shown(deep)
    if high < known.dim / 3 and low < high:
        effect = "it looks nearly black to the model"
    elif high > 1.25 * 255 or low < -0.25 * 255:
        effect = "its levels are clipped"
    elif not span.is_deep and known.deep not in (None, (0, 1), (0, 255), (0, 65535)):
        effect = "its 8 bits may be scaled otherwise"
    else:
        return None
    trained = f"lay in the range {range_text(known.deep)}" if known.deep else "were far brighter or darker"
    if levels and not levels.deep and span.is_deep:
        trained = "had 8 bits"
    return f"its levels run from {range_text(span[:2])}, and the training photos {trained}, so {effect}."


def _brightness(raster: Raster) -> np.ndarray:
    values = np.asarray(raster.content)
    return ~values if raster.white_is_zero and values.dtype.kind == "u" else values


def _is_measured(values: np.ndarray, raster: Raster) -> np.ndarray:
    """Marks the values that stand for no missing data."""
    stated = np.nan if raster.no_data is None else raster.no_data
    if values.dtype.kind in "ub":
        return values != stated
    return (np.abs(values) < np.float64(LARGEST_VALUE)) & ~np.isin(values, [*USUAL_NO_DATA, stated])


def _deep_range(values: np.ndarray, levels: Levels) -> Range:
    """Where the training photos had 8 bits, the type of the values decides."""
    return levels.deep or (0, 1 if values.dtype.kind == "f" else 65535)


def as_shown(photo: Image.Image, in_place: bool = False) -> Image.Image:
    """Applies the EXIF orientation, and drops transparency. `in_place` spares a copy of `photo`."""
    return to_rgb(Raster.of_picture(photo, in_place), None)


def _scaled_by_guess(values: np.ndarray) -> np.ndarray:
    if values.dtype.str[1:] == "u2":
        return (values >> 8).astype(np.uint8)
    return (values * (255 / _guessed_white(values))).round().astype(np.uint8)


def _guessed_white(values: np.ndarray) -> int:
    """32-bit files do not say what white is. Editors write 1.0, and converters keep 255 or 65535."""
    low, high = values.min(), values.max()
    whites = (1, 255, 65535) if values.dtype.kind == "f" else (255, 65535)
    for white in (65535,) if values.dtype.str[1:] == "u2" else whites:
        if low >= 0 and high <= white:
            return white
    raise ValueError(f"its values run from {low} to {high}, which is no known scale of brightness")
