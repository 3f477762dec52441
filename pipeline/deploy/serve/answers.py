"""From an upload to a picture within the limits, and from its labels to each kind of answer."""

import io
from typing import NamedTuple

import numpy as np
from fastapi import HTTPException
from imagecodecs import jpeg_check, png_check, tiff_check
from PIL import Image
from pydantic import BaseModel

from scenelab.models.images.band_names import OtherBandsError
from scenelab.models.images.labels import VOID, LabelMap
from scenelab.models.images.pictures import Picture
from scenelab.models.images.pixel_sizes import PixelSizeError
from scenelab.models.images.rasters import Raster, SeveralPicturesError, decode_raster
from scenelab.models.inference.verdicts import Inspection
from scenelab.models.model import Model
from scenelab.models.photos import (
    BANDS_FIX,
    most_whole_pixels,
    photo_doubts,
    to_picture,
    zoom_for,
)
from scenelab.pipeline.data.pictures import overlay
from scenelab.pipeline.data.prediction_files import label_picture, without_no_data

BYTES_PER_PIXEL = 8  # as four bands of 16 bits. A deeper pixel counts as several
LEAST_SIDE = 256  # that is counted against the limit, as a network pads a thin picture


class Served(NamedTuple):
    version: str
    model: Model
    is_stale: bool = False
    """Whether the server cannot follow its alias just now."""


class Upload(NamedTuple):
    raster: Raster
    picture: Picture


class ClassArea(BaseModel):
    index: int
    name: str
    pixels: int
    share: float
    square_metres: float | None
    """If the photo states its pixel size."""


class Areas(BaseModel):
    version: str
    width: int
    height: int
    classes: list[ClassArea]
    """Pixels without data count for none."""
    warnings: list[str]


class Inspected(Inspection):
    version: str
    warnings: list[str]


def read_upload(content: bytes, model: Model, most_pixels: int) -> Upload:
    """Decodes an upload as `predict` does a file. Refusals are `HTTPException`s."""
    most_pixels = min(most_pixels, most_whole_pixels(model.card.levels))
    too_large = HTTPException(
        413, f"The picture counts as more than {most_pixels:,} pixels. Send a smaller one."
    )
    if not (len(content) > 8 and (jpeg_check(content) or png_check(content) or tiff_check(content))):
        raise HTTPException(400, "The upload is no JPEG, PNG or TIFF file.")
    try:
        raster = decode_raster(content, most_pixels, BYTES_PER_PIXEL * most_pixels)
        picture = to_picture(raster, model.card.levels)
        zoom = max(1, zoom_for(picture, model.card.levels))
        if np.prod([max(LEAST_SIDE, zoom * side) for side in raster.size]) > most_pixels:
            raise Image.DecompressionBombError
        return Upload(raster, picture)
    except Image.DecompressionBombError as error:
        raise too_large from error
    except OtherBandsError as error:
        raise HTTPException(400, f"The photo does not suit the model: {error} Please {BANDS_FIX}") from error
    except PixelSizeError as error:
        raise HTTPException(400, f"The photo does not suit the model: {error}") from error
    except SeveralPicturesError as error:
        raise HTTPException(400, "The upload holds several pictures. Send one at a time.") from error
    except Exception as error:  # each decoder has exceptions of its own
        raise HTTPException(400, "The picture is damaged or cut short. Send the whole file.") from error


def labels_png(served: Served, upload: Upload) -> bytes:
    return _png(label_picture(_labels(served.model, upload), served.model.card.palette))


def overlay_png(served: Served, upload: Upload) -> bytes:
    labels = _labels(served.model, upload)
    return _png(overlay(upload.picture.shown(), labels, served.model.card.palette))


def areas_json(served: Served, upload: Upload) -> bytes:
    model = served.model
    raster, picture = upload
    labels = _labels(model, upload)
    counts = np.bincount(labels[labels != VOID], minlength=len(model.classes))
    classes = [
        ClassArea(
            index=index,
            name=name,
            pixels=pixels,
            share=pixels / max(1, counts.sum()),
            square_metres=picture.pixel_size and pixels * raster.pixel_aspect * picture.pixel_size**2,
        )
        for index, (name, pixels) in enumerate(zip(model.classes, counts.tolist(), strict=True))
    ]
    doubts = photo_doubts(raster, model.card.levels)
    areas = Areas(
        version=served.version, width=picture.width, height=picture.height, classes=classes, warnings=doubts
    )
    return areas.model_dump_json().encode()


def verdict_json(served: Served, upload: Upload) -> bytes:
    model = served.model
    if not model.operating_point:
        raise HTTPException(409, "The model as it is served has no threshold. See `scenelab threshold`.")
    doubts = photo_doubts(upload.raster, model.card.levels)
    inspected = Inspected(**dict(model.inspect(upload.raster)), version=served.version, warnings=doubts)
    return inspected.model_dump_json().encode()


def _labels(model: Model, upload: Upload) -> LabelMap:
    return without_no_data(model.predict(upload.picture), upload.raster)


def _png(picture: Image.Image) -> bytes:
    encoded = io.BytesIO()
    picture.save(encoded, "PNG", compress_level=1)
    return encoded.getvalue()
