"""Labels as GeoTIFFs. A large TIFF is read, labelled and written by windows."""

import logging
import math
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import numpy as np

from scenelab.models.errors import InputError
from scenelab.models.images.labels import VOID, Colour, LabelMap
from scenelab.models.images.pictures import Picture
from scenelab.models.images.pixel_sizes import sidecar_pixel_aspect, sidecar_pixel_size
from scenelab.models.images.rasters import Raster, decode_raster
from scenelab.models.inference.blending import blended_labels
from scenelab.models.inference.tiling import Window as Slices
from scenelab.models.levels import Levels
from scenelab.models.model import Model
from scenelab.models.photos import most_whole_pixels, no_data_mask, photo_doubts, to_picture, zoom_for
from scenelab.models.saved.card import ModelCard
from scenelab.pipeline.data.geotiffs import new_geotiff
from scenelab.pipeline.data.pictures import confidence_levels, overlay
from scenelab.pipeline.data.prediction_files import (
    CONFIDENCE,
    LABELS,
    OVERLAYS,
    Job,
    Note,
    Photo,
    Remarks,
    short_digest,
    tag,
)
from scenelab.pipeline.formats.decoding import decoding
from scenelab.pipeline.formats.windows import (
    Window,
    has_rasterio,
    opened_raster,
    tiff_header,
    window_as_tiff,
    windows,
)

log = logging.getLogger(__name__)


def with_pixel_size(photo: Photo, given: float | None = None) -> Photo:
    """Adds the size of its pixels: the given one, or else the one that it states, which may be oblong."""
    if given:
        return replace(photo, pixel_size=given)
    if found := sidecar_pixel_size(photo.path):
        return replace(photo, pixel_size=found[0], pixel_aspect=sidecar_pixel_aspect(found[1]))
    if header := tiff_header(photo.path):
        return replace(photo, pixel_size=header.pixel_size, pixel_aspect=header.pixel_aspect)
    return photo


def with_kinds_of_files(photos: list[Photo], levels: Levels | None) -> list[Photo]:
    """Says of each whether it is labelled by windows, and whether it also gets a GeoTIFF."""
    most = most_whole_pixels(levels)
    found = []
    for photo in photos:
        if header := tiff_header(photo.path):
            is_large = header.has_windows and math.prod(header.size) > most
            photo = replace(photo, is_large=is_large, has_geotiff=header.is_georeferenced and not is_large)
        found.append(photo)
    if not has_rasterio() and any(photo.has_geotiff for photo in found):
        log.warning("GeoTIFFs get only PNGs. For GeoTIFFs as well, run `pip install rasterio`")
        return [replace(photo, has_geotiff=False) for photo in found]
    return found


def side_file_state(photo: Photo) -> str:
    """What GDAL may take from files beside a TIFF: its place, its no-data value and its mask."""
    if not (photo.is_large or photo.has_geotiff):
        return ""
    try:
        with opened_raster(photo.path) as file:
            points = [(point.row, point.col, point.x, point.y) for point in file.gcps[0]]
            masks = [short_digest(Path(name).read_bytes()) for name in file.files if name.endswith(".msk")]
            return repr([str(file.crs), tuple(file.transform), points, file.nodatavals, masks])
    except (OSError, InputError):  # reported when it is labelled
        return ""


def write_geotiff(labels: LabelMap, photo: Path, path: Path, palette: list[Colour], note: Note) -> None:
    with opened_raster(photo) as source, new_geotiff(path, source, palette=palette) as file:
        file.write(labels.astype(file.dtypes[0]), 1)
        tag(file, note)


def label_by_windows(model: Model, job: Job, clear: int | None) -> list[str]:
    """Returns the doubts about its middle."""
    path, levels, palette = job.photo.path, model.card.levels, model.card.palette
    note = Note.of_file(job.photo, job.settings)
    with ExitStack() as stack:
        with decoding(path):
            source = stack.enter_context(opened_raster(path))

        def read(part: Slices | Window) -> Raster:
            if not isinstance(part, Window):
                part = Window(*(span.start for span in part), *(span.stop - span.start for span in part))
            with decoding(path):
                return decode_raster(window_as_tiff(source, part))

        with decoding(path):
            parts = windows(*source.shape)
            middle = read(parts[len(parts) // 2])
            picture = replace(to_picture(middle, levels), pixel_size=job.photo.pixel_size)
            scale = model.scale_for(picture)
        files = {  # the labels come first, so that they appear last
            kind: stack.enter_context(
                new_geotiff(
                    job.outputs[kind],
                    source,
                    3 if kind == OVERLAYS else 1,
                    palette if kind == LABELS else None,
                )
            )
            for kind in (LABELS, OVERLAYS, CONFIDENCE)
            if kind in job.outputs
        }
        summed, counted = 0.0, 0
        for part, labels, probability in blended_labels(
            model, lambda seen: np.asarray(to_picture(read(seen), levels)), source.shape, scale
        ):
            raster, place = read(part), tuple((span.start, span.stop) for span in part)
            confidence = model.calibration(probability, labels) if model.calibration else probability
            labels = without_no_data(labels, raster)
            summed, counted = (
                summed + float(confidence[labels != VOID].sum()),
                counted + int((labels != VOID).sum()),
            )
            files[LABELS].write(labels.astype(files[LABELS].dtypes[0]), 1, window=place)
            if CONFIDENCE in files:
                files[CONFIDENCE].write(confidence_levels(confidence) * (labels != VOID), 1, window=place)
            if OVERLAYS in files:
                painted = overlay(to_picture(raster, levels).shown(), labels, palette, clear)
                files[OVERLAYS].write(np.moveaxis(np.asarray(painted), 2, 0), window=place)
        remarks = scale_remarks(model.card, picture, job.photo.pixel_aspect)
        remarks.confidence = round(summed / counted, 4) if counted else None
        for file in files.values():
            tag(file, note, remarks)
    return photo_doubts(middle, levels)


def scale_remarks(card: ModelCard, picture: Picture, pixel_aspect: float) -> Remarks:
    """What the table of objects needs: the photo's pixel size, and the limits of specks in its pixels."""
    zoom = zoom_for(picture, card.levels)
    limits = [math.ceil(area / zoom**2) if area > 1 else 1 for area in card.least_areas or ()]
    return Remarks(pixel_size=picture.pixel_size, pixel_aspect=pixel_aspect, least_areas=limits)


def without_no_data(labels: LabelMap, raster: Raster) -> LabelMap:
    missing = no_data_mask(raster)
    return labels if missing is None else np.where(missing, np.int16(VOID), labels)
