"""A photo in any mode or depth as the 8-bit RGB that a network takes."""

import logging
import os
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from scenelab.models.errors import InputError
from scenelab.models.levels import Extent, Levels, Range, range_text
from scenelab.models.rasters import Raster, SeveralPicturesError, decode_raster

log = logging.getLogger(__name__)

Photo = Image.Image | np.ndarray | str | os.PathLike[str]

USUAL_NO_DATA = (-9999, -32767, -32768, -99999)  # files often have these without saying so
OUTLIERS = 1e-4  # the share of a photo's values that may lie past each end of its extent, as hot pixels do


def rgb_pixels(photo: Photo, levels: Levels | None = None) -> np.ndarray:
    """uint8 [H, W, 3], from a PIL image, an array or a file's path. `levels` are those of the model."""
    is_file = isinstance(photo, str | os.PathLike)
    name = os.fspath(photo) if isinstance(photo, str | os.PathLike) else "the photo"
    try:
        raster = _raster(photo, takes_deep_arrays=bool(levels and levels.deep))
        picture = to_rgb(raster, levels)
    except (InputError, TypeError):
        raise
    except Exception as error:  # each decoder has exceptions of its own
        several = "it holds several pictures" if isinstance(error, SeveralPicturesError) else None
        reason = several or getattr(error, "strerror", None) or error
        raise InputError(
            name, f"cannot be read as a photo ({reason}).", "give a whole JPEG, PNG or TIFF file."
        ) from error
    if is_file or isinstance(raster.content, np.ndarray):
        for doubt in photo_doubts(raster, levels):
            log.warning("%s: %s", name, doubt)
    return np.asarray(picture)


def _raster(photo: Photo, takes_deep_arrays: bool) -> Raster:
    if isinstance(photo, Image.Image):
        return Raster.of_picture(photo)
    if isinstance(photo, np.ndarray):
        is_photo = photo.ndim >= 2 and photo.shape[2:] in ((), (3,)) and photo.size
        if not is_photo or not (photo.dtype == np.uint8 or takes_deep_arrays):
            raise InputError(
                f"an array of {photo.dtype} with the shape {photo.shape}",
                "it is not one 8-bit photo.",
                "give uint8 values as [H, W, 3] in RGB order, or [H, W] for grey. For several, give a list.",
            )
        return Raster.of_array(photo)
    if not isinstance(photo, str | os.PathLike):
        raise TypeError(f"give a PIL image, a NumPy array or a path, not {type(photo).__name__}")
    return decode_raster(Path(photo).expanduser().read_bytes())


def to_rgb(raster: Raster, levels: Levels | None) -> Image.Image:
    """Without `levels`, a deep photo is scaled as for the data sets and models that store none."""
    if isinstance(picture := raster.content, np.ndarray):
        values = _brightness(raster)
        if levels is None:
            picture = Image.fromarray(_by_its_own_scale(values))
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
    """`pixels` are those of an 8-bit photo, if they are at hand."""
    if isinstance(raster.content, Image.Image):
        pixels = np.asarray(to_rgb(raster, None)) if pixels is None else pixels
        return Extent(int(pixels.min()), int(pixels.max()))
    values = _brightness(raster)
    values = values[_is_measured(values, raster)]
    low, high = np.quantile(values, [OUTLIERS, 1 - OUTLIERS], method="nearest") if values.size else (0, 0)
    return Extent(float(low), float(high), is_deep=True)


def photo_doubts(raster: Raster, levels: Levels | None) -> list[str]:
    """Why a model with these `levels` may label the photo wrongly."""
    return [doubt for doubt in (unused_bands(raster), _unlike_training(raster, levels)) if doubt]


def unused_bands(raster: Raster) -> str | None:
    """What `to_rgb` leaves out. An alpha band that is opaque everywhere holds nothing."""
    further, content = raster.further, raster.content
    if further is None or (raster.has_alpha and further.min() == further.max() > 0):
        return None
    is_grey = content.ndim == 2 if isinstance(content, np.ndarray) else content.mode in ("L", "LA", "1")
    used, read = (1, "first is read, as grey") if is_grey else (3, "first three are read, as RGB")
    alpha = " The last is tagged as alpha, but may hold data such as near infrared." * raster.has_alpha
    return f"it has {used + further.shape[2]} bands, and only the {read}.{alpha}"


def _unlike_training(raster: Raster, levels: Levels | None) -> str | None:
    own, known = extent(raster), levels or Levels()
    deep = None
    if isinstance(values := raster.content, np.ndarray):
        deep = _deep_range(values, levels) if levels else (0, _own_white(values))
    low, high = own.shown(deep)
    if high < known.dim / 3 and low < high:
        effect = "it looks nearly black to the model"
    elif high > 1.25 * 255 or low < -0.25 * 255:
        effect = "its levels are clipped"
    elif not own.is_deep and known.deep not in (None, (0, 1), (0, 255), (0, 65535)):
        effect = "its 8 bits may be scaled otherwise"
    else:
        return None
    trained = f"lay in the range {range_text(known.deep)}" if known.deep else "were far brighter or darker"
    if levels and not levels.deep and own.is_deep:
        trained = "had 8 bits"
    return f"its levels run from {range_text(own[:2])}, and the training photos {trained}, so {effect}."


def _brightness(raster: Raster) -> np.ndarray:
    values = np.asarray(raster.content)
    return ~values if raster.white_is_zero and values.dtype.kind == "u" else values


def _is_measured(values: np.ndarray, raster: Raster) -> np.ndarray:
    """The rest is shown as black."""
    stated = np.nan if raster.no_data is None else raster.no_data
    if values.dtype.kind in "ub":
        return values != stated
    return (np.abs(values) < np.float64(1e30)) & ~np.isin(values, [*USUAL_NO_DATA, stated])


def _deep_range(values: np.ndarray, levels: Levels) -> Range:
    """Where the training photos had 8 bits, the type of the values decides."""
    return levels.deep or (0, 1 if values.dtype.kind == "f" else 65535)


def as_shown(photo: Image.Image, in_place: bool = False) -> Image.Image:
    """With its EXIF orientation applied, and without transparency. `in_place` saves a copy of `photo`."""
    return to_rgb(Raster.of_picture(photo, in_place), None)


def _by_its_own_scale(values: np.ndarray) -> np.ndarray:
    if values.dtype.str[1:] == "u2":
        return (values >> 8).astype(np.uint8)
    return (values * (255 / _own_white(values))).round().astype(np.uint8)


def _own_white(values: np.ndarray) -> int:
    """32-bit files do not say what white is. Editors write 1.0, and converters keep 255 or 65535."""
    low, high = values.min(), values.max()
    for white in (65535,) if values.dtype.str[1:] == "u2" else (1, 255, 65535)[values.dtype.kind != "f" :]:
        if low >= 0 and high <= white:
            return white
    raise ValueError(f"its values run from {low} to {high}, which is no known scale of brightness")
